/*
 * database.c
 *	  What the processes of one database share, and how they talk to its decoder.
 *
 * The entries are in fixed shared memory, so that a committing writer can wake
 * the decoder without mapping anything.  An entry is freed only with its
 * database, and so outlives every backend that knows it.
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "storage/shmem.h"
#include "utils/timestamp.h"

#include "base/settings.h"
#include "shmem/database.h"

/*
 * How long a transaction with an XID waits for a starting decoder.  The wait is short because the
 * decoder, to make its slot, may be waiting for that transaction.
 */
#define STARTUP_GRACE_MS 500

/* A failure to get a sandbox worker begins a new stall if the previous try was this long ago. */
#define SHORTAGE_GAP_MS 60000

/* The entries of all databases; there is room for pushidx.max_databases of them. */
typedef struct DatabaseArray
{
	LWLock lock;			  /* held to claim an entry */
	Latch *volatile launcher; /* the launcher's latch, or NULL */
	volatile int count;		  /* entries that have ever been used */
	Database entries[FLEXIBLE_ARRAY_MEMBER];
} DatabaseArray;

Database *database;
static DatabaseArray *databases;

Size
database_shmem_size(void)
{
	return offsetof(DatabaseArray, entries) + setting_max_databases * sizeof(Database);
}

/* Create or find the array of databases.  The caller holds AddinShmemInitLock. */
void
database_shmem_startup(void)
{
	bool found;

	databases = ShmemInitStruct("pushidx databases", database_shmem_size(), &found);
	if (found)
		return;

	memset(databases, 0, database_shmem_size());
	shmem_init_lock(&databases->lock, TRANCHE_DATABASE);
	for (int i = 0; i < setting_max_databases; i++)
	{
		Database *db = &databases->entries[i];

		shmem_init_lock(&db->lock, TRANCHE_DATABASE);
		SpinLockInit(&db->mutex);
		ConditionVariableInit(&db->progress);
		pg_atomic_init_u64(&db->commit_lsn, 0);
		request_init(&db->round);
		request_init(&db->status.wanted);
		for (size_t cv = 0; cv < lengthof(db->reader_cvs); cv++)
			ConditionVariableInit(&db->reader_cvs[cv]);
		pg_atomic_init_u64(&db->stored_lsn, 0);
		pg_atomic_init_u64(&db->arrivals, 0);
		pg_atomic_init_u64(&db->purged, 0);
		pg_atomic_init_u64(&db->published_lsn, 0);
		pg_atomic_init_u64(&db->routed_lsn, 0);
		pg_atomic_init_u64(&db->changes, 0);
		pg_atomic_init_u64(&db->candidates, 0);
		pg_atomic_init_u64(&db->events, 0);
		for (Job job = 0; job < NUM_JOBS; job++)
			request_init(&db->jobs[job].request);
	}
}

/* The number of entries that database_at() can return.  Some of them may be free. */
int
database_count(void)
{
	return databases->count;
}

Database *
database_at(int index)
{
	return &databases->entries[index];
}

/* A database's entry, or NULL; with InvalidOid, a free entry.  This takes no lock. */
Database *
database_find(Oid oid)
{
	for (int i = 0; i < databases->count; i++)
		if (databases->entries[i].oid == oid)
			return &databases->entries[i];
	return NULL;
}

/* Map the heap and set "database", claiming an entry if this is the database's first use. */
void
database_attach(void)
{
	Database *db;

	shmem_attach();
	if (database != NULL)
		return;

	LWLockAcquire(&databases->lock, LW_EXCLUSIVE);
	if ((db = database_find(MyDatabaseId)) == NULL && (db = database_find(InvalidOid)) == NULL &&
		databases->count < setting_max_databases)
		db = &databases->entries[databases->count++];
	if (db != NULL)
		db->oid = MyDatabaseId;
	LWLockRelease(&databases->lock);

	if (db == NULL)
		ereport(ERROR, (errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
						errmsg("too many databases use live queries"),
						errhint("Raise pushidx.max_databases, and restart the server.")));
	database = db;
}

/* Attach, and raise an error unless this server can run a decoder. */
void
database_require_decoding(void)
{
	database_attach();
	if (RecoveryInProgress())
		ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
						errmsg("live queries cannot run on a standby"),
						errhint("Connect to the primary.")));
	if (wal_level < WAL_LEVEL_LOGICAL)
		ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
						errmsg("live queries need wal_level = logical"),
						errhint("SELECT * FROM pushidx.check_setup() says what to change.")));
}

/* Free the entry of a dropped database.  The launcher calls this after freeing its heap memory. */
void
database_free(Database *db)
{
	SpinLockAcquire(&db->mutex);
	db->status = (DecoderStatus){0};
	request_init(&db->status.wanted);
	db->sandbox_stall = (Stall){0};
	for (Job job = 0; job < NUM_JOBS; job++)
	{
		request_init(&db->jobs[job].request);
		db->jobs[job].status = (WorkerStatus){0};
	}
	SpinLockRelease(&db->mutex);
	db->recover_needed = 0;
	db->recover_unfinished = db->any_dormant = db->rewind_wanted = false;
	pg_atomic_write_u64(&db->stored_lsn, 0);
	pg_atomic_write_u64(&db->published_lsn, 0);
	pg_atomic_write_u64(&db->changes, 0);
	pg_atomic_write_u64(&db->candidates, 0);
	pg_atomic_write_u64(&db->events, 0);

	LWLockAcquire(&databases->lock, LW_EXCLUSIVE);
	db->oid = InvalidOid;
	LWLockRelease(&databases->lock);
}

