/*
 * state_io.h
 *	  A saved state's bytes: cut into parts of bounded size, and ended by a checksum.
 *
 * A reader raises no error about what it reads.  It notes the first problem, and gives zeroes from
 * then on, so a caller need only ask now and then whether all is well.
 */
#ifndef PUSHIDX_INDEX_STATE_IO_H
#define PUSHIDX_INDEX_STATE_IO_H

#include "lib/stringinfo.h"
#include "port/pg_crc32c.h"

/* Where the parts are kept.  Getting one appends it to the buffer, or returns false. */
typedef struct StateParts
{
	void (*put)(struct StateParts *parts, int number, const StringInfoData *bytes);
	bool (*get)(struct StateParts *parts, int number, StringInfo bytes);
} StateParts;

typedef struct StateIO
{
	StateParts *parts;
	int next_part;
	StringInfoData bytes;
	pg_crc32c crc;
	const char *problem; /* a sentence, or NULL */
} StateIO;

extern StateIO state_io_begin(StateParts *parts);

extern void state_io_write(StateIO *io, const void *data, Size length);
extern void state_io_end_writing(StateIO *io);

extern void state_io_read(StateIO *io, void *data, Size length);
extern void state_io_end_reading(StateIO *io);

/* Note a problem unless the condition holds.  Returns whether all is still well. */
static inline bool
state_io_expect(StateIO *io, bool condition, const char *problem)
{
	if (!condition && io->problem == NULL)
		io->problem = problem;
	return io->problem == NULL;
}

#endif /* PUSHIDX_INDEX_STATE_IO_H */
