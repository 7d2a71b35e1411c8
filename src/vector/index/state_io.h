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
typedef struct Parts
{
	void (*put)(struct Parts *parts, int number, const StringInfoData *bytes);
	bool (*get)(struct Parts *parts, int number, StringInfo bytes);
} Parts;

typedef struct Stream
{
	Parts *parts;
	int next_part;
	StringInfoData bytes;
	pg_crc32c crc;
	const char *problem; /* a sentence, or NULL */
} Stream;

extern Stream stream_begin(Parts *parts);

extern void stream_write(Stream *stream, const void *data, Size length);
extern void stream_end_writing(Stream *stream);

extern void stream_read(Stream *stream, void *data, Size length);
extern void stream_end_reading(Stream *stream);

/* Note a problem unless the condition holds.  Returns whether all is still well. */
static inline bool
stream_expect(Stream *stream, bool condition, const char *problem)
{
	if (!condition && stream->problem == NULL)
		stream->problem = problem;
	return stream->problem == NULL;
}

#endif /* PUSHIDX_INDEX_STATE_IO_H */
