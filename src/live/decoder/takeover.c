/*
 * takeover.c
 *	  Taking over the subscriptions that an earlier decoder has left, or that have been recovered.
 *
 * A channel that the recovery worker had to leave for later, as when one of its tables was locked,
 * has kept the slot from advancing.  When that channel has at last been recovered, it is said to
 * "arrive late".  The decoder then exits, and the next decoder "rewinds": it parks all other
 * channels at the position that they have reached, and starts at the late channel's position.  From
 * there on, all goes as after a restart.
 *
 * A filter that was behind its durable channel is taken over "early", at the position that it was
 * behind from, while the channel is still parked.  It is stale from there, so nothing is routed to
 * it, and its history is built up again.  A new decoder rewinds for such a filter too.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/ipc.h"

#include "base/compat.h"
#include "live/channel/spill.h"
#include "live/decoder/behind.h"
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

/* A parked filter that is to be taken over early. */
typedef struct EarlyFilter
{
	int64 id;
	XLogRecPtr position;
} EarlyFilter;

/* The EarlyFilters, with the earliest last.  They are in TopMemoryContext, and valid likewise. */
static List *early_filters;

/* Return the position that a subscription is behind from, which is invalid if it is not behind. */
static XLogRecPtr
behind_from(const Subscription *sub)
{
	const QueryMember *member = subscription_member(sub);

	return member != NULL ? member->state.behind_lsn : InvalidXLogRecPtr;
}

/* Have a worker run a filter, if its predicate may have changed while nothing was watching. */
static void
admit_filter(Subscription *sub)
{
	QueryMember *member = subscription_member(sub);
	LiveQuery *query = subscription_query(sub);

	behind_admit_inert(query);
	if (sub->state == SUBSCRIPTION_STALE && sub->reset_owed)
		control_reset(sub, CAUSE_RESTART, interrupted);
	else if (sub->state == SUBSCRIPTION_STALE && member->holds_rows)
		behind_begin(sub);
	if (sub->state == SUBSCRIPTION_STALE || !member->holds_rows || member->needs_run ||
		!XLogRecPtrIsInvalid(behind_from(sub)) ||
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
	if (!review_admit(sub) || sub->state == SUBSCRIPTION_STALE)
		return false;
	if (subscription_member(sub) != NULL)
		subscription_member(sub)->standing = PREDICATE_KNOWN;
	return true;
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

/*
 * Stop routing to a channel until the decoder has reached this position again.  A channel that is
 * parked already keeps its own position, but may have filters that were taken over early.
 */
static void
park_channel(Channel *channel, XLogRecPtr position)
{
	List *subs = registry_channel_subscriptions(channel);

	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	if (!channel->durable.parked)
		channel->durable.resume_at = position;
	channel->durable.parked = true;
	foreach_ptr(Subscription, sub, subs)
	{
		bool holds_rows = sub->state == SUBSCRIPTION_LIVE || !XLogRecPtrIsInvalid(behind_from(sub));

		subscription_transition(sub,
								holds_rows ? SUBSCRIPTION_PARKED : SUBSCRIPTION_PARKED_UNREADY);
	}
	LWLockRelease(&database->lock);
}

/*
 * Return the earliest position that a filter of the channel is behind from, or "start" if that is
 * earlier.  A filter whose position is out of reach is marked to be reset.  The slot is held back
 * only for durable channels.  The caller holds Database.lock.
 */
static XLogRecPtr
rewind_for_filters(Channel *channel, XLogRecPtr point, XLogRecPtr earliest, XLogRecPtr start)
{
	/* Nothing that is behind is due. */
	shared_list_foreach(pointer, &channel->settled)
	{
		Subscription *sub = shmem_address(pointer);
		XLogRecPtr position = behind_from(sub);

		if (XLogRecPtrIsInvalid(position) || position >= point)
			continue;
		if (channel_is_durable(channel) && position >= earliest)
			start = Min(start, position);
		else
			sub->reset_owed = true;
	}
	return start;
}

/*
 * Return the position at which a new decoder is to start.  It could resume from "point", which is
 * invalid if it cannot resume, and its slot reaches back to "earliest".  The result is earlier than
 * "point" if a channel has arrived late or a filter is behind, and then all channels are parked.  A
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

		if (channel->maker == MAKER_RECOVERY)
			continue;
		channels = lappend(channels, channel);
		start = rewind_for_filters(channel, point, earliest, start);
		if (!notes->parked)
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
	subscription_channel(sub)->refresh.boundary_owed |=
		subscription_is_query(sub) || !XLogRecPtrIsInvalid(behind_from(sub));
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

/* Take over a parked subscription at this position. */
static void
take_over_parked(Subscription *sub, bool seamless, XLogRecPtr position)
{
	database_begin_change();
	takeover_subscription(sub, seamless);
	if (sub->state == SUBSCRIPTION_ENDING)
		reset_before_early_end(sub, position);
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
		take_over_parked(sub, seamless, position);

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

static int
compare_early(const ListCell *a, const ListCell *b)
{
	XLogRecPtr first = ((EarlyFilter *) lfirst(a))->position;
	XLogRecPtr second = ((EarlyFilter *) lfirst(b))->position;

	return (first < second) - (first > second);
}

/* Make early_filters anew, from a list of parked channels. */
static void
list_early_filters(List *channels)
{
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

	list_free_deep(early_filters);
	early_filters = NIL;
	LWLockAcquire(&database->lock, LW_SHARED);
	foreach_ptr(Channel, channel, channels)
		shared_list_foreach(pointer, &channel->settled)
		{
			const Subscription *sub = shmem_address(pointer);
			EarlyFilter filter = {sub->id, behind_from(sub)};

			if (!XLogRecPtrIsInvalid(filter.position) &&
				filter.position < channel->durable.resume_at)
				early_filters =
					lappend(early_filters, memcpy(palloc(sizeof(filter)), &filter, sizeof(filter)));
		}
	LWLockRelease(&database->lock);
	list_sort(early_filters, compare_early);
	MemoryContextSwitchTo(caller);
}

/* Take over the EarlyFilters whose position has come, and return that of the next. */
static XLogRecPtr
take_over_early(XLogRecPtr position)
{
	for (; early_filters != NIL; early_filters = list_delete_last(early_filters))
	{
		EarlyFilter *filter = llast(early_filters);
		Subscription *sub;

		if (filter->position > position)
			return filter->position;
		if ((sub = registry_find_locking(filter->id)) != NULL && subscription_is_parked(sub))
			take_over_parked(sub, true, position);
		pfree(filter);
	}
	return PG_UINT64_MAX;
}

/* Take over the parked channels and filters that wait for this position, or for an earlier one. */
void
takeover_channels(XLogRecPtr position)
{
	uint64 arrivals = pg_atomic_read_u64(&database->arrivals);
	List *channels = list_parked();

	AssertDecoder();
	if (resumed && (arrivals != arrivals_seen || XLogRecPtrIsInvalid(next_resume_at)))
		list_early_filters(channels);
	arrivals_seen = arrivals;
	next_resume_at = take_over_early(position);
	foreach_ptr(Channel, channel, channels)
	{
		XLogRecPtr resume_at = resumed ? channel->durable.resume_at : InvalidXLogRecPtr;

		if (resume_at <= position)
			take_over_channel(channel, !XLogRecPtrIsInvalid(resume_at), position);
		else
			next_resume_at = Min(next_resume_at, resume_at);
	}
}
