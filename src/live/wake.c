/*
 * wake.c
 *	  The decoder's taking over of subscriptions that are older than it is.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "channel/spill.h"
#include "live/notice.h"
#include "live/outbox.h"
#include "live/overflow.h"
#include "live/renewal.h"
#include "live/step.h"
#include "live/wake.h"

static const char interrupted[] = "routing was interrupted, and changes may have been missed";

static bool resumed;

/* The earliest place that a dormant channel waits for, as of so many arrivals. */
static XLogRecPtr next_wake;
static uint64 arrivals_seen;

static List *
list_channels(void)
{
	List *channels = NIL;

	LWLockAcquire(&database->lock, LW_SHARED);
	shared_list_foreach(pointer, channel_list(database))
		channels = lappend(channels, shmem_address(pointer));
	LWLockRelease(&database->lock);
	return channels;
}

/* Deal with what a decoder that was stopped had staged. */
static void
recover_channel(Channel *channel, bool seamless)
{
	List *staged = queue_take_staged(&channel->queue);
	ListCell *cell;

	channel->touched = false;
	outbox_touch(channel);
	if (seamless)
	{
		spill_discard(staged);
		return;
	}

	/* Nothing could send the others again. */
	foreach(cell, spill_strike(staged, &(Strike){.rows_only = true}))
		if (((Event *) lfirst(cell))->op >= EVENT_END)
			queue_stage(&channel->queue, lfirst(cell));

	/* Else we would only fail again, as the last decoder did. */
	if (database_status(database).starved && !channel_is_durable(channel))
		overflow_discard(channel);
}

static void
recover_subscription(Subscription *sub)
{
	SubscriptionState was = sub->state;
	bool owed = sub->reset_owed;

	/* The old decoder's notice was lost with it, and is sent anew. */
	if (was == SUBSCRIPTION_ENDING || was == SUBSCRIPTION_SKIPPING)
		sub->state = SUBSCRIPTION_LIVE;
	(void) step_take_over(sub);
	if (was == SUBSCRIPTION_ENDING && (sub->remover == REMOVED || sub->id < 0))
		notice_retire(sub);
	else if (was == SUBSCRIPTION_ENDING)
		notice_end(sub, CAUSE_RESTART, "it ended just as the decoder stopped");
	else if (sub->state == SUBSCRIPTION_LIVE || owed)
		notice_reset(sub, CAUSE_RESTART, interrupted);

	/* So may changes to what its subqueries read. */
	if (sub->state == SUBSCRIPTION_STALE || renewal_sentinels(sub) != NIL)
		notice_stale(sub, CAUSE_NONE, NULL);
}

void
wake_survivors(bool seamless)
{
	ListCell *channel;
	ListCell *cell;

	resumed = seamless;
	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	registry_forget_routing();
	LWLockRelease(&database->lock);

	foreach(channel, list_channels())
	{
		recover_channel(lfirst(channel), seamless);
		foreach(cell, registry_channel_subscriptions(lfirst(channel)))
		{
			if (seamless)
				(void) step_take_over(lfirst(cell));
			else
				recover_subscription(lfirst(cell));
		}
	}
}

void
wake_subscription(Subscription *sub, bool seamless)
{
	seamless &= !sub->reset_owed;
	sub->reset_owed = false;
	sub->state = SUBSCRIPTION_LIVE;
	if (!step_take_over(sub) || seamless)
		return;
	if (renewal_sentinels(sub) != NIL)
		notice_stale(sub, CAUSE_RESTART, interrupted);
	else
		notice_reset(sub, CAUSE_RESTART, interrupted);
}

bool
wake_is_due(XLogRecPtr position)
{
	return position >= next_wake || pg_atomic_read_u64(&database->arrivals) != arrivals_seen;
}

static void
wake_channel(Channel *channel, bool seamless, XLogRecPtr position)
{
	List *subs = NIL;
	ListCell *cell;

	LWLockAcquire(&database->lock, LW_SHARED);
	shared_list_foreach(pointer, &channel->settled)
		if (((Subscription *) shmem_address(pointer))->state == SUBSCRIPTION_DORMANT)
			subs = lappend(subs, shmem_address(pointer));
	LWLockRelease(&database->lock);

	database->torn = true;
	foreach(cell, subs)
		wake_subscription(lfirst(cell), seamless);

	/* Even with no subscriptions, its tail must come to be of this server. */
	if (!seamless)
		outbox_stage_record(channel, EVENT_STEPS, 0, (Moment){position});

	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	channel->durable.dormant = false;
	LWLockRelease(&database->lock);
}

void
wake_channels(XLogRecPtr position)
{
	ListCell *cell;

	arrivals_seen = pg_atomic_read_u64(&database->arrivals);
	next_wake = PG_UINT64_MAX;
	foreach(cell, list_channels())
	{
		Channel *channel = lfirst(cell);
		XLogRecPtr resume_at = resumed ? channel->durable.resume_at : InvalidXLogRecPtr;

		if (!channel->durable.dormant || (channel->maker == RESTORER && !channel->closed))
			continue;
		if (resume_at <= position || channel->closed)
			wake_channel(channel, !XLogRecPtrIsInvalid(resume_at), position);
		else
			next_wake = Min(next_wake, resume_at);
	}
}
