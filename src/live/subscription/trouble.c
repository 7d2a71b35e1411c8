/*
 * trouble.c
 *	  Telling users that their events are held up, and what to do about it.
 *
 * A worker that is only busy is in no trouble, however far behind it is.  A worker is in trouble
 * while it cannot be started, fails before it has caught up, waits for another session's lock, or
 * has stopped updating its Pulse, which shows that its process is running.  This code runs in
 * users' backends.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "catalog/pg_authid.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/wait_event.h"

#include "base/fault.h"
#include "base/sqlcall.h"
#include "base/wait.h"
#include "live/channel/await.h"
#include "live/subscription/enter.h"
#include "live/subscription/trouble.h"
#include "shmem/pool.h"

/* How long work may stand still before a reader gets an error.  The short one is for tests. */
#define PATIENCE_MS 30000
#define SHORT_PATIENCE_MS 500

/* A worker that has run for this long may have got over the failure of the one before. */
#define PROBATION_MS 1000

/* A shorter wait for a lock is part of ordinary work. */
#define LOCK_PATIENCE_MS 2000

/* How often to check again when work has stood still for PATIENCE_MS, but may yet go on. */
#define RECHECK_MS 200

/*
 * The decoder counts as failing once this many decoders in a row have failed soon after catching
 * up.
 */
#define MIN_RELAPSES 2

/* A worker is unresponsive after this long, which lets it miss a few beats on a busy machine. */
#define SILENCE_MS (5 * PULSE_INTERVAL_MS)
#define SHORT_SILENCE_MS (2 * PULSE_INTERVAL_MS)

/* What has been found out about one worker. */
typedef struct Trouble
{
	const char *worker; /* its name, as users know it */
	TimestampTz since;	/* zero unless its work is standing still */
	const char *reason; /* follows the name in a message; NULL if it may yet go on */
	const char *remedy; /* the hint */
	const char *error;	/* its last error, if that is the reason and the user may see it */
	bool lacks_worker;	/* the reason is that no background worker is free */
} Trouble;

/* What to tell the user for each StallCause. */
static const struct
{
	const char *reason;
	const char *remedy;
} causes[] = {
	[STALL_STOPPED] = {"has been stopped, and has not come back", "See the server's log."},
	[STALL_NO_WORKER] = {"cannot start, since no background worker is free",
						 "Raise max_worker_processes, and restart the server."},
	[STALL_NO_SLOT] = {"cannot start, since all replication slots are in use",
					   "Drop a slot, or raise max_replication_slots and restart the server."},
	[STALL_NO_MEMORY] = {"keeps running out of shared memory or private memory",
						 "Enlarge /dev/shm (in Docker, with --shm-size), or lower "
						 "pushidx.max_memory."},
	[STALL_NO_DISK] = {"keeps running out of disk space", "Free some space in the data directory."},
	[STALL_ERROR] = {"keeps failing",
					 "Mend the error that pushidx.workers and the server's log show."},
};

PG_FUNCTION_INFO_V1(pushidx_list_trouble);

static long
patience(void)
{
	return fault_is_set("short_stall") ? SHORT_PATIENCE_MS : PATIENCE_MS;
}

/* True if this time is at least so many milliseconds in the past. */
static bool
is_older(TimestampTz time, long milliseconds)
{
	return TimestampDifferenceExceeds(time, GetCurrentTimestamp(), (int) milliseconds);
}

/*
 * Add a worker's last error, if the user may see it in the workers view.  Its text could quote a
 * row.
 */
static void
quote_error(Trouble *trouble, const LastError *error)
{
	if (last_error_is_set(error) && has_privs_of_role(GetUserId(), ROLE_PG_READ_ALL_STATS))
		trouble->error = pstrdup(error->message);
}

