/*
 * jobs.c
 *	  The workers that do a decoder's jobs: starting them, and their main loop.
 *
 * An error ends a worker.  Its demand is then unmet, so the decoder starts another, after a
 * pause that grows with each failure in a row.  They all stop when the decoder does.
 *
 * While the pool is wanted, a worker leaves after its round if it has no more to do or has had its
 * turn.  What it leaves undone is a demand, for which the decoder starts another.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "postmaster/interrupt.h"
#include "storage/ipc.h"
#include "tcop/tcopprot.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "base/compat.h"
#include "live/durable/recover_channels.h"
#include "live/resolve/renew.h"
#include "live/sandbox/sandbox.h"
#include "live/subscription/registry.h"
#include "shmem/spawn.h"
#include "worker/channel_writer.h"
#include "worker/jobs.h"
#include "worker/rule_worker.h"
#include "worker/slot.h"

#define IDLE_MS 5000
#define RETRY_MS 100
#define TURN_MS 200

typedef struct Role
{
	Tenure tenure;
	Outcome (*round)(void);
	const char *lock_timeout; /* one table's lock must not hold up the work on others */
} Role;

static Outcome
restorer_round(void)
{
	return recover_round(slot_resumable_from(MyDatabaseId));
}

static const Role roles[] = {
	[JOB_RECOVER] = {TENURE_BRIEF, restorer_round, "50ms"},
	[JOB_LOAD] = {TENURE_LOAD, loader_round, "0"},
	[JOB_WRITE] = {TENURE_BRIEF, channel_writer_round, "0"},
	[JOB_VACUUM] = {TENURE_LONG, vacuumer_round, "0"},
	[JOB_RENEW] = {TENURE_BRIEF, renew_round, "50ms"},
	[JOB_RULES] = {TENURE_LONG, rule_worker_round, "1s"},
};

static const Role *
role_of(Job job)
{
	return &roles[Min(job, JOB_RULES)];
}

/* The decoder's. */
static Spawn spawns[NUM_JOBS];

/* A worker's. */
static Job my_job;
static Outcome outcome; /* of its last round */

static void
dismiss(int code, Datum arg)
{
	for (Job job = 0; job < NUM_JOBS; job++)
		if (spawns[job].handle != NULL)
			TerminateBackgroundWorker(spawns[job].handle);
}

static void
start(Job job)
{
	static bool will_dismiss;
	WorkerStatus status = job_status(job);
	char type[BGW_MAXLEN];

	/* That of an earlier decoder may be on its way out. */
	if (status.pid != 0 || spawn_delay(&spawns[job], status.failures) > 0)
		return;
	if (!will_dismiss)
		before_shmem_exit(dismiss, 0);
	will_dismiss = true;

	snprintf(type, sizeof(type), "pushidx %s", job_name(job));
	if (!spawn_worker(&spawns[job], role_of(job)->tenure, type, "pushidx_job_main", MyDatabaseId,
					  job) &&
		spawn_is_starved(&spawns[job]))
		job_set_error(job, STALL_NO_WORKER, NO_WORKER_FREE);
}

bool
jobs_tend(void)
{
	bool waiting = false;

	for (Job job = 0; job < NUM_JOBS; job++)
	{
		if (!job_is_due(job) || database->jobs[job].latch != NULL || spawn_is_running(&spawns[job]))
			continue;
		start(job);
		waiting |= spawns[job].handle == NULL;
	}
	return waiting;
}

bool
jobs_is_needed(void)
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

static void
sign_off(int code, Datum arg)
{
	database->jobs[my_job].latch = NULL;
	SpinLockAcquire(&database->mutex);
	database->jobs[my_job].status.pid = 0;
	database->jobs[my_job].status.state = WORKER_ABSENT;
	SpinLockRelease(&database->mutex);
	if (outcome != OUTCOME_DONE || job_is_due(my_job))
		(void) job_request(my_job);
}

/* The heap is unmapped before the server would abort, and an abort gives channels back. */
static void
abort_at_exit(int code, Datum arg)
{
	AbortOutOfAnyTransaction();
}

static bool
sign_on(Oid oid)
{
	WorkerStatus *status;
	bool vacant;

	if ((database = database_find(oid)) == NULL)
		return false;
	status = &database->jobs[my_job].status;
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

	on_shmem_exit(sign_off, 0);
	spawn_watch_errors(record_error);
	spawn_connect(oid, 0);
	before_shmem_exit(abort_at_exit, 0);
	spawn_override("lock_timeout", role_of(my_job)->lock_timeout);

	/* What it writes follows from commits that have passed the gate. */
	spawn_override("synchronous_commit", "local");
	registry_attach();
	pulse_start(&database->jobs[my_job].pulse, sandbox_has_overrun);
	database->jobs[my_job].latch = MyLatch;
	return true;
}

/* Is it time to leave?  "busy_at" is the end of the last round, or zero before the first. */
static bool
should_leave(TimestampTz busy_at)
{
	TimestampTz now = GetCurrentTimestamp();

	if (!job_is_due(my_job) && outcome == OUTCOME_DONE)
		return my_job == JOB_RECOVER || TimestampDifferenceExceeds(busy_at, now, IDLE_MS) ||
			   pool_is_wanted();
	return busy_at != 0 && TimestampDifferenceExceeds(MyStartTimestamp, now, TURN_MS) &&
		   pool_is_wanted();
}

/* Sleep until there is a demand, a retry is due, or the process is wanted. */
static void
rest(void)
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

void
pushidx_job_main(Datum arg)
{
	MemoryContext context;
	TimestampTz busy_at = 0;

	pqsignal(SIGHUP, SignalHandlerForConfigReload);
	pqsignal(SIGTERM, die);
	BackgroundWorkerUnblockSignals();
	spawn_join_pool();
	my_job = spawn_task();
	if (!sign_on(DatumGetObjectId(arg)))
		return;
	context = AllocSetContextCreate(TopMemoryContext, "pushidx round", ALLOCSET_DEFAULT_SIZES);

	for (;;)
	{
		ResetLatch(MyLatch);
		CHECK_FOR_INTERRUPTS();
		if (ConfigReloadPending)
		{
			ConfigReloadPending = false;
			ProcessConfigFile(PGC_SIGHUP);
		}

		if (should_leave(busy_at))
			return;
		if (job_is_due(my_job) || outcome != OUTCOME_DONE)
		{
			uint64 request = request_latest(&database->jobs[my_job].request);

			MemoryContextSwitchTo(context);
			MemoryContextReset(context);
			if ((outcome = role_of(my_job)->round()) == OUTCOME_NEEDS_NEW_PROCESS)
				return;
			if (outcome_completes(outcome))
				job_complete(my_job, request);
			busy_at = GetCurrentTimestamp();
		}

		/* A wait during the round may have used up a wake-up. */
		if (outcome == OUTCOME_UNMET || (!job_is_due(my_job) && my_job != JOB_RECOVER))
			rest();
	}
}
