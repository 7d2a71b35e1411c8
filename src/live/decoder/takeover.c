/*
 * takeover.c
 *	  The decoder's taking over of subscriptions that are older than it is.
 *
 * A channel that the restorer had to leave for later, as when one of its tables was locked, has
 * kept the slot from moving on.  When it arrives, the decoder makes way for another, which rewinds:
 * it makes all other channels dormant at the place that they have reached, and starts at the late
 * one's.  From there on it is as after a restart.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/ipc.h"

#include "live/channel/spill.h"
#include "live/decoder/control_event.h"
#include "live/decoder/expiry.h"
#include "live/decoder/overflow.h"
#include "live/decoder/review.h"
#include "live/decoder/staging.h"
#include "live/decoder/takeover.h"
#include "live/subscription/command.h"
#include "live/subscription/lifecycle.h"
#include "live/subscription/renewal.h"

static const char interrupted[] = "routing was interrupted, and changes may have been missed";

static bool resumed;

/* The earliest place that a dormant channel waits for, as of so many arrivals. */
static XLogRecPtr next_wake;
static uint64 arrivals_seen;

bool
takeover_begin_routing(Subscription *sub)
{
	bool admitted;
	ListCell *cell;

	(void) compiled_acquire(sub);
	expiry_remember(sub);
	admitted = review_admit(sub);
	foreach(cell, renewal_dependencies(sub))
	{
		subscription_transition(lfirst(cell), SUBSCRIPTION_LIVE);
		(void) compiled_acquire(lfirst(cell));
		admitted &= review_admit(lfirst(cell));
	}
	return admitted;
}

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
	staging_touch(channel);
	if (seamless)
	{
		spill_discard(staged);
		return;
	}

	/* Drop the staged events but for "end" and internal records, which no decoder makes again. */
	foreach(cell, spill_remove(staged, &(Removal){.rows_only = true}))
		if (((Event *) lfirst(cell))->op == EVENT_END ||
			!event_op_is_delivered(((Event *) lfirst(cell))->op))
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
		subscription_transition(sub, SUBSCRIPTION_LIVE);
	(void) takeover_begin_routing(sub);
	if (was == SUBSCRIPTION_ENDING && (sub->remover == REMOVED || sub->id < 0))
		control_retire(sub);
	else if (was == SUBSCRIPTION_ENDING)
		control_end(sub, CAUSE_RESTART, "it ended just as the decoder stopped");
	else if (sub->state == SUBSCRIPTION_LIVE || owed)
		control_reset(sub, CAUSE_RESTART, interrupted);

	/* So may changes to what its subqueries read. */
	if (sub->state == SUBSCRIPTION_STALE || renewal_dependencies(sub) != NIL)
		control_stale(sub, CAUSE_NONE, NULL);
}

void
takeover_survivors(bool seamless)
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
				(void) takeover_begin_routing(lfirst(cell));
			else
				recover_subscription(lfirst(cell));
		}
	}
}

/* Nothing is routed to the channel until the decoder is at this position again. */
static void
make_dormant(Channel *channel, XLogRecPtr position)
{
	List *subs = registry_channel_subscriptions(channel);
	ListCell *cell;
	ListCell *dependency;

	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	channel->durable.dormant = true;
	channel->durable.resume_at = position;
	foreach(cell, subs)
	{
		Subscription *sub = lfirst(cell);

		subscription_transition(sub, sub->state == SUBSCRIPTION_LIVE ? SUBSCRIPTION_DORMANT
																	 : SUBSCRIPTION_SHELVED);
		foreach(dependency, renewal_dependencies(sub))
			subscription_transition(lfirst(dependency), SUBSCRIPTION_DORMANT);
	}
	LWLockRelease(&database->lock);
}

