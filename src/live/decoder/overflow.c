/*
 * overflow.c
 *	  Giving up events for want of room, and resetting the subscriptions that lose them.
 *
 * In a discard, a subscription loses every unconsumed record that has its id: a row, a "reset", a
 * "ready", or a load, whether the load is still open or has been read in part.  An event that a
 * reader has seen but not consumed counts too, since the reader may ask for it again.
 */
#include "postgres.h"

#include "base/compat.h"
#include "live/decoder/control_event.h"
#include "live/decoder/overflow.h"
#include "live/decoder/staging.h"
#include "live/store/unread.h"

/* The detail of an overflow's reset, which names the settings that can have caused it. */
static const char *
overflow_detail(const Channel *channel)
{
	if (channel_is_durable(channel))
		return "the channel's unread events outgrew pushidx.durable_backlog, or found no room in "
			   "memory nor under pushidx.max_spool";
	return "the channel's unread events outgrew pushidx.channel_buffer, or had to make room under "
		   "pushidx.max_memory or pushidx.max_spool";
}

/* Reset the channel's subscriptions that have these ids.  Returns false if none of them is left. */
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
		control_reset(sub, CAUSE_OVERFLOW, overflow_detail(channel));
		any = true;
	}
	return any;
}

/* Reset the subscriptions of an event that is not going to be staged. */
void
overflow_refuse(Channel *channel, const Event *event)
{
	(void) reset_subscriptions(channel, event->ids, event->nids);
}

/*
 * Send "ready" to some live subscription, when a discard has reset no subscription.  The reader may
 * have read only half of a transaction, and needs an event that is marked last_in_xact.  A query
 * may not be ready though it is live, so its channel gets a boundary of its own instead.
 */
static void
send_boundary(Channel *channel)
{
	foreach_ptr(Subscription, sub, registry_append_active(NIL, &channel->settled))
	{
		if (subscription_is_query(sub))
			channel->refresh.boundary_owed = true;
		else if (sub->state == SUBSCRIPTION_LIVE)
		{
			control_ready(sub);
			return;
		}
	}
}

/*
 * Reset the subscriptions that have anything in the queue, or in a durable channel's tables.  The
 * reader may have read only half of a transaction, and then must get a reset next, so the channel
 * takes no more rows until it is published.  A mark may be awaited for any subscription, so the
 * loss of one resets them all.
 */
static void
reset_unread(Channel *channel)
{
	StringInfoData ids;
	bool is_known;
	int nids;

	staging_touch(channel);
	database_begin_change();
	channel->overflowed = true;

	/* Events move from the queue to the tables, so looking at the queue first misses no event. */
	initStringInfo(&ids);
	queue_list_ids(&channel->queue, &ids);
	is_known = !channel_is_durable(channel) || unread_list_ids(channel, &ids);
	if (!is_known || (event_sort_ids(&ids) > 0 && *(int64 *) ids.data == MARK_AWAITER))
		foreach_ptr(Subscription, sub, registry_channel_subscriptions(channel))
			event_add_ids(&ids, &sub->id, 1);

	nids = event_sort_ids(&ids);
	if (!reset_subscriptions(channel, (int64 *) ids.data, nids) && nids > 0 &&
		!channel_is_durable(channel))
		send_boundary(channel);
	pfree(ids.data);
}

/* Discard the unread events of a channel that is not durable. */
void
overflow_discard(Channel *channel)
{
	Assert(!channel_is_durable(channel));
	reset_unread(channel);
	queue_discard(&channel->queue);
}

/* Have the channel writer discard the unread events of a durable channel. */
void
overflow_discard_stored(Channel *channel, CommitPosition commit_pos)
{
	reset_unread(channel);
	staging_add_record(channel, EVENT_DISCARD, 0, commit_pos);

	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	channel->durable.awaits_reader = true;
	channel->durable.was_discarded = true;
	channel->durable.fresh_bytes = 0;
	LWLockRelease(&database->lock);
}
