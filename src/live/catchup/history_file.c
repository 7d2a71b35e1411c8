/*
 * history_file.c
 *	  The history: changes that the decoder keeps for queries and filters that are behind it.
 *
 * Each file holds FILE_BYTES of positions, and a record may lie in several.  No file is kept open.
 *
 * The decoder does not keep records for a run that is of no use any more.  Such a run may find a
 * file gone, or made anew with a hole where its records were.  It can then get the start of a
 * record and zeroes for the rest, which is why a record ends in its position.
 */
#include "postgres.h"

#include <fcntl.h>
#include <unistd.h>

#include "access/detoast.h"
#include "access/htup_details.h"
#include "common/file_utils.h"
#include "miscadmin.h"
#include "storage/fd.h"
#include "storage/ipc.h"
#include "utils/datum.h"
#include "utils/memutils.h"

#include "base/compat.h"
#include "base/pack.h"
#include "live/catalog/catalog.h"
#include "live/catchup/history_file.h"

#define DIRECTORY "base/" PG_TEMP_FILES_DIR
#define FILE_BYTES (INT64CONST(16) * 1024 * 1024)

/* The decoder writes this much at a time, unless it is asked to flush. */
#define WRITE_BYTES (1024 * 1024)
#define READ_BYTES (64 * 1024)

/* Each decoder has this many bits of positions to itself. */
#define DECODER_BITS 48

/* A buffer of the bytes from "start" on. */
struct HistoryReader
{
	int64 start;
	int length;
	char bytes[READ_BYTES];
};

/* In the decoder. */
static StringInfoData unwritten; /* the bytes from written_until on */
static int64 written_until;
static int64 first_file; /* the numbers of the files that may exist, up to and without end_file */
static int64 end_file;

static void
file_path(int64 number, char *path)
{
	snprintf(path, MAXPGPATH, DIRECTORY "/" PG_TEMP_FILE_PREFIX ".pushidx.history.%u." INT64_FORMAT,
			 MyDatabaseId, number);
}

/* Remove the files whose numbers are below this one. */
static void
remove_files(int64 limit)
{
	char path[MAXPGPATH];

	for (; first_file < Min(limit, end_file); first_file++)
	{
		file_path(first_file, path);
		if (unlink(path) != 0 && errno != ENOENT)
			ereport(LOG,
					(errcode_for_file_access(), errmsg("could not remove file \"%s\": %m", path)));
	}
}

static void
remove_all_files(int code, Datum arg)
{
	remove_files(PG_INT64_MAX);
}

/* Return the position of the next record. */
int64
history_file_end(void)
{
	if (unlikely(unwritten.data == NULL))
	{
		MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

		initStringInfo(&unwritten);
		MemoryContextSwitchTo(caller);
		written_until = (int64) (++database->histories % (1 << (62 - DECODER_BITS)))
						<< DECODER_BITS;
		on_proc_exit(remove_all_files, 0);
	}
	return written_until + unwritten.len;
}

/*
 * Read or write up to "length" bytes at a position, as far as they lie in one file.  Returns their
 * number, which is below one on failure.
 */
static int
transfer(int64 position, char *bytes, int length, bool writing)
{
	char path[MAXPGPATH];
	off_t offset = position % FILE_BYTES;
	int saved_errno;
	int file;

	file_path(position / FILE_BYTES, path);
	file = OpenTransientFile(path, PG_BINARY | (writing ? O_WRONLY | O_CREAT : O_RDONLY));
	if (file < 0)
		return -1;
	length = (int) Min(length, FILE_BYTES - offset);
	errno = writing ? ENOSPC : EIO;
	length = (int) (writing ? pg_pwrite(file, bytes, length, offset)
							: pg_pread(file, bytes, length, offset));
	saved_errno = errno;
	(void) CloseTransientFile(file);
	errno = saved_errno;
	return length;
}

/* Make all the records readable by other processes.  After a failure they stay in memory. */
bool
history_file_flush(void)
{
	int done = 0;

	if (unwritten.len == 0)
		return true;
	(void) MakePGDirectory(DIRECTORY);
	if (first_file == end_file)
		first_file = written_until / FILE_BYTES;
	end_file = (history_file_end() - 1) / FILE_BYTES + 1;
	while (done < unwritten.len)
	{
		int length =
			transfer(written_until + done, unwritten.data + done, unwritten.len - done, true);

		if (length <= 0)
		{
			ereport(LOG, (errcode_for_file_access(),
						  errmsg("could not write changes to a file in \"%s\": %m", DIRECTORY)));
			return false;
		}
		done += length;
	}
	written_until += done;
	resetStringInfo(&unwritten);
	return true;
}

