/*
 * recover_subscriptions.h
 *	  Bringing a channel's stored subscriptions back to shared memory.
 */
#ifndef PUSHIDX_DURABLE_RECOVER_SUBSCRIPTIONS_H
#define PUSHIDX_DURABLE_RECOVER_SUBSCRIPTIONS_H

#include "utils/hsearch.h"

#include "live/channel/channel.h"
#include "shmem/job.h"

typedef struct ChannelRecovery
{
	Channel *channel;
	Outcome outcome; /* other than done, if some had to be left */
	int64 last_id;
	HTAB *dormant; /* see live/durable/dormant.h; NULL if it has none */

	/* Then the channel is in use, and it is the dormant ones that are brought back. */
	bool admitting;
	int64 as_of; /* Database.catalog_changed_at, before the catalog was read */
	bool any_ended;

	HTAB *commands;		/* those that the channel's tail has not passed, by subscription */
	List *transactions; /* the first of those steps in each */
} ChannelRecovery;

/* Each needs a transaction.  The second returns whether there are more. */
extern void recover_subscriptions_begin(ChannelRecovery *recovery);
extern bool recover_subscriptions_next(ChannelRecovery *recovery);

#endif /* PUSHIDX_DURABLE_RECOVER_SUBSCRIPTIONS_H */
