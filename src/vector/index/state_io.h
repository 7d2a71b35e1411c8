/*
 * state_io.h
 *	  A saved state's bytes: cut into parts of bounded size, and ended by a checksum.
 *
 * Reading raises no error about what is read.  The first problem is noted, and reads give zeroes
 * from then on, so a caller need only check for a problem now and then.
 */
#ifndef PUSHIDX_INDEX_STATE_IO_H
#define PUSHIDX_INDEX_STATE_IO_H

#include "lib/stringinfo.h"
#include "port/pg_crc32c.h"

/* Where the parts are kept.  get() appends a part to "bytes", or returns false if there is none. */
typedef struct StateParts
{
	void (*put)(struct StateParts *parts, int number, const StringInfoData *bytes);
	bool (*get)(struct StateParts *parts, int number, StringInfo bytes);
} StateParts;

/* A position in a state that is being written or read. */
typedef struct StateIO
{
	StateParts *parts;
	int next_part;
	StringInfoData bytes; /* the current part */
	pg_crc32c crc;		  /* of all the bytes so far */
	const char *problem;  /* a sentence, or NULL */
} StateIO;

extern StateIO state_io_begin(StateParts *parts);

extern void state_io_write(StateIO *io, const void *data, Size length);
extern void state_io_end_writing(StateIO *io);

extern void state_io_read(StateIO *io, void *data, Size length);
extern void state_io_end_reading(StateIO *io);

/* Note a problem unless the condition holds.  Returns true if there has been no problem yet. */
static inline bool
state_io_expect(StateIO *io, bool condition, const char *problem)
{
	if (!condition && io->problem == NULL)
		io->problem = problem;
	return io->problem == NULL;
}

#endif /* PUSHIDX_INDEX_STATE_IO_H */
