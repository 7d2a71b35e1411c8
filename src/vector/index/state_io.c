/*
 * state_io.c
 *	  A saved state's bytes: cut into parts of bounded size, and ended by a checksum.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "vector/index/state_io.h"

/* A part ends with the first write that brings it to this many bytes or more. */
#define PART_SIZE (3 * 1024 * 1024)

/* Begin to write or to read, at the first part. */
StateIO
state_io_begin(StateParts *parts)
{
	StateIO io = {parts};

	initStringInfo(&io.bytes);
	INIT_CRC32C(io.crc);
	return io;
}

static void
put_part(StateIO *io)
{
	io->parts->put(io->parts, io->next_part++, &io->bytes);
	resetStringInfo(&io->bytes);
}

/* Append bytes.  This may store a part in a table, so the caller must hold no page. */
void
state_io_write(StateIO *io, const void *data, Size length)
{
	if (io->bytes.len >= PART_SIZE)
		put_part(io);
	appendBinaryStringInfo(&io->bytes, data, (int) length);
	COMP_CRC32C(io->crc, data, length);
	CHECK_FOR_INTERRUPTS();
}

/* Append the checksum, and store the last part. */
void
state_io_end_writing(StateIO *io)
{
	pg_crc32c crc = io->crc;

	FIN_CRC32C(crc);
	state_io_write(io, &crc, sizeof(crc));
	put_part(io);
}

/* Is there another byte?  This fetches the next part when the current one is used up. */
static bool
has_more(StateIO *io)
{
	while (io->bytes.cursor == io->bytes.len)
	{
		CHECK_FOR_INTERRUPTS();
		resetStringInfo(&io->bytes);
		if (!io->parts->get(io->parts, io->next_part++, &io->bytes))
			return false;
	}
	return true;
}

/*
 * Read "length" bytes.  Once a problem has been noted, by this call or an earlier one, the rest of
 * "data" is filled with zeroes.
 */
void
state_io_read(StateIO *io, void *data, Size length)
{
	while (length > 0 && io->problem == NULL &&
		   state_io_expect(io, has_more(io), "It ends too soon."))
	{
		Size size = Min(length, (Size) (io->bytes.len - io->bytes.cursor));

		memcpy(data, io->bytes.data + io->bytes.cursor, size);
		COMP_CRC32C(io->crc, data, size);
		io->bytes.cursor += (int) size;
		data = (char *) data + size;
		length -= size;
	}
	memset(data, 0, length);
}

/* Note a problem unless the right checksum comes next, and nothing after it. */
void
state_io_end_reading(StateIO *io)
{
	pg_crc32c computed = io->crc;
	pg_crc32c stored;

	FIN_CRC32C(computed);
	state_io_read(io, &stored, sizeof(stored));
	if (state_io_expect(io, EQ_CRC32C(computed, stored), "It does not match its checksum."))
		(void) state_io_expect(io, !has_more(io), "It goes on after its end.");
	pfree(io->bytes.data);
}
