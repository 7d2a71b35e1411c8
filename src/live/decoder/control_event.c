/*
 * control_event.c
 *	  The decoder's changes to a subscription's state, and the control events that report them.
 */
#include "postgres.h"

#include "lib/qunique.h"

#include "base/compat.h"
#include "base/local.h"
#include "live/catchup/history_file.h"
#include "live/channel/room.h"
#include "live/channel/spill.h"
#include "live/decoder/behind.h"
#include "live/decoder/compiled.h"
#include "live/decoder/control_event.h"
#include "live/decoder/expiry.h"
#include "live/decoder/query_log.h"
#include "live/decoder/query_schedule.h"
#include "live/decoder/staging.h"
#include "live/subscription/failure.h"
#include "live/subscription/lifecycle.h"

/* A "reset", "ready" or "end" for one subscription, which is yet to be staged. */
typedef struct ControlEvent
{
	Subscription *sub;
	Oid relid;
	EventOp op;
	EventCause cause;
	const char *detail;
} ControlEvent;

/* What has been collected since the last publish_all().  control_finish() resets all of these. */
static MemoryContext context;
static List *pending;			/* ControlEvents */
static List *failures;			/* ControlEvents that control_judge_failures() may send */
static List *retired;			/* Subscriptions to free */
static const char *last_detail; /* shared by consecutive events */
static List *fallen;			/* filters that have become stale, and may have rows staged */

static MemoryContext
enter_context(void)
{
	if (context == NULL)
		context = TOP_CONTEXT("pushidx controls");
	return MemoryContextSwitchTo(context);
}

/* Queue a control event for control_stage(). */
static void
add_control(Subscription *sub, EventOp op, EventCause cause, const char *detail)
{
	MemoryContext caller = enter_context();
	ControlEvent *control = palloc(sizeof(ControlEvent));

	database_begin_change();
	if (detail != NULL && (last_detail == NULL || strcmp(detail, last_detail) != 0))
		last_detail = failure_clip_detail(detail);
	*control = (ControlEvent){sub, subscription_template(sub)->relid, op, cause,
							  detail != NULL ? last_detail : NULL};
	pending = lappend(pending, control);
	staging_touch(subscription_channel(sub));
	MemoryContextSwitchTo(caller);
}

/* Send "ready", provided that the subscription is live when the transaction is published. */
void
control_ready(Subscription *sub)
{
	add_control(sub, EVENT_READY, CAUSE_NONE, NULL);
}

/* Tell a subscription that it has left its channel's boundary, and why. */
void
control_paced(Subscription *sub, const char *detail)
{
	add_control(sub, EVENT_READY, CAUSE_PACED, detail);
}

/*
 * Stop routing to a subscription, and move it to the channel's list where it is to wait.  A later
 * decoder can take a stale filter over, so falling behind does not keep it from resuming.
 */
static void
suspend(Subscription *sub, SubscriptionState state, SubscriptionPlace place)
{
	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	if (state != SUBSCRIPTION_STALE)
		database_begin_change();
	subscription_transition(sub, state);
	if (state != SUBSCRIPTION_STALE)
		binding_accept_changes(sub);
	subscription_move(sub, place);
	LWLockRelease(&database->lock);
	staging_touch(subscription_channel(sub));
}

/*
 * Make a subscription wait for all its rows, with no event.  Those of a query or of a stale filter
 * come from a run, and those of any other filter from the channel's reader.
 */
void
control_await_load(Subscription *sub)
{
	if (sub->state != SUBSCRIPTION_STALE)
		suspend(sub,
				subscription_is_parked(sub) ? SUBSCRIPTION_PARKED_UNREADY : SUBSCRIPTION_LOADING,
				subscription_is_query(sub) ? PLACE_SETTLED : PLACE_DUE);
	if (subscription_is_query(sub) || sub->state == SUBSCRIPTION_STALE)
		query_await_load(sub);
}

/* Stop routing to a filter until it has caught up, or has been loaded if it holds no rows. */
static void
fall_behind(Subscription *sub)
{
	bool holds_rows = (sub->state == SUBSCRIPTION_LIVE || sub->state == SUBSCRIPTION_SKIPPING) &&
					  !sub->reset_owed;
	MemoryContext caller;

	suspend(sub, SUBSCRIPTION_STALE, PLACE_SETTLED);
	if (holds_rows)
		behind_begin(sub);
	else
		query_await_load(sub);
	caller = enter_context();
	fallen = holds_rows ? lappend(fallen, sub) : fallen;
	MemoryContextSwitchTo(caller);
}