/* Set the reason and the remedy from a cause.  "error" may be NULL unless the cause is an error. */
static void
blame(Trouble *trouble, StallCause cause, const LastError *error)
{
	trouble->reason = causes[cause].reason;
	trouble->remedy = causes[cause].remedy;
	trouble->lacks_worker = cause == STALL_NO_WORKER;
	if (stall_is_failure(cause))
		quote_error(trouble, error);
}

/*
 * If a worker has been waiting for a heavyweight lock for a while, give that as the reason.  Every
 * sleeping reader comes here, so the worker's PGPROC is found from its latch, and is read without a
 * lock.
 */
static void
examine_lock_wait(Trouble *trouble, Latch *latch, bool is_making_slot)
{
	PGPROC *proc = latch != NULL ? (PGPROC *) ((char *) latch - offsetof(PGPROC, procLatch)) : NULL;
	TimestampTz since;

	if (proc == NULL || wait_class_of(proc) != PG_WAIT_LOCK ||
		(since = (TimestampTz) pg_atomic_read_u64(&proc->waitStart)) == 0)
		return;
	if (trouble->since == 0)
		trouble->since = since;
	if (!is_older(since, Min(LOCK_PATIENCE_MS, patience())))
		return;

	trouble->reason = "waits for another session's transaction to end";
	trouble->remedy = psprintf("SELECT pg_blocking_pids(%d) names the session, or 0 for a prepared "
							   "transaction.  Its commit may be waiting for a synchronous standby.",
							   proc->pid);
	if (is_making_slot && proc->wait_event_info == (PG_WAIT_LOCK | LOCKTAG_TRANSACTION))
	{
		trouble->reason = "cannot make its slot until older transactions have ended";
		trouble->remedy = "End them: SELECT pid, xact_start FROM pg_stat_activity "
						  "WHERE backend_xid IS NOT NULL; TABLE pg_prepared_xacts;";
	}
}

/* If there is no other reason, blame a worker that has shown no sign of running for a while. */
static void
examine_pulse(Trouble *trouble, const Pulse *pulse, int pid)
{
	uint32 silence = pulse_silence(pulse);

	if (trouble->reason != NULL ||
		silence < (fault_is_set("short_stall") ? SHORT_SILENCE_MS : SILENCE_MS))
		return;
	trouble->since = TimestampTzPlusMilliseconds(GetCurrentTimestamp(), -(int64) silence);
	trouble->reason = "does not respond";
	trouble->remedy = psprintf("See whether process %d has been stopped by a signal or a debugger, "
							   "waits for a disk, or is in a function that cannot be cancelled.",
							   pid);
}

/*
 * True if the work has stalled, and either no worker is running or the running worker has only just
 * replaced a worker that failed.
 */
static bool
is_down(const Stall *stall, bool running)
{
	return stall->since != 0 && (!running || (stall_is_failure(stall->cause) &&
											  !is_older(stall->tried_at, PROBATION_MS)));
}

/* Find out whether a job that has been requested is held up, and why. */
static Trouble
examine_job(Job job)
{
	WorkerStatus status = job_status(job);
	Trouble trouble = {job_name(job)};

	if (!job_is_due(job))
		return trouble;
	trouble.since = status.stall.since;
	if (is_down(&status.stall, status.pid != 0))
		blame(&trouble, status.stall.cause, &status.last_error);
	else if (job != JOB_RULES && job != JOB_VACUUM && database->jobs[job].latch != NULL)
	{
		examine_lock_wait(&trouble, database->jobs[job].latch, false);
		examine_pulse(&trouble, &database->jobs[job].pulse, status.pid);
	}
	return trouble;
}

/*
 * Explain why a starting decoder has stood still since this time.  It routes nothing until the
 * recovery worker has brought the durable channels back into memory.
 */
static Trouble
examine_recovery(TimestampTz since)
{
	Trouble trouble = examine_job(JOB_RECOVER);
	WorkerStatus status = job_status(JOB_RECOVER);

	trouble.since = since;
	if (trouble.reason == NULL && last_error_is_set(&status.last_error))
	{
		trouble.reason = "cannot bring the durable channels back yet";
		trouble.remedy = "Let the restore or the transaction that it waits for finish; "
						 "pushidx.workers says which.";
		quote_error(&trouble, &status.last_error);
	}
	return trouble;
}

