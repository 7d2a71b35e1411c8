/*
 * settle.c
 *	  Waiting for the workers to finish what the decoder has handed them.
 */
#include "postgres.h"

#include "live/settle.h"

static bool
has_work(Job job)
{
	bool found = job_is_due(job);

	LWLockAcquire(&database->lock, LW_SHARED);
	shared_list_foreach(pointer, channel_list(database))
	{
		const Channel *channel = shmem_address(pointer);

		if (job == JOB_RENEW)
			found |= channel->stale.count > 0;
		else if (job == JOB_LOAD)
			found |= channel_awaits_loader(channel);
		else
			found |= channel_is_durable(channel) && !channel->closed;
	}
	LWLockRelease(&database->lock);
	return found;
}

bool
settle_job(Job job, TimestampTz deadline)
{
	return !has_work(job) || job_await(job, job_demand(job), deadline);
}

/* Each makes work for the next. */
bool
settle_jobs(TimestampTz deadline, Job *late)
{
	return settle_job(*late = JOB_RENEW, deadline) && settle_job(*late = JOB_LOAD, deadline) &&
		   settle_job(*late = JOB_APPLY, deadline);
}