/* Return a filter's LiveQuery.  A plain filter is lent a member to have one. */
static LiveQuery *
acquire_query(Subscription *sub)
{
	if (subscription_member(sub) == NULL)
	{
		LWLockAcquire(&database->lock, LW_EXCLUSIVE);
		database_begin_change();
		member_lend(sub);
		LWLockRelease(&database->lock);
		query_admit(sub);
	}
	return subscription_query(sub);
}

/* True if a filter has a member, or its channel's owner has room for one. */
static bool
has_room_for_member(const Subscription *sub)
{
	bool has_room;

	LWLockAcquire(&database->lock, LW_SHARED);
	has_room = subscription_member(sub) != NULL ||
			   room_admits(subscription_channel(sub)->owner,
						   sizeof(QueryMember) + sizeof(LiveQuery), ROOM_GROWTH);
	LWLockRelease(&database->lock);
	return has_room;
}

/*
 * Leave a filter to a worker from this transaction on, since its owner has no more of the decoder's
 * time.  Its predicate stays as it is.  A dependency is replaced with one that has only safe
 * clauses, as if it had failed.
 */
void
control_put_off(Subscription *sub)
{
	LiveQuery *query;

	if (subscription_is_dependency(sub))
	{
		control_end(sub, CAUSE_ERROR, NULL);
		return;
	}
	if (sub->state != SUBSCRIPTION_LIVE && sub->state != SUBSCRIPTION_STALE)
		return;
	if (!has_room_for_member(sub))
	{
		control_reset(sub, CAUSE_OVERFLOW,
					  "its filter is slow, and pushidx.max_memory has no room to put it off");
		return;
	}

	query = acquire_query(sub);
	if (sub->state == SUBSCRIPTION_LIVE)
		fall_behind(sub);
	behind_set_put_off(query, true);
	query_make_stale(query);
}

/*
 * Give a filter new terms from the end of this transaction on, whose rows have been routed.  The
 * run that sends the differences ends in "ready".
 */
void
control_alter(Subscription *sub, const QueryTerms *changes)
{
	LiveQuery *query;
	QueryMember *member;

	/* It has failed on one of those rows, and is about to end. */
	if (sub->state == SUBSCRIPTION_SKIPPING && !sub->reset_owed)
		return;

	query = acquire_query(sub);
	if (sub->state != SUBSCRIPTION_STALE)
		fall_behind(sub);
	behind_note_redefinition(query);
	query_make_stale(query);

	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	member = subscription_member(sub);
	terms_update(&member->terms, changes);
	member_weigh(member);
	member->altered_for = database->cuts + 1;

	/* A feed's "ready" comes from the worker, with the cause "refresh". */
	if (subscription_template(sub)->initial)
		member_set_state(member, member->holds_rows, true);
	LWLockRelease(&database->lock);
}

/*
 * Send a filter "ready" as soon as it is up to date.  That revokes "paced", so a slow filter gets
 * it from a run, which says that again.
 */
void
control_confirm(Subscription *sub)
{
	QueryMember *member = subscription_member(sub);

	if (sub->state == SUBSCRIPTION_LIVE && member != NULL && member->slow)
		fall_behind(sub);
	if (sub->state != SUBSCRIPTION_STALE)
	{
		control_ready(sub);
		return;
	}
	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	member_set_state(member, member->holds_rows, true);
	LWLockRelease(&database->lock);
	query_make_stale(subscription_query(sub));
}

/*
 * Make a query stale, because of a change that has been offered to its log.  For a filter, that
 * means that its predicate may have changed with the present transaction.
 */
void
control_stale(LiveQuery *query)
{
	Subscription *sub = query->is_filter ? live_query_filter(query) : NULL;

	if (sub != NULL && sub->state != SUBSCRIPTION_STALE)
		fall_behind(sub);
	if (sub != NULL)
		behind_note_outdating(query, history_file_end());
	query_make_stale(query);
}

/* Make a query or a filter stale, because one of its dependencies may have missed a change. */
void
control_invalidate(LiveQuery *query)
{
	query_log_stop(query);
	control_stale(query);
}