/* Find out whether a decoder that is wanted is held up, and why. */
static Trouble
examine_decoder(void)
{
	DecoderStatus status = database_status(database);
	Trouble trouble = {"decoder"};

	if (!request_is_pending(&status.wanted))
		return trouble;
	trouble.since = status.worker.stall.since;
	if (status.suspended)
	{
		trouble.reason = "has been stopped by pushidx.drop_slot()";
		trouble.remedy = "Call pushidx.watch() to resume routing.";
	}
	else if (!database_has_launcher() && status.worker.state == WORKER_ABSENT)
		blame(&trouble, STALL_NO_WORKER, NULL);
	else if (is_down(&status.worker.stall, status.worker.state != WORKER_ABSENT))
		blame(&trouble, status.worker.stall.cause, &status.worker.last_error);
	else if (status.worker.state != WORKER_ABSENT)
		examine_lock_wait(&trouble, database->latch, status.worker.state == WORKER_STARTING);

	if (worker_has_started(&status.worker))
		examine_pulse(&trouble, &database->pulse, status.worker.pid);
	if (trouble.reason == NULL && status.worker.state == WORKER_STARTING && job_is_due(JOB_RECOVER))
		return examine_recovery(trouble.since);
	return trouble;
}

/*
 * Find out whether sessions lack sandbox workers.  They start those workers themselves, so a
 * shortage counts only while some session keeps trying.
 */
static Trouble
examine_sandbox(void)
{
	Stall stall = database_sandbox_stall();
	Trouble trouble = {"sandbox worker"};

	if (stall.since != 0 && !is_older(stall.tried_at, DECODER_PATIENCE_MS))
	{
		trouble.since = stall.since;
		blame(&trouble, STALL_NO_WORKER, NULL);
	}
	return trouble;
}

/* Fill the array with the state of the decoder and of these workers, and return their number. */
static int
examine_all(WorkersNeeded needs, Trouble troubles[JOB_RULES + 2])
{
	int count = 0;

	troubles[count++] = examine_decoder();
	for (Job job = 0; job < JOB_RULES; job++)
		if (needs.jobs[job])
			troubles[count++] = examine_job(job);
	if (needs.sandbox)
		troubles[count++] = examine_sandbox();
	return count;
}

/*
 * True if the trouble has lasted long enough for an error.  A load ends by itself and then frees
 * its process, so the time that a worker has waited behind a load does not count.
 */
static bool
is_overdue(Trouble trouble)
{
	return trouble.reason != NULL && trouble.since != 0 && is_older(trouble.since, patience()) &&
		   (!trouble.lacks_worker || is_older(pool_last_load(), patience()));
}

/*
 * Return the workers that a channel is waiting for.  "channel" is NULL for a durable channel that
 * is not in memory.  The caller holds Database.lock.
 */
WorkersNeeded
trouble_needs(const Channel *channel)
{
	WorkersNeeded needs = {0};

	AssertLocked();
	if (channel == NULL)
	{
		needs.jobs[JOB_RECOVER] = true;
		return needs;
	}
	needs.jobs[JOB_RECOVER] = channel->maker == MAKER_RECOVERY;
	needs.jobs[JOB_LOAD] = channel_awaits_loader(channel);
	needs.jobs[JOB_REFRESH] = channel->refresh.pending_since[LANE_COMMON] != 0;
	needs.jobs[JOB_PACE] = channel->refresh.pending_since[LANE_PACED] != 0;
	needs.jobs[JOB_WRITE] = channel_is_durable(channel) || request_is_pending(&channel->notify);
	needs.sandbox = !channel_is_durable(channel) && channel->due.count > 0;
	return needs;
}

