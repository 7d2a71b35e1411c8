/*
 * job.c
 *	  Asking a database's other workers for a round of their work.
 */
#include "postgres.h"

#include "utils/timestamp.h"

#include "base/wait.h"
#include "shmem/job.h"

const char *
job_name(Job job)
{
	static const char *const names[] = {
		[JOB_RECOVER] = "restorer", [JOB_RENEW] = "renewer",   [JOB_LOAD] = "loader",
		[JOB_WRITE] = "applier",	[JOB_VACUUM] = "vacuumer", [JOB_RULES] = "rule worker",
	};

	return names[Min(job, JOB_RULES)];
}

uint64
job_demand(Job job)
{
	JobPost *post = &database->jobs[job];
	uint64 demand = pg_atomic_add_fetch_u64(&post->demand, 1);
	Latch *latch = post->latch;

	if (latch == NULL)
	{
		database_demand_decoder();
		latch = database->latch;
	}
	if (latch != NULL)
		SetLatch(latch);
	return demand;
}

bool
job_is_due(Job job)
{
	JobPost *post = &database->jobs[job];

	return pg_atomic_read_u64(&post->met) != pg_atomic_read_u64(&post->demand);
}

bool
job_await(Job job, uint64 demand, TimestampTz deadline)
{
	JobPost *post = &database->jobs[job];

	ConditionVariablePrepareToSleep(&database->progress);
	while (pg_atomic_read_u64(&post->met) < demand && !database_status(database).suspended)
		if (!wait_on(&database->progress, deadline, LONG_MAX, WAIT_SYNC))
			break;
	ConditionVariableCancelSleep();
	return pg_atomic_read_u64(&post->met) >= demand;
}

void
job_meet(Job job, uint64 demand)
{
	JobPost *post = &database->jobs[job];

	SpinLockAcquire(&database->mutex);
	post->status.failures = 0;
	stall_end(&post->status.stall);
	if (demand > pg_atomic_read_u64(&post->met))
		pg_atomic_write_u64(&post->met, demand);
	SpinLockRelease(&database->mutex);
	ConditionVariableBroadcast(&database->progress);
}

/* It shows as the last error, but is no failure. */
void
job_set_note(Job job, const char *message)
{
	LastError error = last_error_make(message);

	SpinLockAcquire(&database->mutex);
	database->jobs[job].status.last_error = error;
	SpinLockRelease(&database->mutex);
}

/* Record why the job is not done.  A lack of workers is no failure, and delays no further try. */
void
job_set_error(Job job, StallCause cause, const char *message)
{
	JobStatus *status = &database->jobs[job].status;
	TimestampTz now = GetCurrentTimestamp();

	job_set_note(job, message);
	SpinLockAcquire(&database->mutex);
	status->failures += cause != STALL_NO_WORKER;
	stall_begin(&status->stall, now);
	status->stall.cause = cause;
	SpinLockRelease(&database->mutex);
}

JobStatus
job_status(Job job)
{
	JobStatus status;

	SpinLockAcquire(&database->mutex);
	status = database->jobs[job].status;
	SpinLockRelease(&database->mutex);
	return status;
}
