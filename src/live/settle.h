/*
 * settle.h
 *	  Waiting for the workers to finish what the decoder has handed them.
 */
#ifndef PUSHIDX_SETTLE_H
#define PUSHIDX_SETTLE_H

#include "base/job.h"
#include "channel/channel.h"

/* With Database.lock held: is it for the loader to load this channel's rows now? */
static inline bool
channel_awaits_loader(const Channel *channel)
{
	return channel_is_durable(channel) && channel->due.count > 0 && !channel->closed &&
		   !channel->durable.awaits_reader;
}

/* Have a round of it done, if it has any work.  False if that timed out. */
extern bool settle_job(Job job, TimestampTz deadline);

/* On false, "late" is the job that was not done in time. */
extern bool settle_jobs(TimestampTz deadline, Job *late);

#endif /* PUSHIDX_SETTLE_H */
