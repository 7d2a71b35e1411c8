/*
 * await.h
 *	  Waiting for the background workers to finish the work that the decoder has left on channels.
 */
#ifndef PUSHIDX_CHANNEL_AWAIT_H
#define PUSHIDX_CHANNEL_AWAIT_H

#include "live/channel/channel.h"
#include "shmem/job.h"

/*
 * True if the loader should load rows for this durable channel now.  The caller holds
 * Database.lock, except that the decoder may ask without it to decide whether to call the loader.
 */
static inline bool
channel_awaits_loader(const Channel *channel)
{
	return channel_is_durable(channel) && channel->due.count > 0 && !channel->closed &&
		   !channel->durable.awaits_reader;
}

extern TimestampTz await_paced_until(void);
extern bool await_first_rows(Channel *channel);
extern bool await_jobs(TimestampTz deadline, Job *late);

#endif /* PUSHIDX_CHANNEL_AWAIT_H */