/* Make stale a filter, or what a dependency belongs to, because the catalog has changed for it. */
void
control_redefine(Subscription *sub)
{
	LiveQuery *query =
		subscription_is_dependency(sub) ? shmem_address(sub->query) : subscription_query(sub);

	if (query == NULL)
		return;
	query_note_redefinition(query, false);
	control_invalidate(query);
}

/*
 * Like control_redefine(), for a filter that may be plain, and whose source has been saved. Returns
 * false if there is no room for that.
 */
bool
control_renew(Subscription *sub)
{
	if (sub->state == SUBSCRIPTION_ENDING || !has_room_for_member(sub))
		return false;
	(void) acquire_query(sub);
	control_redefine(sub);
	return true;
}

/* True for the causes of resets that DDL brings. */
static bool
is_about_ddl(EventCause cause)
{
	return cause == CAUSE_SCHEMA || cause == CAUSE_TRUNCATE;
}

/*
 * Reset a subscription: its reader must forget the rows that it holds.  The subscription then waits
 * for a load, unless it is a feed (it has no initial rows) that is LIVE or SKIPPING, which is sent
 * "ready" and goes on.  A feed whose durable channel has overflowed waits too, until the reader has
 * caught up.  For a dependency, this makes its query or filter stale.
 */
void
control_reset(Subscription *sub, EventCause cause, const char *detail)
{
	if (subscription_is_dependency(sub))
	{
		control_redefine(sub);
		return;
	}
	if (sub->state == SUBSCRIPTION_ENDING)
		return;
	sub->reset_owed = true;
	add_control(sub, EVENT_RESET, cause, detail);
	if (subscription_template(sub)->initial ||
		(sub->state != SUBSCRIPTION_LIVE && sub->state != SUBSCRIPTION_SKIPPING) ||
		(cause == CAUSE_OVERFLOW && channel_is_durable(subscription_channel(sub))))
		control_await_load(sub);
	else
	{
		/* A feed keeps the rows of a transaction that has run DDL, and they precede its reset. */
		if (!is_about_ddl(cause))
			subscription_transition(sub, SUBSCRIPTION_SKIPPING);
		control_ready(sub);
	}
}

/* End a subscription with no event.  control_finish() frees it. */
void
control_retire(Subscription *sub)
{
	MemoryContext caller;

	if (sub->state == SUBSCRIPTION_ENDING)
		return;
	database_begin_change();
	subscription_transition(sub, SUBSCRIPTION_ENDING);
	if (subscription_query(sub) != NULL)
		behind_set_put_off(subscription_query(sub), false);
	if (subscription_member(sub) != NULL)
		query_dismiss(sub);
	caller = enter_context();
	retired = lappend(retired, sub);
	MemoryContextSwitchTo(caller);
}

/* End a subscription, and send "end".  For a dependency, make its LiveQuery stale instead. */
void
control_end(Subscription *sub, EventCause cause, const char *detail)
{
	if (subscription_is_dependency(sub))
	{
		if (cause != CAUSE_ERROR)
			compiled_note_unkept(compiled_template(sub)->table);

		/* The dependency's filter may be gone, so it must not be run again. */
		subscription_transition(sub, SUBSCRIPTION_STALE);
		query_note_redefinition(shmem_address(sub->query), cause == CAUSE_ERROR);
		control_invalidate(shmem_address(sub->query));
		return;
	}

	if (sub->state != SUBSCRIPTION_ENDING)
		add_control(sub, EVENT_END, cause, detail);
	control_retire(sub);
}

/*
 * Note that a subscription's filter or payload has failed on a row.  It gets no more rows, and
 * control_judge_failures() decides at the commit whether it ends.
 */
void
control_fail(Subscription *sub, Failure failure)
{
	MemoryContext caller;
	ControlEvent *control;

	if (subscription_is_dependency(sub))
		control_end(sub, CAUSE_ERROR, NULL);
	if (sub->state != SUBSCRIPTION_LIVE)
		return;
	database_begin_change();
	subscription_transition(sub, SUBSCRIPTION_SKIPPING);

	caller = enter_context();
	control = palloc(sizeof(ControlEvent));
	*control = (ControlEvent){.sub = sub,
							  .cause = failure_routing_cause(failure),
							  .detail = failure_clip_detail(failure.message)};
	failures = lappend(failures, control);
	MemoryContextSwitchTo(caller);
}

