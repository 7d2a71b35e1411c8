/*
 * job.c
 *	  Asking a database's other workers for a round of their work.
 */
#include "postgres.h"

#include "utils/timestamp.h"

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
job_request(Job job)
{
	uint64 request = request_raise(&database->jobs[job].request);
	Latch *latch = database->jobs[job].latch;

	if (latch == NULL)
	{
		database_request_decoder();
		latch = database->latch;
	}
	if (latch != NULL)
		SetLatch(latch);
	return request;
}

bool
job_is_due(Job job)
{
	return request_is_pending(&database->jobs[job].request);
}

/* After drop_slot() there is no decoder to start a worker. */
static TimestampTz
job_patience(TimestampTz deadline, void *arg)
{
	return database_status(database).suspended ? DT_NOBEGIN : deadline;
}

bool
job_await(Job job, uint64 request, TimestampTz deadline)
{
	return request_wait(&database->jobs[job].request, request, &database->progress, deadline,
						job_patience, NULL);
}

void
job_complete(Job job, uint64 request)
{
	WorkerSlot *slot = &database->jobs[job];

	SpinLockAcquire(&database->mutex);
	slot->status.failures = 0;
	stall_end(&slot->status.stall);
	request_complete(&slot->request, request);
	SpinLockRelease(&database->mutex);
	ConditionVariableBroadcast(&database->progress);
}

/* Record why the job is not done. */
void
job_set_error(Job job, StallCause cause, const char *message)
{
	LastError error = last_error_make(message);
	TimestampTz now = GetCurrentTimestamp();

	SpinLockAcquire(&database->mutex);
	worker_note_error(&database->jobs[job].status, cause, &error, now);
	SpinLockRelease(&database->mutex);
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

WorkerStatus
job_status(Job job)
{
	WorkerStatus status;

	SpinLockAcquire(&database->mutex);
	status = database->jobs[job].status;
	SpinLockRelease(&database->mutex);
	return status;
}
