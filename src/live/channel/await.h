/*
 * await.h
 *	  Waiting for the workers to finish what the decoder has handed them.
 */
#ifndef PUSHIDX_CHANNEL_AWAIT_H
#define PUSHIDX_CHANNEL_AWAIT_H

#include "live/channel/channel.h"
#include "shmem/job.h"

/* With Database.lock held: is it for the loader to load this channel's rows now? */
static inline bool
channel_awaits_loader(const Channel *channel)
{
	return channel_is_durable(channel) && channel->due.count > 0 && !channel->closed &&
		   !channel->durable.awaits_reader;
}

/* Have a round of it done, if it has any work.  False if that timed out. */
extern bool await_job(Job job, TimestampTz deadline);

/* On false, "late" is the job that was not done in time. */
extern bool await_jobs(TimestampTz deadline, Job *late);

#endif /* PUSHIDX_CHANNEL_AWAIT_H */
