/*
 * await.c
 *	  Waiting for the workers to finish what the decoder has handed them.
 */
#include "postgres.h"

#include "utils/timestamp.h"

#include "base/wait.h"
#include "live/channel/await.h"

#define STORE_INTERVAL_MS 10

static bool
has_work(Job job)
{
	bool found = job_is_due(job);

	LWLockAcquire(&database->lock, LW_SHARED);
	if (job == JOB_RENEW)
		found |= channel_work_list(WORK_STALE)->count > 0;
	else if (job == JOB_LOAD)
		shared_list_foreach(pointer, channel_work_list(WORK_DUE))
			found |= channel_awaits_loader(shmem_address(pointer));
	else
		found |= channel_count_durable() > 0;
	LWLockRelease(&database->lock);
	return found;
}

bool
await_job(Job job, TimestampTz deadline)
{
	return !has_work(job) || job_await(job, job_request(job), deadline);
}

static bool
is_stored(XLogRecPtr lsn)
{
	bool stored = true;

	LWLockAcquire(&database->lock, LW_SHARED);
	shared_list_foreach(pointer, channel_work_list(WORK_WRITE))
	{
		const Channel *channel = shmem_address(pointer);

		if (channel_is_durable(channel) && !channel->closed && !channel->durable.dormant)
			stored &= channel->durable.stored_lsn >= lsn;
	}
	LWLockRelease(&database->lock);
	return stored;
}

/* One round may not do: it stores only so much, and passes over a channel that the loader has. */
static bool
settle_stores(TimestampTz deadline)
{
	XLogRecPtr published = pg_atomic_read_u64(&database->published_lsn);

	while (await_job(JOB_WRITE, deadline))
	{
		if (is_stored(published))
			return true;
		ConditionVariablePrepareToSleep(&database->progress);
		(void) wait_on(&database->progress, deadline, STORE_INTERVAL_MS, WAIT_SYNC);
		ConditionVariableCancelSleep();
		if (GetCurrentTimestamp() >= deadline)
			break;
	}
	return false;
}

/* Each makes work for the next. */
bool
await_jobs(TimestampTz deadline, Job *late)
{
	if (!await_job(*late = JOB_RENEW, deadline) || !await_job(*late = JOB_LOAD, deadline))
		return false;
	*late = JOB_WRITE;
	return settle_stores(deadline);
}
