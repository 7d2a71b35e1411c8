/*
 * overflow.c
 *	  Giving up events for want of room, and resetting the subscriptions that lose them.
 *
 * A subscription loses whatever names it and has not been consumed: a row, a reset, a ready, or a
 * load, be that open or half read.  An event that a reader has seen but not consumed counts too,
 * since the reader may ask for it again.
 */
#include "postgres.h"

#include "live/decoder/control_event.h"
#include "live/decoder/overflow.h"
#include "live/decoder/staging.h"
#include "live/store/unread.h"

static const char *
describe(const Channel *channel)
{
	if (channel_is_durable(channel))
		return "the channel's unread events outgrew pushidx.durable_backlog, or found no room in "
			   "memory nor under pushidx.max_spool";
	return "the channel's unread events outgrew pushidx.channel_buffer, or had to make room under "
		   "pushidx.max_memory or pushidx.max_spool";
}

/* Returns whether any of them is still there to be told. */
static bool
reset_subscriptions(Channel *channel, const int64 *ids, int nids)
{
	bool any = false;

	for (int i = 0; i < nids; i++)
	{
		Subscription *sub = registry_find_locking(ids[i]);

		/* Events that a restore has brought can have the id of another channel's subscription. */
		if (sub == NULL || sub->channel != channel->self || sub->state == SUBSCRIPTION_PENDING ||
			sub->state == SUBSCRIPTION_ENDING)
			continue;
		control_reset(sub, CAUSE_OVERFLOW, describe(channel));
		any = true;
	}
	return any;
}

void
overflow_refuse(Channel *channel, const Event *event)
{
	(void) reset_subscriptions(channel, event->ids, event->nids);
}

/* The reader may hold half a transaction, and needs some event to bring it to a boundary. */
static void
send_boundary(Channel *channel)
{
	ListCell *cell;

	foreach(cell, registry_append_active(NIL, &channel->settled))
	{
		if (((Subscription *) lfirst(cell))->state == SUBSCRIPTION_LIVE)
		{
			control_ready(lfirst(cell));
			return;
		}
	}
}

/* Reset the subscriptions that have anything in the queue, or in a durable channel's tables. */
static void
reset_losers(Channel *channel)
{
	StringInfoData ids;
	ListCell *cell;
	int nids;

	staging_touch(channel);
	database_begin_change();
	channel->overflowed = true;

	/* Events move from the queue to the tables, so in this order none is missed. */
	initStringInfo(&ids);
	queue_list_ids(&channel->queue, &ids);
	if (channel_is_durable(channel) && !unread_list_ids(channel, &ids))
		foreach(cell, registry_channel_subscriptions(channel))
			event_add_ids(&ids, &((Subscription *) lfirst(cell))->id, 1);

	nids = event_sort_ids(&ids);
	if (!reset_subscriptions(channel, (int64 *) ids.data, nids) && nids > 0 &&
		!channel_is_durable(channel))
		send_boundary(channel);
	pfree(ids.data);
}

void
overflow_discard(Channel *channel)
{
	Assert(!channel_is_durable(channel));
	reset_losers(channel);
	queue_discard(&channel->queue);
}

void
overflow_discard_stored(Channel *channel, CommitPosition commit_pos)
{
	reset_losers(channel);
	staging_add_record(channel, EVENT_DISCARD, 0, commit_pos);

	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	channel->durable.awaits_reader = true;
	channel->durable.was_discarded = true;
	channel->durable.fresh_bytes = 0;
	LWLockRelease(&database->lock);
}