/* A consistent copy of the decoder's status. */
DecoderStatus
database_status(Database *db)
{
	DecoderStatus status;

	SpinLockAcquire(&db->mutex);
	status = db->status;
	SpinLockRelease(&db->mutex);
	return status;
}

/* True if a decoder has made its slot, and so waits for no open transaction. */
bool
database_has_decoder(void)
{
	DecoderStatus status = database_status(database);

	return worker_has_started(&status.worker);
}

/* Record why the decoder has failed, or why the launcher cannot start one. */
void
database_set_error(StallCause cause, const char *message)
{
	LastError error = last_error_make(message);
	TimestampTz now = GetCurrentTimestamp();
	DecoderStatus *status = &database->status;

	SpinLockAcquire(&database->mutex);
	if (stall_is_failure(cause))
	{
		status->relapses += status->worker.stall.since == 0;
		status->relapse_cause = cause;
	}
	worker_note_error(&status->worker, cause, &error, now);
	SpinLockRelease(&database->mutex);
}

/* Record that a session has got a sandbox worker, or has waited too long for one. */
void
database_note_sandbox(bool started)
{
	Stall *stall = &database->sandbox_stall;
	TimestampTz now = GetCurrentTimestamp();

	SpinLockAcquire(&database->mutex);
	if (started || now > TimestampTzPlusMilliseconds(stall->tried_at, SHORTAGE_GAP_MS))
		stall_end(stall);
	if (!started)
		stall_begin(stall, now);
	stall->tried_at = now;
	SpinLockRelease(&database->mutex);
}

/*
 * Returns a Stall that says since when, if at all, this database's sessions have been unable to get
 * sandbox workers.
 */
Stall
database_sandbox_stall(void)
{
	Stall stall;

	SpinLockAcquire(&database->mutex);
	stall = database->sandbox_stall;
	SpinLockRelease(&database->mutex);
	return stall;
}

/* The launcher publishes its latch here when it starts, and NULL when it exits. */
void
database_set_launcher(Latch *latch)
{
	databases->launcher = latch;
}

bool
database_has_launcher(void)
{
	return databases->launcher != NULL;
}

void
database_wake_launcher(void)
{
	Latch *latch = databases->launcher;

	if (latch != NULL)
		SetLatch(latch);
}

/* Have the launcher start a decoder for this database, unless there is one. */
void
database_request_decoder(void)
{
	TimestampTz now = GetCurrentTimestamp();
	bool absent;

	SpinLockAcquire(&database->mutex);
	(void) request_raise(&database->status.wanted);
	if ((absent = database->status.worker.state == WORKER_ABSENT))
		stall_begin(&database->status.worker.stall, now);
	SpinLockRelease(&database->mutex);
	if (absent)
		database_wake_launcher();
}

/*
 * Wake the decoder, if there is one, for a commit that has just become visible.  This is all that a
 * writer pays for live queries, and it needs no database_attach().
 */
void
database_note_commit(XLogRecPtr end)
{
	Database *db = database != NULL ? database : database_find(MyDatabaseId);
	Latch *latch = db != NULL ? db->latch : NULL;
	uint64 known;

	if (latch == NULL)
		return;
	known = pg_atomic_read_u64(&db->commit_lsn);
	while (known < end && !pg_atomic_compare_exchange_u64(&db->commit_lsn, &known, end))
		;
	SetLatch(latch);
}

/*
 * Ask a database's decoder to catch up and do its housekeeping, and return the request's number.
 * If there is no decoder, the launcher does what housekeeping it can, but completes no request.
 */
uint64
database_request_round(Database *db)
{
	uint64 request = request_raise(&db->round);
	Latch *latch = db->latch;

	if (latch != NULL)
		SetLatch(latch);
	else
		database_wake_launcher();
	return request;
}

/* The state of a wait in database_await(). */
typedef struct RoundWait
{
	TimestampTz grace; /* the deadline that applies while the decoder has not started */
	RoundResult cause; /* what to report if the wait ends now with the request still pending */
} RoundWait;

/* The RequestPatience of database_await().  "arg" points to a RoundWait. */
static TimestampTz
decoder_patience(TimestampTz deadline, void *arg)
{
	RoundWait *wait = arg;
	DecoderStatus status = database_status(database);

	if (!database_expects_decoder(&status))
	{
		wait->cause = ROUND_NO_DECODER;
		return DT_NOBEGIN;
	}
	if (!worker_has_started(&status.worker) && wait->grace < deadline)
	{
		wait->cause = ROUND_HELD_UP_BY_CALLER;
		return wait->grace;
	}
	wait->cause = ROUND_LATE;
	return deadline;
}

/*
 * Wait for a number from database_request_round() to be completed, until the deadline or until
 * waiting is futile.  Decoders come and go at any time, so a later look at the status cannot tell
 * why the wait has ended, and the result does.
 */
RoundResult
database_await(uint64 request, TimestampTz deadline)
{
	RoundWait wait = {deadline, ROUND_LATE};

	if (TransactionIdIsValid(GetTopTransactionIdIfAny()))
		wait.grace = TimestampTzPlusMilliseconds(GetCurrentTimestamp(), STARTUP_GRACE_MS);
	if (request_wait(&database->round, request, &database->progress, deadline, decoder_patience,
					 &wait))
		return ROUND_DONE;
	return wait.cause;
}

/* Wait for the decoder to route all the WAL written so far, and return whether it has. */
bool
database_catch_up(TimestampTz deadline)
{
	return database_await(database_request_round(database), deadline) == ROUND_DONE;
}

/* Have the decoder, if there is one, do a round without housekeeping. */
void
database_wake_decoder(void)
{
	Latch *latch = database->latch;

	if (latch != NULL)
		SetLatch(latch);
}