/*
 * Return how many milliseconds a reader may sleep before trouble_raise() could raise an error.
 * This covers all the workers that a channel can need, since its needs may change meanwhile.
 */
long
trouble_delay(void)
{
	Trouble troubles[JOB_RULES + 2];
	WorkersNeeded all = {.sandbox = true};
	TimestampTz now = GetCurrentTimestamp();
	TimestampTz earliest = now;
	long delay;

	for (Job job = 0; job < JOB_RULES; job++)
		all.jobs[job] = job != JOB_VACUUM;
	for (int i = examine_all(all, troubles) - 1; i >= 0; i--)
		if (troubles[i].since != 0)
			earliest = Min(earliest, troubles[i].since);
	delay = TimestampDifferenceMilliseconds(now, TimestampTzPlusMilliseconds(earliest, patience()));
	return Max(delay, RECHECK_MS);
}

/* Raise an error if the decoder, or one of these workers, has stood still for too long. */
void
trouble_raise(WorkersNeeded needs)
{
	Trouble troubles[JOB_RULES + 2];
	int count = examine_all(needs, troubles);

	for (const Trouble *trouble = troubles; trouble < troubles + count; trouble++)
		if (is_overdue(*trouble))
			ereport(ERROR,
					(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					 errmsg("events are held up: the %s %s", trouble->worker, trouble->reason),
					 trouble->error != NULL ? errdetail("It last reported: %s", trouble->error) : 0,
					 errhint("%s", trouble->remedy)));
}

/* Like database_await(), but give up, without an error, once the decoder's trouble is overdue. */
void
trouble_await_decoder(uint64 request, TimestampTz deadline)
{
	for (;;)
	{
		TimestampTz until = TimestampTzPlusMilliseconds(GetCurrentTimestamp(), trouble_delay());

		/* If database_await() fails early, it has found that the request will not be completed. */
		if (database_await(request, Min(until, deadline)) == ROUND_DONE || until >= deadline ||
			GetCurrentTimestamp() < until || is_overdue(examine_decoder()))
			return;
	}
}

/* Add a row to the result of pushidx_list_trouble(), if the worker is in trouble. */
static void
emit_trouble(FunctionCallInfo fcinfo, Trouble trouble)
{
	ResultRow row = {0};

	if (trouble.reason == NULL)
		return;
	result_add_string(&row, trouble.worker);
	result_add(&row, BoolGetDatum(trouble.lacks_worker));
	result_add_string(&row,
					  psprintf("The %s %s.  %s%s%s", trouble.worker, trouble.reason, trouble.remedy,
							   trouble.error != NULL ? "  It last reported: " : "",
							   trouble.error != NULL ? trouble.error : ""));
	result_emit(fcinfo, &row);
}

/*
 * SQL function for check_setup(): return a row for each worker that is in trouble.  Unlike
 * trouble_raise(), this does not wait for the trouble to last, and it also reports a decoder that
 * keeps failing soon after it has caught up.
 */
Datum
pushidx_list_trouble(PG_FUNCTION_ARGS)
{
	DecoderStatus status;
	Trouble trouble;

	InitMaterializedSRF(fcinfo, 0);
	if (!shmem_is_preloaded() || RecoveryInProgress() || wal_level < WAL_LEVEL_LOGICAL)
		return (Datum) 0;
	live_enter();

	status = database_status(database);
	trouble = examine_decoder();
	if (trouble.reason == causes[STALL_STOPPED].reason && !is_older(trouble.since, PROBATION_MS))
		trouble.reason = NULL;
	if (trouble.reason == NULL && status.relapses >= MIN_RELAPSES)
		blame(&trouble, status.relapse_cause, &status.worker.last_error);
	emit_trouble(fcinfo, trouble);

	for (Job job = 0; job <= JOB_RULES; job++)
		emit_trouble(fcinfo, examine_job(job));
	if (is_older((trouble = examine_sandbox()).since, PROBATION_MS))
		emit_trouble(fcinfo, trouble);
	return (Datum) 0;
}
