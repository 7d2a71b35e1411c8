/*
 * spool.c
 *	  Files of event records, which hold the rows of a load or a spill until they have been read.
 *
 * A BufFile would not do, since it belongs to one backend or to a set that is attached to a DSM
 * segment, and a spool outlives the backend that writes it.
 *
 * There are two limits on the total size of all spools.  Past the first, the soft limit, decoders
 * discard the unread loads of the channel owner who has the most bytes in spools.  To give the
 * decoders time, loads may go on up to the hard limit.  Both limits stop short of a full disk,
 * because the server needs that disk for its temporary files and often for its WAL.
 */
#include "postgres.h"

#include <unistd.h>

#include "common/file_utils.h"
#include "storage/fd.h"
#include "utils/memutils.h"

#include "base/fault.h"
#include "base/settings.h"
#include "base/space.h"
#include "base/wait.h"
#include "live/channel/spool.h"
#include "shmem/database.h"

#define SPOOL_DIRECTORY "base/" PG_TEMP_FILES_DIR

/*
 * A load up to this size is exempt from the hard limit.  No load begins unless the disk has twice
 * this much free.
 */
#define SMALL_SPOOL_SIZE (INT64CONST(64) * 1024)

/* A load checks the free space on disk again whenever it has written this much. */
#define LOOK_INTERVAL (INT64CONST(256) * 1024)

/* How long a load waits at the hard limit for decoders to make room, and how often it asks. */
#define ROOM_PATIENCE_MS 2000
#define ROOM_INTERVAL_MS 20

/* The size of all spools plus the free space on their disk, when this process last looked. */
static int64 disk_room = -1;

/* Bring the limits up to date with the disk, and return whether a load can begin there. */
bool
spool_check_disk(void)
{
	Space space = space_at(access(SPOOL_DIRECTORY, F_OK) == 0 ? SPOOL_DIRECTORY : "base");

	disk_room = shmem_usage(ACCOUNT_SPOOL) + space.free;
	return space.free >= 2 * SMALL_SPOOL_SIZE;
}

/*
 * Returns the soft limit: pushidx.max_spool, or less if the disk had no room for that much when
 * this process last looked.
 */
int64
spool_limit(void)
{
	if (disk_room < 0)
		(void) spool_check_disk();
	return Min(setting_bytes(setting_max_spool), disk_room / 4 * 3);
}

static int64
hard_limit(void)
{
	return Min(2 * setting_bytes(setting_max_spool), disk_room / 16 * 15);
}

/*
 * True if a channel that has "held" bytes in spools may spill "size" more.  Past the soft limit, a
 * channel may take no more than it leaves to the others below the hard limit.
 */
bool
spool_has_room(int64 held, int64 size)
{
	int64 total = shmem_usage(ACCOUNT_SPOOL) + size;

	return total <= spool_limit() || held + size <= Min(hard_limit() - total, spool_limit());
}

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

	spool_path(spool, path);
	return AllocateFile(path, mode);
}

static void
seek(FILE *file, int64 offset)
{
	if (fseeko(file, offset, SEEK_SET) != 0)
		report_failure("seek in");
}

/*
 * Make the spool a new, empty one, and return its file.  Returns NULL, with errno set, on failure.
 */
static FILE *
create_file(Spool *spool)
{
	*spool = (Spool){.id = shmem_next_serial()};
	(void) MakePGDirectory(SPOOL_DIRECTORY);
	return open_file(spool, PG_BINARY_W);
}

/*
 * Add an event to the spool's counts and to the total of all spools, and return its size.  This
 * comes before the write, and stands even if the write fails.
 */
static int64
charge(Spool *spool, const Event *event)
{
	int64 size = event_size(event);

	shmem_charge(ACCOUNT_SPOOL, size);
	spool->size += size;
	spool->nevents++;
	return size;
}

/* Append the event's record to the file.  Returns false, with errno set, if the write fails. */
static bool
write_record(FILE *file, const Event *event, Size size)
{
	EventRecord *record = palloc(size);
	bool written;

	event_write(event, record);
	errno = ENOSPC;
	written = !(fault_is_set("fail_spool") && event_op_is_row(event->op)) &&
			  fwrite(record, size, 1, file) == 1;
	pfree(record);
	return written;
}

/*
 * Write a list of Events to a new spool, whatever the limits.  This is for spills.  On failure it
 * logs the reason, leaves no file behind, and returns false.
 */