/*
 * End the subscriptions whose code has failed on a row, and return whether any control event is
 * pending.  A subscription that has gone stale is spared: the transaction may have hidden the row
 * from its subscriber, and the error could reveal the row.  It meets the row again as it catches
 * up.
 */
bool
control_judge_failures(void)
{
	foreach_ptr(const ControlEvent, control, failures)
		if (control->sub->state != SUBSCRIPTION_STALE)
			control_end(control->sub, control->cause, control->detail);
	return pending != NIL;
}

/*
 * Reset the subscriptions of a list that hold rows.  The others have none yet, or are being reset
 * or ended; but a run that is fetching a filter's first rows is of no use any more.  If the cause
 * is DDL, a subscription whose reset is already pending gets no second reset.
 */
void
control_reset_all(List *subs, EventCause cause, const char *detail)
{
	foreach_ptr(Subscription, sub, subs)
	{
		bool is_told = sub->reset_owed && is_about_ddl(cause);

		if (subscription_is_dependency(sub))
			compiled_note_unkept(compiled_template(sub)->table);
		if (sub->state == SUBSCRIPTION_STALE && !subscription_is_dependency(sub))
		{
			if (subscription_member(sub)->holds_rows)
				control_reset(sub, cause, detail);
			else
				control_await_load(sub);
		}
		else if (sub->state == SUBSCRIPTION_LIVE && !is_told)
			control_reset(sub, cause, detail);
	}
}

/*
 * Tell the subscriptions of a list that code which they apply to rows has been replaced.  Which
 * rows the old code accepted cannot be found out any more, so those that hold rows are reset.  A
 * live feed holds none, but under a policy it must know which old versions it was able to see.
 */
void
control_replace_code(List *subs, const char *detail)
{
	List *others = NIL;

	foreach_ptr(Subscription, sub, subs)
	{
		if (sub->state != SUBSCRIPTION_LIVE ||
			!template_gets_each_change(subscription_template(sub)))
			others = lappend(others, sub);
		else if (!sub->reset_owed)
			add_control(sub, EVENT_READY, CAUSE_REFRESH, NULL);
	}
	control_reset_all(others, CAUSE_SCHEMA, detail);
}

/* Call control_end() for each subscription of a list. */
void
control_end_all(List *subs, EventCause cause, const char *detail)
{
	foreach_ptr(Subscription, sub, subs)
		control_end(sub, cause, detail);
}

/* Order control events by channel, and then by op.  Returns zero for two that share an Event. */
static int
compare_events(const ControlEvent *a, const ControlEvent *b)
{
	if (a->sub->channel != b->sub->channel)
		return a->sub->channel < b->sub->channel ? -1 : 1;
	if (a->op != b->op)
		return (int) a->op - (int) b->op;
	if (a->relid != b->relid)
		return a->relid < b->relid ? -1 : 1;
	if (a->cause != b->cause)
		return (int) a->cause - (int) b->cause;
	return a->detail == b->detail ? 0 : strcmp(a->detail, b->detail);
}

/* Order control events as compare_events() does, and then by subscription. */
static int
compare_pending(const ListCell *x, const ListCell *y)
{
	const ControlEvent *a = lfirst(x);
	const ControlEvent *b = lfirst(y);
	int result = compare_events(a, b);

	return result != 0 ? result : event_compare_ids(&a->sub->id, &b->sub->id);
}

static ControlEvent *
pending_at(int index)
{
	return list_nth(pending, index);
}

/* Take the rows that this transaction has staged on a channel away from some subscriptions. */
static void
withdraw_rows(Channel *channel, int64 *ids, int nids, CommitPosition commit_pos)
{
	if (nids == 0 || channel->queue.staged_events == 0)
		return;
	qsort(ids, nids, sizeof(int64), event_compare_ids);
	queue_stage_all(&channel->queue, spill_remove(queue_take_staged(&channel->queue),
												  &(Removal){ids, nids, true, commit_pos.lsn}));
}

static int
compare_channels(const ListCell *a, const ListCell *b)
{
	dsa_pointer first = ((Subscription *) lfirst(a))->channel;
	dsa_pointer second = ((Subscription *) lfirst(b))->channel;

	return (first > second) - (first < second);
}

