/*
 * takeover.c
 *	  Taking over the subscriptions that an earlier decoder has left, or that have been recovered.
 *
 * A channel that the recovery worker had to leave for later, as when one of its tables was locked,
 * has kept the slot from advancing.  When that channel has at last been recovered, it is said to
 * "arrive late".  The decoder then exits, and the next decoder "rewinds": it parks all other
 * channels at the position that they have reached, and starts at the late channel's position.  From
 * there on, all goes as after a restart.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/ipc.h"

#include "base/compat.h"
#include "live/channel/spill.h"
#include "live/decoder/compiled.h"
#include "live/decoder/control_event.h"
#include "live/decoder/expiry.h"
#include "live/decoder/overflow.h"
#include "live/decoder/query_schedule.h"
#include "live/decoder/review.h"
#include "live/decoder/staging.h"
#include "live/decoder/takeover.h"
#include "live/subscription/lifecycle.h"

static const char interrupted[] = "routing was interrupted, and changes may have been missed";

/* True if this decoder has resumed from a known position, rather than made a new slot. */
static bool resumed;

/*
 * The earliest position that a parked channel waits for.  It is valid while Database.arrivals
 * equals arrivals_seen.
 */
static XLogRecPtr next_resume_at;
static uint64 arrivals_seen;

/* Have a worker run a filter, if its predicate may have changed while nothing was watching. */
static void
admit_filter(Subscription *sub)
{
	QueryMember *member = subscription_member(sub);
	LiveQuery *query = subscription_query(sub);

	if (query->behind.is_lost)
		control_reset(sub, CAUSE_RESTART, interrupted);
	query->behind.is_lost = false;
	if (sub->state == SUBSCRIPTION_STALE || !member->holds_rows || member->needs_run ||
		member->settings != compiled_template(sub)->settings)
		control_stale(query);
}

/*
 * Compile a subscription and note its expiry.  Returns false if the subscription has ended or gone
 * stale instead.  A decoder must call this only once for a subscription.
 */
bool
takeover_begin_routing(Subscription *sub)
{
	compiled_acquire(sub);
	expiry_remember(sub);
	if (subscription_member(sub) != NULL)
		query_admit(sub);
	if (subscription_member(sub) != NULL && !subscription_is_query(sub))
		admit_filter(sub);
	return review_admit(sub) && sub->state != SUBSCRIPTION_STALE;
}

/* List all the channels of the database. */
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

/*
 * Drop what the last decoder had staged on a channel and not published.  A seamless decoder will
 * route all of it again.
 */
static void
clean_up_staged(Channel *channel, bool seamless)
{
	List *staged = queue_take_staged(&channel->queue);

	channel->touched = false;
	staging_touch(channel);
	if (seamless)
	{
		spill_discard(staged);
		return;
	}

	/* Requeue "end" and the internal records, since no later decoder would produce them again. */
	foreach_ptr(Event, event, spill_remove(staged, &(Removal){.rows_only = true}))
		if (event->op == EVENT_END || !event_op_is_delivered(event->op))
			queue_stage(&channel->queue, event);

	/* The last decoder ran out of memory or disk.  Discard this backlog, or we would fail too. */
	if (database_status(database).starved && !channel_is_durable(channel))
		overflow_discard(channel);
}

/* Take a subscription over from a decoder after which changes may have been missed. */
static void
restart_subscription(Subscription *sub)
{
	SubscriptionState was = sub->state;
	bool owed = sub->reset_owed;

	/* The last decoder's control event was lost with it, and is sent anew below. */
	if (was == SUBSCRIPTION_ENDING || was == SUBSCRIPTION_SKIPPING)
		subscription_transition(sub, SUBSCRIPTION_LIVE);
	(void) takeover_begin_routing(sub);
	if (was == SUBSCRIPTION_ENDING && sub->remover == REMOVER_COMMITTED)
		control_retire(sub);
	else if (was == SUBSCRIPTION_ENDING)
		control_end(sub, CAUSE_RESTART, "it ended just as the decoder stopped");
	else if (sub->state == SUBSCRIPTION_LIVE || owed ||
			 (sub->state == SUBSCRIPTION_STALE && subscription_member(sub)->holds_rows))
		control_reset(sub, CAUSE_RESTART, interrupted);
}

