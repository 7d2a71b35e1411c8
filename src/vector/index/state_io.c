/*
 * state_io.c
 *	  A saved state's bytes: cut into parts of bounded size, and ended by a checksum.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "vector/index/state_io.h"

/* A part ends with the first write that takes it past this. */
#define PART_SIZE (3 * 1024 * 1024)

Stream
stream_begin(Parts *parts)
{
	Stream stream = {parts};

	initStringInfo(&stream.bytes);
	INIT_CRC32C(stream.crc);
	return stream;
}

static void
put_part(Stream *stream)
{
	stream->parts->put(stream->parts, stream->next_part++, &stream->bytes);
	resetStringInfo(&stream->bytes);
}

/* The caller holds no page. */
void
stream_write(Stream *stream, const void *data, Size length)
{
	if (stream->bytes.len >= PART_SIZE)
		put_part(stream);
	appendBinaryStringInfo(&stream->bytes, data, (int) length);
	COMP_CRC32C(stream->crc, data, length);
	CHECK_FOR_INTERRUPTS();
}

void
stream_end_writing(Stream *stream)
{
	pg_crc32c crc = stream->crc;

	FIN_CRC32C(crc);
	stream_write(stream, &crc, sizeof(crc));
	put_part(stream);
}

static bool
has_more(Stream *stream)
{
	while (stream->bytes.cursor == stream->bytes.len)
	{
		CHECK_FOR_INTERRUPTS();
		resetStringInfo(&stream->bytes);
		if (!stream->parts->get(stream->parts, stream->next_part++, &stream->bytes))
			return false;
	}
	return true;
}

void
stream_read(Stream *stream, void *data, Size length)
{
	while (length > 0 && stream->problem == NULL &&
		   stream_expect(stream, has_more(stream), "It ends too soon."))
	{
		Size size = Min(length, (Size) (stream->bytes.len - stream->bytes.cursor));

		memcpy(data, stream->bytes.data + stream->bytes.cursor, size);
		COMP_CRC32C(stream->crc, data, size);
		stream->bytes.cursor += (int) size;
		data = (char *) data + size;
		length -= size;
	}
	memset(data, 0, length);
}

void
stream_end_reading(Stream *stream)
{
	pg_crc32c computed = stream->crc;
	pg_crc32c stored;

	FIN_CRC32C(computed);
	stream_read(stream, &stored, sizeof(stored));
	if (stream_expect(stream, EQ_CRC32C(computed, stored), "It does not match its checksum."))
		(void) stream_expect(stream, !has_more(stream), "It goes on after its end.");
	pfree(stream->bytes.data);
}