bool
spool_store(Spool *spool, List *events)
{
	FILE *file = create_file(spool);
	bool written = file != NULL;

	PG_TRY();
	{
		foreach_ptr(Event, event, events)
			written = written && write_record(file, event, charge(spool, event));
	}
	PG_CATCH();
	{
		spool_delete(spool);
		PG_RE_THROW();
	}
	PG_END_TRY();

	if (file != NULL && FreeFile(file) != 0)
		written = false;
	if (!written)
	{
		ereport(LOG, (errcode_for_file_access(),
					  errmsg("could not write a durable channel's events to \"%s\": %m",
							 SPOOL_DIRECTORY)));
		spool_delete(spool);
	}
	return written;
}

/* Begin a new spool for a load, and return its file for spool_write(). */
FILE *
spool_create(Spool *spool)
{
	FILE *file = create_file(spool);

	if (file == NULL)
		report_failure("create");
	(void) spool_check_disk();
	return file;
}

/* True if this many bytes are less than half of the total size of all spools. */
static bool
is_outweighed(int64 bytes)
{
	return shmem_usage(ACCOUNT_SPOOL) - bytes > bytes;
}

/*
 * Wait for decoders to bring the spools under the hard limit.  Returns false if they do not in
 * time, or if this spool is at least half of the total.
 */
static bool
await_room(const Spool *spool)
{
	TimestampTz deadline = TimestampTzPlusMilliseconds(GetCurrentTimestamp(), ROOM_PATIENCE_MS);

	for (;;)
	{
		(void) database_catch_up(deadline);
		if (shmem_usage(ACCOUNT_SPOOL) <= hard_limit())
			return true;
		if (!is_outweighed(spool->size) || GetCurrentTimestamp() >= deadline)
			return false;

		/* Our decoder may have asked another database's to make room, so poll. */
		ConditionVariablePrepareToSleep(&database->progress);
		(void) wait_on(&database->progress, deadline, ROOM_INTERVAL_MS, WAIT_SYNC);
		ConditionVariableCancelSleep();
	}
}

/*
 * Append an event of a load.  Raises an error if the write fails, or if the event is a row that
 * exceeds the limits.  After an error, the caller must rewind or delete the spool.
 */
void
spool_write(Spool *spool, FILE *file, const Event *event)
{
	int64 size = event_size(event);
	int64 total;

	if (spool->size / LOOK_INTERVAL != (spool->size + size) / LOOK_INTERVAL)
		(void) spool_check_disk();
	total = shmem_usage(ACCOUNT_SPOOL) + size;
	(void) charge(spool, event);
	if (event_op_is_row(event->op) &&
		(spool->size > spool_limit() ||
		 (total > hard_limit() && spool->size > SMALL_SPOOL_SIZE && !await_room(spool))))
		ereport(ERROR, (errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
						spool_limit() < setting_bytes(setting_max_spool)
							? errmsg("its rows do not fit on the disk of \"%s\"", SPOOL_DIRECTORY)
							: errmsg("its rows do not fit in pushidx.max_spool")));
	if (total > spool_limit() && total - size <= spool_limit())
		(void) database_request_round(database);
	if (!write_record(file, event, size))
		report_failure("write");
}

/* Write out what is buffered.  A spool can be rewound only to a point where it was flushed. */
void
spool_flush(FILE *file)
{
	if (fflush(file) != 0)
		report_failure("write");
}

/*
 * True if the rows written since the spool was as in "earlier" failed only because other rows had
 * taken the room, so that they may fit later.  Call this after the error, and before rewinding.
 */
bool
spool_was_crowded(const Spool *spool, const Spool *earlier, int sqlerrcode)
{
	int64 bytes = spool->size - earlier->size;

	/* Trying again is safe on a full disk, since no load begins until the disk has room. */
	if (sqlerrcode == ERRCODE_DISK_FULL)
		return !spool_check_disk() && (bytes <= SMALL_SPOOL_SIZE || is_outweighed(bytes));
	return sqlerrcode == ERRCODE_CONFIGURATION_LIMIT_EXCEEDED && bytes <= spool_limit() &&
		   (earlier->size > 0 || is_outweighed(bytes));
}

/* Truncate the spool to the state that "earlier" is a copy of. */
void
spool_rewind(Spool *spool, FILE *file, const Spool *earlier)
{
	/* Ignore a failure here: the buffer is not wanted, and may be what could not be written. */
	(void) fflush(file);
	clearerr(file);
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

/* Open the spool for spool_read(), at the offset of a record. */
FILE *
spool_open(const Spool *spool, int64 offset)
{
	FILE *file = open_file(spool, PG_BINARY_R);

	if (file == NULL)
		report_failure("open");
	seek(file, offset);
	return file;
}

/* Read the next record into the buffer, check it, and return it.  There must be one. */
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

/*
 * Delete the spool's file, if it has one.  This raises no error, since it runs at commit and abort.
 */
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
