/*
 * spool.c
 *	  A file of event records: the rows of a load, or a spill, until they have been read.
 *
 * A BufFile would not do: it belongs to one backend, or to a set that is attached
 * to a DSM segment, and a spool outlives the backend that writes it.
 */
#include "postgres.h"

#include <unistd.h>

#include "common/file_utils.h"
#include "storage/fd.h"
#include "utils/memutils.h"

#include "base/database.h"
#include "base/settings.h"
#include "channel/spool.h"

#define SPOOL_DIRECTORY "base/" PG_TEMP_FILES_DIR

static void
spool_path(const Spool *spool, char *path)
{
	snprintf(path, MAXPGPATH, SPOOL_DIRECTORY "/" PG_TEMP_FILE_PREFIX ".pushidx." UINT64_FORMAT,
			 spool->id);
}

static void
report_failure(const char *action)
{
	ereport(ERROR, (errcode_for_file_access(),
					errmsg("could not %s the file that holds a load's rows: %m", action)));
}

static FILE *
open_file(const Spool *spool, const char *mode)
{
	char path[MAXPGPATH];
	FILE *file;

	spool_path(spool, path);
	if ((file = AllocateFile(path, mode)) == NULL)
		report_failure("open");
	return file;
}

static void
seek(FILE *file, int64 offset)
{
	if (fseeko(file, offset, SEEK_SET) != 0)
		report_failure("seek in");
}

FILE *
spool_create(Spool *spool)
{
	*spool = (Spool){.id = shmem_next_serial()};
	(void) MakePGDirectory(SPOOL_DIRECTORY);
	return open_file(spool, PG_BINARY_W);
}

/*
 * At pushidx.max_spool, decoders discard the spools that have lain unread longest.  To give
 * them time, writers go on up to twice that.  After an error, rewind or delete the spool.
 */
void
spool_write(Spool *spool, FILE *file, const Event *event)
{
	int64 limit = setting_bytes(setting_max_spool);
	int64 size = event_size(event);
	int64 total = shmem_charge(ACCOUNT_SPOOL, size);
	EventRecord *record;

	spool->size += size;
	if (event_op_is_row(event->op) && (spool->size > limit || total > 2 * limit))
		ereport(ERROR, (errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
						errmsg("its rows do not fit in pushidx.max_spool")));
	if (total > limit && total - size <= limit)
		(void) database_take_ticket(database);

	record = palloc(size);
	event_write(event, record);
	if (fwrite(record, size, 1, file) != 1)
		report_failure("write");
	pfree(record);
	spool->nevents++;
}

/* Forget what has been written since the spool was as "earlier" shows it. */
void
spool_rewind(Spool *spool, FILE *file, const Spool *earlier)
{
	seek(file, earlier->size);
	if (ftruncate(fileno(file), earlier->size) != 0)
		report_failure("truncate");
	shmem_charge(ACCOUNT_SPOOL, earlier->size - spool->size);
	*spool = *earlier;
}

void
spool_close(FILE *file)
{
	if (FreeFile(file) != 0)
		report_failure("close");
}

FILE *
spool_open(const Spool *spool, int64 offset)
{
	FILE *file = open_file(spool, PG_BINARY_R);

	seek(file, offset);
	return file;
}

/* Read the next record into the buffer. */
EventRecord *
spool_read(FILE *file, StringInfo buffer)
{
	EventRecord *record;
	uint32 size;
	uint64 contents;

	errno = EIO; /* for a file that is too short */
	if (fread(&size, sizeof(size), 1, file) != 1 || size < sizeof(EventRecord) ||
		!AllocSizeIsValid(size))
		report_failure("read");
	resetStringInfo(buffer);
	enlargeStringInfo(buffer, size);
	record = (EventRecord *) buffer->data;
	record->size = size;
	if (fread(buffer->data + sizeof(size), size - sizeof(size), 1, file) != 1)
		report_failure("read");

	contents = offsetof(EventRecord, ids) + (uint64) record->nids * sizeof(int64);
	for (int i = 0; i < NUM_EVENT_FIELDS; i++)
		contents += record->lengths[i];
	if (MAXALIGN(contents) != size || record->op >= NUM_EVENT_OPS || record->op == EVENT_LOAD ||
		record->cause >= NUM_EVENT_CAUSES)
		ereport(ERROR, (errcode(ERRCODE_DATA_CORRUPTED),
						errmsg("the file that holds a load's rows is damaged"),
						errhint("Drop the channel, and subscribe again.")));
	return record;
}

/* Never raises an error, as it runs at commit and abort. */
void
spool_delete(Spool *spool)
{
	char path[MAXPGPATH];

	if (spool->id == 0)
		return;
	spool_path(spool, path);
	if (unlink(path) != 0 && errno != ENOENT)
		ereport(LOG, (errcode_for_file_access(), errmsg("could not remove file \"%s\": %m", path)));
	shmem_charge(ACCOUNT_SPOOL, -spool->size);
	*spool = (Spool){0};
}