/* Let go of the records before a position. */
void
history_file_trim(int64 position)
{
	if (position < history_file_end())
	{
		remove_files(position / FILE_BYTES);
		return;
	}
	remove_files(PG_INT64_MAX);
	written_until += unwritten.len;
	resetStringInfo(&unwritten);
	if (unwritten.maxlen > 4 * WRITE_BYTES)
		unwritten.data = repalloc(unwritten.data, unwritten.maxlen = WRITE_BYTES);
}

/* Return HistoryRecord.layout for the first columns of a table. */
static uint64
layout_digest(TupleDesc desc, int natts)
{
	uint64 digest = 0;

	for (int i = 0; i < natts; i++)
		digest = digest_add(digest_add(digest, TupleDescAttr(desc, i)->attlen),
							TupleDescAttr(desc, i)->attalign);
	return digest;
}

/* Return where in a record its columns' types are. */
static uint64
types_offset(const HistoryRecord *header)
{
	return MAXALIGN(sizeof(HistoryRecord)) + MAXALIGN64(header->lengths[VERSION_OLD]) +
		   MAXALIGN64(header->lengths[VERSION_NEW]);
}

/* Return what HistoryRecord.size must be. */
static uint64
record_size(const HistoryRecord *header)
{
	return types_offset(header) + MAXALIGN64((uint32) header->natts * (uint64) sizeof(Oid)) +
		   sizeof(int64);
}

/* Return a row as a tuple that has all its values inline, or NULL if it is too large for that. */
static HeapTuple
flatten(TupleTableSlot *row)
{
	TupleDesc desc = row->tts_tupleDescriptor;
	Datum *values =
		memcpy(palloc(desc->natts * sizeof(Datum)), row->tts_values, desc->natts * sizeof(Datum));
	Size size = 0;
	HeapTuple tuple;

	for (int i = 0; i < desc->natts; i++)
	{
		if (row->tts_isnull[i] || TupleDescAttr(desc, i)->attlen != -1)
			continue;
		if (VARATT_IS_EXTERNAL(DatumGetPointer(values[i])))
			values[i] = PointerGetDatum(
				detoast_external_attr((struct varlena *) DatumGetPointer(values[i])));
		if ((size += VARSIZE_ANY(DatumGetPointer(values[i]))) > MaxAllocSize / 4)
			return NULL;
	}
	tuple = heap_form_tuple(desc, values, row->tts_isnull);

	/*
	 * Recent minor releases put the row type's version in t_ctid, and refuse the tuple once a
	 * column has been altered.  Like a table's own tuples, ours is good for as long as its layout
	 * fits.
	 */
	ItemPointerSetInvalid(&tuple->t_data->t_ctid);
	return tuple;
}

static void
append_aligned(const void *bytes, int length)
{
	appendBinaryStringInfo(&unwritten, bytes, length);
	appendStringInfoSpaces(&unwritten, (int) MAXALIGN(length) - length);
}

/*
 * Append a change, whose rows are NULL for a version that does not exist.  The caller has set the
 * header's relid, cause, commit_start and commit_pos.  This allocates in the current context.
 */
bool
history_file_append(HistoryRecord header, TupleTableSlot *const *rows)
{
	HeapTuple tuples[NUM_VERSIONS] = {0};
	TupleDesc desc = NULL;
	Oid types[MaxHeapAttributeNumber];
	int64 position = history_file_end();

	if (position - written_until >= WRITE_BYTES && !history_file_flush())
		return false;
	for (int version = 0; version < NUM_VERSIONS; version++)
	{
		if (rows[version] == NULL)
			continue;
		if ((tuples[version] = flatten(rows[version])) == NULL)
			return false;
		desc = rows[version]->tts_tupleDescriptor;
		header.lengths[version] = tuples[version]->t_len;
	}
	header.natts = desc != NULL ? desc->natts : 0;
	header.layout = layout_digest(desc, header.natts);
	header.size = record_size(&header);
	for (int i = 0; i < header.natts; i++)
		types[i] = TupleDescAttr(desc, i)->atttypid;

	append_aligned(&header, sizeof(header));
	for (int version = 0; version < NUM_VERSIONS; version++)
		if (tuples[version] != NULL)
			append_aligned(tuples[version]->t_data, (int) tuples[version]->t_len);
	if (header.natts > 0)
		append_aligned(types, header.natts * (int) sizeof(Oid));
	append_aligned(&position, sizeof(position));
	return true;
}

/* Return a reader.  It holds nothing but memory, and is good until the next flush. */
HistoryReader *
history_file_open(void)
{
	HistoryReader *reader = palloc(sizeof(HistoryReader));

	reader->start = reader->length = 0;
	return reader;
}