/* Take over all the active subscriptions, at the start of a decoder. */
void
takeover_survivors(bool seamless)
{
	AssertDecoder();
	resumed = seamless;
	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	registry_forget_compiled();
	LWLockRelease(&database->lock);
	query_start();

	foreach_ptr(Channel, channel, list_channels())
	{
		clean_up_staged(channel, seamless);
		foreach_ptr(Subscription, sub, registry_channel_subscriptions(channel))
		{
			if (seamless)
				(void) takeover_begin_routing(sub);
			else
				restart_subscription(sub);
		}
	}
}

/* Stop routing to a channel until the decoder has reached this position again. */
static void
park_channel(Channel *channel, XLogRecPtr position)
{
	List *subs = registry_channel_subscriptions(channel);

	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	channel->durable.parked = true;
	channel->durable.resume_at = position;
	foreach_ptr(Subscription, sub, subs)
		subscription_transition(sub, sub->state == SUBSCRIPTION_LIVE ? SUBSCRIPTION_PARKED
																	 : SUBSCRIPTION_PARKED_UNREADY);
	LWLockRelease(&database->lock);
}

/*
 * Return the position at which a new decoder is to start.  It could resume from "point", which is
 * invalid if it cannot resume, and its slot reaches back to "earliest".  The result is earlier than
 * "point" if a channel has arrived late, and then all other channels have been parked.  A parked
 * channel whose position is out of reach is marked to be reset.
 */
XLogRecPtr
takeover_rewind(XLogRecPtr point, XLogRecPtr earliest)
{
	XLogRecPtr start = point;
	List *channels = NIL;

	AssertDecoder();
	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	database->rewind_wanted = false;
	shared_list_foreach(pointer, channel_list(database))
	{
		Channel *channel = shmem_address(pointer);
		DurableNotes *notes = &channel->durable;

		if (!notes->parked)
			channels = lappend(channels, channel);
		if (!notes->parked || channel->maker == MAKER_RECOVERY)
			continue;
		if (XLogRecPtrIsInvalid(point) || notes->resume_at < earliest)
			notes->resume_at = InvalidXLogRecPtr;
		else
			start = Min(start, notes->resume_at);
	}
	LWLockRelease(&database->lock);
	if (start == point)
		return point;

	/* The next decoder must find either all of this, or none. */
	HOLD_INTERRUPTS();
	database_begin_change();
	foreach_ptr(Channel, channel, channels)
		park_channel(channel, point);
	pg_atomic_write_u64(&database->published_lsn, start);
	database_finish_change();
	RESUME_INTERRUPTS();
	return start;
}

/*
 * True if the present commit will be read again for this channel, so that its commands must be
 * kept.  The caller holds Database.lock.
 */
bool
takeover_will_replay(const Channel *channel)
{
	AssertLocked();
	return resumed && channel->durable.parked && !channel->closed &&
		   !XLogRecPtrIsInvalid(channel->durable.resume_at);
}

/*
 * Take over a parked subscription, or a pending one that the recovery worker has admitted.  It is
 * reset unless the takeover is seamless and no reset is owed to it.
 */