XLogRecPtr
takeover_rewind(XLogRecPtr point, XLogRecPtr earliest)
{
	XLogRecPtr start = point;
	List *channels = NIL;
	ListCell *cell;

	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	database->rewind_wanted = false;
	shared_list_foreach(pointer, channel_list(database))
	{
		Channel *channel = shmem_address(pointer);
		DurableNotes *notes = &channel->durable;

		if (!notes->dormant)
			channels = lappend(channels, channel);
		if (!notes->dormant || channel->maker == RESTORER)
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
	foreach(cell, channels)
		make_dormant(lfirst(cell), point);
	pg_atomic_write_u64(&database->published_lsn, start);
	database_finish_change();
	RESUME_INTERRUPTS();
	return start;
}

bool
takeover_comes_later(const Channel *channel)
{
	return resumed && channel->durable.dormant && !channel->closed &&
		   !XLogRecPtrIsInvalid(channel->durable.resume_at);
}

void
takeover_subscription(Subscription *sub, bool seamless)
{
	bool shelved = sub->state == SUBSCRIPTION_SHELVED;

	seamless &= !sub->reset_owed;
	sub->reset_owed = false;
	if (!shelved)
		subscription_transition(sub, SUBSCRIPTION_LIVE);
	else
		subscription_transition(sub, sub->place == PLACE_STALE ? SUBSCRIPTION_STALE
															   : SUBSCRIPTION_LOADING);
	if (!takeover_begin_routing(sub))
		return;
	if (!seamless && sub->state == SUBSCRIPTION_LIVE && renewal_dependencies(sub) != NIL)
		control_stale(sub, CAUSE_RESTART, interrupted);
	else if (!seamless)
		control_reset(sub, CAUSE_RESTART, interrupted);

	/* What its subqueries read may have changed unseen, or the renewer may have passed it over. */
	if (shelved &&
		(sub->state == SUBSCRIPTION_STALE || (!seamless && renewal_dependencies(sub) != NIL)))
		control_stale(sub, CAUSE_NONE, NULL);
}

bool
takeover_is_due(XLogRecPtr position)
{
	return position >= next_wake || pg_atomic_read_u64(&database->arrivals) != arrivals_seen;
}

/*
 * A subscription was resolved under today's catalog, and so can be ended as soon as it wakes, ahead
 * of the DDL that is the cause.  The changes that lie between are never routed to it.
 */
static void
tell_of_early_end(Subscription *sub, XLogRecPtr position)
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

static void
wake_channel(Channel *channel, bool seamless, XLogRecPtr position)
{
	SharedList *lists[] = {&channel->due, &channel->stale, &channel->settled};
	List *subs = NIL;
	ListCell *cell;

	LWLockAcquire(&database->lock, LW_SHARED);
	for (size_t i = 0; i < lengthof(lists); i++)
		shared_list_foreach(pointer, lists[i])
			if (subscription_is_dormant(shmem_address(pointer)))
				subs = lappend(subs, shmem_address(pointer));
	LWLockRelease(&database->lock);

	database_begin_change();
	foreach(cell, subs)
	{
		takeover_subscription(lfirst(cell), seamless);
		if (((Subscription *) lfirst(cell))->state == SUBSCRIPTION_ENDING)
			tell_of_early_end(lfirst(cell), position);
	}

	/* Even with no subscriptions, its tail must come to be of this server. */
	if (!seamless)
		staging_add_record(channel, EVENT_COMMANDS, 0, (CommitPosition){position});

	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	channel->durable.dormant = false;
	LWLockRelease(&database->lock);
}

/* The channels that are dormant, and may be woken.  Does not return if one has come late. */
static List *
list_dormant(void)
{
	List *channels = NIL;
	bool rewind;

	LWLockAcquire(&database->lock, LW_SHARED);
	rewind = database->rewind_wanted;
	shared_list_foreach(pointer, channel_list(database))
	{
		Channel *channel = shmem_address(pointer);

		if (channel->durable.dormant && (channel->maker != RESTORER || channel->closed))
			channels = lappend(channels, channel);
	}
	LWLockRelease(&database->lock);
	if (rewind)
		proc_exit(0);
	return channels;
}

void
takeover_channels(XLogRecPtr position)
{
	ListCell *cell;

	arrivals_seen = pg_atomic_read_u64(&database->arrivals);
	next_wake = PG_UINT64_MAX;
	foreach(cell, list_dormant())
	{
		Channel *channel = lfirst(cell);
		XLogRecPtr resume_at = resumed ? channel->durable.resume_at : InvalidXLogRecPtr;

		if (resume_at <= position)
			wake_channel(channel, !XLogRecPtrIsInvalid(resume_at), position);
		else
			next_wake = Min(next_wake, resume_at);
	}
}