/* Copy bytes of the history.  The decoder finds the latest in its own memory. */
static void
read_bytes(HistoryReader *reader, int64 position, char *target, int64 length)
{
	if (unwritten.data != NULL && position >= written_until)
	{
		memcpy(target, unwritten.data + (position - written_until), length);
		return;
	}
	while (length > 0)
	{
		int64 part;

		if (position < reader->start || position >= reader->start + reader->length)
		{
			reader->start = position;
			if ((reader->length = transfer(position, reader->bytes, READ_BYTES, false)) <= 0)
				ereport(ERROR,
						(errcode_for_file_access(),
						 errmsg("could not read changes from a file in \"%s\": %m", DIRECTORY)));
		}
		part = Min(length, reader->start + reader->length - position);
		memcpy(target, reader->bytes + (position - reader->start), part);
		target += part;
		position += part;
		length -= part;
	}
}

static void
require_intact(bool is_intact)
{
	if (!is_intact)
		ereport(ERROR, (errcode(ERRCODE_DATA_CORRUPTED),
						errmsg("a file of changes in \"%s\" is damaged", DIRECTORY)));
}

/*
 * Return a copy of the record at a position, and set *next to the position after it.  If "relid" is
 * valid and the record is of another table, the result is NULL.
 */
HistoryRecord *
history_file_read(HistoryReader *reader, int64 position, Oid relid, int64 *next)
{
	HistoryRecord header;
	HistoryRecord *record;

	read_bytes(reader, position, (char *) &header, sizeof(header));
	require_intact(header.size == record_size(&header));
	*next = position + header.size;
	if (OidIsValid(relid) && header.relid != relid)
		return NULL;
	record = palloc(header.size);
	read_bytes(reader, position, (char *) record, header.size);
	require_intact(*(int64 *) ((char *) record + header.size - sizeof(int64)) == position);
	return record;
}

/* Can a record's tuples be read with this descriptor?  Columns that it lacks will be NULL. */
bool
history_file_fits(const HistoryRecord *record, TupleDesc desc)
{
	const Oid *types = (const Oid *) ((const char *) record + types_offset(record));

	if (record->natts > desc->natts || record->layout != layout_digest(desc, record->natts))
		return false;
	for (int i = 0; i < record->natts; i++)
		if (!TupleDescAttr(desc, i)->attisdropped &&
			!table_types_agree(TupleDescAttr(desc, i)->atttypid, types[i]))
			return false;
	return true;
}

/*
 * Put one version of a record's row in a virtual slot that the record fits, and return the slot.
 * Returns NULL if there is no record or no such version.
 */
TupleTableSlot *
history_file_row(HistoryRecord *record, Version version, TupleTableSlot *slot)
{
	HeapTupleData tuple = {0};

	if (record == NULL || record->lengths[version] == 0)
		return NULL;
	tuple.t_len = record->lengths[version];
	tuple.t_data =
		(HeapTupleHeader) ((char *) record + MAXALIGN(sizeof(HistoryRecord)) +
						   (version == VERSION_OLD ? 0 : MAXALIGN(record->lengths[VERSION_OLD])));
	heap_deform_tuple(&tuple, slot->tts_tupleDescriptor, slot->tts_values, slot->tts_isnull);
	return slot;
}

/*
 * Return a digest of the images of a row's key.  A transaction can lift the NOT NULL of a unique
 * index's column for a while.  It leaves no row with such a key, so those need not be told apart.
 */
RowDigest128
history_file_key(const TupleTableSlot *row, const Bitmapset *key)
{
	StringInfoData image;

	initStringInfo(&image);
	foreach_column(attnum, key)
	{
		Form_pg_attribute column = TupleDescAttr(row->tts_tupleDescriptor, attnum - 1);

		if (row->tts_isnull[attnum - 1])
			return baseline_digest("", 0);
		pack_datum(&image, row->tts_values[attnum - 1], column->attlen, column->attbyval);
	}
	return baseline_digest(image.data, image.len);
}

/* Do two rows differ in any of these columns? */
bool
history_file_any_changed(TupleTableSlot *const *rows, const Bitmapset *columns)
{
	const TupleTableSlot *old = rows[VERSION_OLD];
	const TupleTableSlot *new = rows[VERSION_NEW];

	foreach_column(attnum, columns)
	{
		int i = attnum - 1;
		Form_pg_attribute column = TupleDescAttr(old->tts_tupleDescriptor, i);

		if (old->tts_isnull[i] != new->tts_isnull[i] ||
			(!old->tts_isnull[i] && !datum_image_eq(old->tts_values[i], new->tts_values[i],
													column->attbyval, column->attlen)))
			return true;
	}
	return false;
}