void
takeover_subscription(Subscription *sub, bool seamless)
{
	bool unready = sub->state == SUBSCRIPTION_PARKED_UNREADY;

	seamless &= !sub->reset_owed;
	sub->reset_owed = false;

	/* The last event that was stored may have been waiting for a refresh to give it a boundary. */
	subscription_channel(sub)->refresh.boundary_owed |= subscription_is_query(sub);
	subscription_transition(sub, unready ? SUBSCRIPTION_LOADING : SUBSCRIPTION_LIVE);
	(void) takeover_begin_routing(sub);
	if (sub->state == SUBSCRIPTION_ENDING)
		return;
	if (!seamless)
		control_reset(sub, CAUSE_RESTART, interrupted);
	else if (subscription_is_query(sub) && !subscription_member(sub)->holds_rows)
		control_await_load(sub);
}

/* True if takeover_channels() may have something to do at this position. */
bool
takeover_is_due(XLogRecPtr position)
{
	return position >= next_resume_at || pg_atomic_read_u64(&database->arrivals) != arrivals_seen;
}

/*
 * Stage a reset for a subscription that has ended as soon as it was taken over.  It was resolved
 * under today's catalog, and so can end ahead of the DDL that is the cause.  The changes that lie
 * between are never routed to it.
 */
static void
reset_before_early_end(Subscription *sub, XLogRecPtr position)
{
	Event event = {.op = EVENT_RESET,
				   .cause = CAUSE_RESTART,
				   .relid = subscription_template(sub)->relid,
				   .commit_pos = {position},
				   .nids = 1,
				   .ids = &sub->id};

	event.texts[FIELD_DETAIL] = event_text(interrupted);
	staging_add_control(subscription_channel(sub), &event);
}

/* Take over the parked subscriptions of a channel, which is then no longer parked. */
static void
take_over_channel(Channel *channel, bool seamless, XLogRecPtr position)
{
	SharedList *lists[] = {&channel->due, &channel->settled};
	List *subs = NIL;

	LWLockAcquire(&database->lock, LW_SHARED);
	for (size_t i = 0; i < lengthof(lists); i++)
		shared_list_foreach(pointer, lists[i])
			if (subscription_is_parked(shmem_address(pointer)))
				subs = lappend(subs, shmem_address(pointer));
	LWLockRelease(&database->lock);

	database_begin_change();
	foreach_ptr(Subscription, sub, subs)
	{
		takeover_subscription(sub, seamless);
		if (sub->state == SUBSCRIPTION_ENDING)
			reset_before_early_end(sub, position);
	}

	/*
	 * Stage a record even if there are no subscriptions, so that the channel writer stores a tail
	 * whose LSN belongs to this server.
	 */
	if (!seamless)
		staging_add_record(channel, EVENT_COMMANDS, 0, (CommitPosition){position});

	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	channel->durable.parked = false;
	LWLockRelease(&database->lock);
}

/*
 * List the parked channels that the recovery worker has finished with, or that are closed.  If a
 * channel has arrived late, exit instead, so that the next decoder rewinds.
 */
static List *
list_parked(void)
{
	List *channels = NIL;
	bool rewind;

	LWLockAcquire(&database->lock, LW_SHARED);
	rewind = database->rewind_wanted;
	shared_list_foreach(pointer, channel_list(database))
	{
		Channel *channel = shmem_address(pointer);

		if (channel->durable.parked && (channel->maker != MAKER_RECOVERY || channel->closed))
			channels = lappend(channels, channel);
	}
	LWLockRelease(&database->lock);
	if (rewind)
		proc_exit(0);
	return channels;
}

/* Take over the parked channels that wait for this position or an earlier one, or for none. */
void
takeover_channels(XLogRecPtr position)
{
	AssertDecoder();
	arrivals_seen = pg_atomic_read_u64(&database->arrivals);
	next_resume_at = PG_UINT64_MAX;
	foreach_ptr(Channel, channel, list_parked())
	{
		XLogRecPtr resume_at = resumed ? channel->durable.resume_at : InvalidXLogRecPtr;

		if (resume_at <= position)
			take_over_channel(channel, !XLogRecPtrIsInvalid(resume_at), position);
		else
			next_resume_at = Min(next_resume_at, resume_at);
	}
}
