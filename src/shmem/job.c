/*
 * job.c
 *	  Asking a database's other workers for a round of their work.
 */
#include "postgres.h"

#include "utils/timestamp.h"

#include "shmem/job.h"

/* The job's name, as users see it in the workers view and in messages. */
const char *
job_name(Job job)
{
	static const char *const names[] = {
		[JOB_RECOVER] = "restorer",	 [JOB_LOAD] = "loader",		  [JOB_WRITE] = "applier",
		[JOB_VACUUM] = "vacuumer",	 [JOB_REFRESH] = "refresher", [JOB_PACE] = "pacer",
		[JOB_RULES] = "rule worker",
	};

	return names[job_kind(job)];
}

/*
 * Request a round of a job, and return the request's number.  This wakes the job's worker, or else
 * the decoder, which starts a worker.  If there is no decoder either, the launcher starts one.
 */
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

/* True if a request for the job is pending. */
bool
job_is_due(Job job)
{
	return request_is_pending(&database->jobs[job].request);
}

/* The RequestPatience of job_await().  After drop_slot() there is no decoder to start a worker. */
static TimestampTz
job_patience(TimestampTz deadline, void *arg)
{
	return database_status(database).suspended ? DT_NOBEGIN : deadline;
}

/* Wait for a request to be completed.  Returns false at the deadline, or if no worker can come. */
bool
job_await(Job job, uint64 request, TimestampTz deadline)
{
	return request_wait(&database->jobs[job].request, request, &database->progress, deadline,
						job_patience, NULL);
}

/* Complete the requests up to this number, end the job's stall, and wake those who wait. */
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

/* Record why the job is not done: its worker has failed, or the decoder could not start one. */
void
job_set_error(Job job, StallCause cause, const char *message)
{
	LastError error = last_error_make(message);
	TimestampTz now = GetCurrentTimestamp();

	SpinLockAcquire(&database->mutex);
	worker_note_error(&database->jobs[job].status, cause, &error, now);
	SpinLockRelease(&database->mutex);
}

/* Show a message as the job's last error, without counting a failure.  "" clears it. */
void
job_set_note(Job job, const char *message)
{
	LastError error = last_error_make(message);

	SpinLockAcquire(&database->mutex);
	database->jobs[job].status.last_error = error;
	SpinLockRelease(&database->mutex);
}

/* A consistent copy of the status of the job's worker. */
WorkerStatus
job_status(Job job)
{
	WorkerStatus status;

	SpinLockAcquire(&database->mutex);
	status = database->jobs[job].status;
	SpinLockRelease(&database->mutex);
	return status;
}
