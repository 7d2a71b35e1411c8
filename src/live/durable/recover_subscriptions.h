/*
 * recover_subscriptions.h
 *	  Bringing a channel's stored subscriptions back to shared memory.
 *
 * The recovery worker sets up a ChannelRecovery and calls recover_subscriptions_begin().  It then
 * calls recover_subscriptions_next() once in each transaction, until that returns false.
 */
#ifndef PUSHIDX_DURABLE_RECOVER_SUBSCRIPTIONS_H
#define PUSHIDX_DURABLE_RECOVER_SUBSCRIPTIONS_H

#include "utils/hsearch.h"

#include "live/channel/channel.h"
#include "shmem/job.h"

/* The progress of one pass over a channel's stored subscriptions, which goes in order of id. */
typedef struct ChannelRecovery
{
	Channel *channel;
	Outcome outcome; /* not OUTCOME_DONE if a subscription was left for later */
	int64 last_id;	 /* of the last subscription that has been read */
	HTAB *dormant;	 /* Dormants by subscription id, or NULL if none; see dormant.h */

	/*
	 * When admitting, the channel is in use, and the pass takes only the subscriptions in
	 * "dormant".  Otherwise the channel is hidden, and the pass takes only the others.
	 */
	bool admitting;
	int64 as_of;	/* Database.catalog_changed_at, before the catalog was read */
	bool any_ended; /* has an "end" been stored? */

	/* Unless admitting, the commands in durable_steps, which the channel's tail has yet to pass. */
	HTAB *commands;		/* by subscription */
	List *transactions; /* the first command of each transaction */
	List *marks;		/* the commands that are marks */

	HTAB *holders; /* unless admitting, for recover_query() */
} ChannelRecovery;

extern void recover_subscriptions_begin(ChannelRecovery *recovery);
extern bool recover_subscriptions_next(ChannelRecovery *recovery);

#endif /* PUSHIDX_DURABLE_RECOVER_SUBSCRIPTIONS_H */
