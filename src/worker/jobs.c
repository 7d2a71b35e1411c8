/*
 * jobs.c
 *	  The workers that do a decoder's jobs: starting them, and their main loop.
 *
 * The first part of this file runs in the decoder, and the second in the workers.  All the workers
 * of a database stop when its decoder does.
 *
 * An error ends a worker.  Its request is then still pending, so the decoder starts another, after
 * a pause that grows with each failure in a row.
 *
 * While somebody waits for a process (see shmem/pool.h), a worker exits after its round if it has
 * no more to do or has run for TURN_MS.  It requests its own job for whatever it leaves undone.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "storage/ipc.h"
#include "tcop/tcopprot.h"
#include "utils/timestamp.h"

#include "base/compat.h"
#include "live/durable/recover_channels.h"
#include "live/sandbox/sandbox.h"
#include "live/subscription/registry.h"
#include "shmem/spawn.h"
#include "worker/channel_writer.h"
#include "worker/jobs.h"
#include "worker/loader.h"
#include "worker/refresher.h"
#include "worker/rule_worker.h"
#include "worker/slot.h"
#include "worker/vacuumer.h"

#define IDLE_MS 5000 /* a worker exits after this long without work */
#define RETRY_MS 100 /* between rounds that have left work undone */
#define TURN_MS 200	 /* a busy worker keeps its process for at least this long */

extern PGDLLEXPORT void pushidx_job_main(Datum arg);

/* How the worker of one kind of job runs. */
typedef struct JobKind
{
	Tenure tenure;
	Outcome (*round)(void);
	const char *lock_timeout; /* one table's lock must not hold up the work on others */
} JobKind;

static Outcome
recovery_round(void)
{
	return recover_round(slot_resumable_from(MyDatabaseId));
}

static const JobKind job_kinds[] = {
	[JOB_RECOVER] = {TENURE_BRIEF, recovery_round, "50ms"},
	[JOB_LOAD] = {TENURE_LOAD, loader_round, "0"},
	[JOB_WRITE] = {TENURE_BRIEF, channel_writer_round, "0"},
	[JOB_VACUUM] = {TENURE_LONG, vacuumer_round, "0"},
	[JOB_REFRESH] = {TENURE_BRIEF, refresher_common_round, REFRESH_LOCK_TIMEOUT},
	[JOB_PACE] = {TENURE_LOAD, refresher_paced_round, REFRESH_LOCK_TIMEOUT},
	[JOB_RULES] = {TENURE_LONG, rule_worker_round, "1s"},
};

/* In the decoder: the last worker that it has started for each job. */
static Spawn spawns[NUM_JOBS];

/* In a worker. */
static Job my_job;
static WorkerSlot *my_slot;
static Outcome outcome; /* of its last round */

/* Exit callback of the decoder. */
static void
terminate_workers(int code, Datum arg)
{
	for (Job job = 0; job < NUM_JOBS; job++)
		if (spawns[job].handle != NULL)
			TerminateBackgroundWorker(spawns[job].handle);
}

/* Try to start a job's worker, unless the pause after a failure is still running. */
static void
start_worker(Job job)
{
	static bool registered;
	WorkerStatus status = job_status(job);
	char type[BGW_MAXLEN];

	/* A worker that an earlier decoder started may still be exiting. */
	if (status.pid != 0 || spawn_delay(&spawns[job], status.failures) > 0)
		return;
	if (!registered)
		before_shmem_exit(terminate_workers, 0);
	registered = true;

	snprintf(type, sizeof(type), "pushidx %s", job_name(job));
	if (!spawn_worker(&spawns[job], job_kinds[job_kind(job)].tenure, type, "pushidx_job_main",
					  MyDatabaseId, job) &&
		spawn_is_starved(&spawns[job]))
		job_set_error(job, STALL_NO_WORKER, NO_WORKER_FREE);
}

/*
 * Start a worker for each job that is due and has none.  Returns true if one could not be started
 * yet, so that the decoder should call again soon.
 */
bool
jobs_start_due(void)
{
	bool waiting = false;

	AssertDecoder();
	for (Job job = 0; job < NUM_JOBS; job++)
	{
		if (!job_is_due(job) || database->jobs[job].latch != NULL || spawn_is_running(&spawns[job]))
			continue;
		start_worker(job);
		waiting |= spawns[job].handle == NULL;
	}
	return waiting;
}

/* True if any job has a pending request. */
bool
jobs_any_due(void)
{
	for (Job job = 0; job < NUM_JOBS; job++)
		if (job_is_due(job))
			return true;
	return false;
}