/*
 * Withdraw the rows that have been staged for filters which this transaction has made stale.  They
 * find the whole transaction in the history, so this must be called just before it is kept there.
 */
void
control_withdraw_stale(CommitPosition commit_pos)
{
	int64 *ids;
	int nids = 0;

	if (fallen == NIL)
		return;
	ids = palloc(list_length(fallen) * sizeof(int64));
	list_sort(fallen, compare_channels);
	foreach_ptr(const Subscription, sub, fallen)
	{
		ids[nids++] = sub->id;
		if (sub != llast(fallen) &&
			((Subscription *) list_nth(fallen, foreach_current_index(sub) + 1))->channel ==
				sub->channel)
			continue;
		withdraw_rows(subscription_channel(sub), ids, nids, commit_pos);
		nids = 0;
	}
	fallen = NIL;
}

/* True if a control event is worth sending, after all that the transaction has done. */
static bool
still_applies(const ControlEvent *control)
{
	if (control->op == EVENT_READY)
		return control->sub->state == SUBSCRIPTION_LIVE || behind_is_starting(control->sub) ||
			   (control->sub->state == SUBSCRIPTION_STALE && control->cause == CAUSE_PACED);

	/*
	 * A subscription that ends needs no reset, except after an overflow.  That also discards
	 * earlier transactions' events, perhaps including the last event of a half-read transaction.
	 */
	return control->op == EVENT_END || control->cause == CAUSE_OVERFLOW ||
		   control->sub->state != SUBSCRIPTION_ENDING;
}

/* Stage a range of "pending", which is all of one channel.  Skipping feeds become live again. */
static void
stage_channel(int first, int end, CommitPosition commit_pos)
{
	Channel *channel = subscription_channel(pending_at(first)->sub);
	int64 *ids = palloc((end - first) * sizeof(int64));
	int nids = 0;

	/*
	 * Those that are reset or ended lose this transaction's rows, unless they are feeds that go on.
	 */
	for (int i = first; i < end; i++)
		if (pending_at(i)->op != EVENT_READY && pending_at(i)->sub->state != SUBSCRIPTION_LIVE)
			ids[nids++] = pending_at(i)->sub->id;
	withdraw_rows(channel, ids, nids, commit_pos);

	for (int next = first; next < end;)
	{
		const ControlEvent *control = pending_at(next);
		Event event = {control->op, control->cause, false, control->relid, commit_pos, 0, ids};

		for (; next < end && compare_events(control, pending_at(next)) == 0; next++)
		{
			Subscription *sub = pending_at(next)->sub;

			if (sub->state == SUBSCRIPTION_SKIPPING)
				subscription_transition(sub, SUBSCRIPTION_LIVE);
			if (still_applies(pending_at(next)))
				ids[event.nids++] = sub->id;
		}
		event.nids = qunique(ids, event.nids, sizeof(int64), event_compare_ids);
		event.texts[FIELD_DETAIL] = event_text(control->detail);
		if (event.nids > 0)
			staging_add_control(channel, &event);
	}
}

/* Stage all the pending control events, after the transaction's rows. */
void
control_stage(CommitPosition commit_pos)
{
	MemoryContext caller = enter_context();
	int first = 0;

	list_sort(pending, compare_pending);
	for (int end = 1; end <= list_length(pending); end++)
	{
		if (end < list_length(pending) &&
			pending_at(end)->sub->channel == pending_at(first)->sub->channel)
			continue;
		stage_channel(first, end, commit_pos);
		first = end;
	}
	MemoryContextSwitchTo(caller);
}

/* Clean up once the control events are published, and free the subscriptions that have ended. */
void
control_finish(void)
{
	MemoryContext caller = enter_context();

	foreach_ptr(ControlEvent, control, pending)
		control->sub->reset_owed = false;
	foreach_ptr(Subscription, sub, retired)
	{
		expiry_forget(sub);
		compiled_release(sub);
		LWLockAcquire(&database->lock, LW_EXCLUSIVE);
		registry_remove(sub);
		LWLockRelease(&database->lock);
	}
	query_free_abandoned();

	MemoryContextSwitchTo(caller);
	MemoryContextReset(context);
	pending = failures = retired = fallen = NIL;
	last_detail = NULL;
}