static void
record_error(const ErrorData *error)
{
	job_set_error(my_job, stall_cause_of(error), error->message);
}

/* Exit callback: free the job's WorkerSlot, and have another worker started if work is left. */
static void
release_slot(int code, Datum arg)
{
	my_slot->latch = NULL;
	SpinLockAcquire(&database->mutex);
	my_slot->status.pid = 0;
	my_slot->status.state = WORKER_ABSENT;
	SpinLockRelease(&database->mutex);
	if (outcome != OUTCOME_DONE || job_is_due(my_job))
		(void) job_request(my_job);
}

/*
 * Exit callback.  Aborting a transaction releases channels in the shared heap, so abort now: the
 * server's own abort at exit comes after the heap has been unmapped.
 */
static void
abort_at_exit(int code, Datum arg)
{
	AbortOutOfAnyTransaction();
}

/*
 * Become the worker of my_job in this database, and connect.  Returns false if the job has a worker
 * already, or the database's entry is gone.
 */
static bool
claim_slot(Oid oid)
{
	WorkerStatus *status;
	bool vacant;

	if ((database = database_find(oid)) == NULL)
		return false;
	my_slot = &database->jobs[my_job];
	status = &my_slot->status;
	SpinLockAcquire(&database->mutex);
	if ((vacant = status->pid == 0))
	{
		status->pid = MyProcPid;
		status->state = WORKER_RUNNING;
		status->stall.tried_at = MyStartTimestamp;
		if (status->stall.cause == STALL_NO_WORKER)
		{
			stall_end(&status->stall);
			status->last_error.message[0] = '\0';
		}
	}
	SpinLockRelease(&database->mutex);
	if (!vacant)
		return false;

	on_shmem_exit(release_slot, 0);
	spawn_watch_errors(record_error);
	spawn_connect(oid, 0);
	before_shmem_exit(abort_at_exit, 0);
	spawn_override("lock_timeout", job_kinds[job_kind(my_job)].lock_timeout);

	/* Our writes follow from commits that were already visible, so wait for no standby. */
	spawn_override("synchronous_commit", "local");
	registry_attach();
	pulse_start(&my_slot->pulse, sandbox_has_overrun);
	my_slot->latch = MyLatch;
	return true;
}

/*
 * True if the worker should exit.  "busy_at" is the end of its last round, or zero before the
 * first.  The recovery worker is rarely needed twice, so it does not linger.
 */
static bool
should_exit(TimestampTz busy_at)
{
	TimestampTz now = GetCurrentTimestamp();

	if (!job_is_due(my_job) && outcome == OUTCOME_DONE)
		return my_job == JOB_RECOVER || TimestampDifferenceExceeds(busy_at, now, IDLE_MS) ||
			   pool_is_wanted();
	return busy_at != 0 && TimestampDifferenceExceeds(MyStartTimestamp, now, TURN_MS) &&
		   pool_is_wanted();
}

/* Sleep until there is a request, a retry is due, or the process is wanted for other work. */
static void
sleep_until_needed(void)
{
	pgstat_report_stat(false);
	if (outcome == OUTCOME_DONE)
		ConditionVariablePrepareToSleep(pool_cv());
	if (outcome != OUTCOME_DONE || !pool_is_wanted())
		(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH,
						 outcome == OUTCOME_DONE ? IDLE_MS : RETRY_MS,
						 compat_wait_event("PushidxWorkerMain"));
	ConditionVariableCancelSleep();
}

/* Main function of a job's worker.  The argument is the database's OID, and the task is the Job. */
void
pushidx_job_main(Datum arg)
{
	TimestampTz busy_at = 0;

	spawn_unblock_signals(die);
	spawn_join_pool();
	my_job = spawn_task();
	if (!claim_slot(DatumGetObjectId(arg)))
		return;
	for (;;)
	{
		spawn_begin_round();
		if (should_exit(busy_at))
			return;
		if (job_is_due(my_job) || outcome != OUTCOME_DONE)
		{
			uint64 request = request_latest(&my_slot->request);

			if ((outcome = job_kinds[job_kind(my_job)].round()) == OUTCOME_NEEDS_NEW_PROCESS)
				return;
			if (outcome_completes(outcome))
				job_complete(my_job, request);
			busy_at = GetCurrentTimestamp();
		}

		/*
		 * A wait during the round may have reset the latch, so check for a request before sleeping.
		 */
		if (outcome == OUTCOME_INCOMPLETE || (!job_is_due(my_job) && my_job != JOB_RECOVER))
			sleep_until_needed();
	}
}
