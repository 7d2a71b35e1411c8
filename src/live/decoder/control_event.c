/*
 * control_event.c
 *	  The decoder's changes to a subscription's state, and the events that tell of them.
 */
#include "postgres.h"

#include "lib/qunique.h"
#include "miscadmin.h"
#include "utils/memutils.h"

#include "live/channel/spill.h"
#include "live/decoder/compiled.h"
#include "live/decoder/control_event.h"
#include "live/decoder/expiry.h"
#include "live/decoder/staging.h"
#include "live/subscription/failure.h"
#include "live/subscription/lifecycle.h"
#include "live/subscription/renewal.h"
#include "shmem/job.h"

typedef struct ControlEvent
{
	Subscription *sub;
	Oid relid;
	EventOp op;
	EventCause cause;
	const char *detail;
} ControlEvent;

/* All of this is emptied by each flush. */
static MemoryContext context;
static List *notices;
static List *failures; /* Notices that are yet to be judged */
static List *retired;
static const char *last_detail;
static bool any_stale;

static MemoryContext
enter_context(void)
{
	if (context == NULL)
		context =
			AllocSetContextCreate(TopMemoryContext, "pushidx notices", ALLOCSET_DEFAULT_SIZES);
	return MemoryContextSwitchTo(context);
}

static void
add_notice(Subscription *sub, EventOp op, EventCause cause, const char *detail)
{
	MemoryContext caller = enter_context();
	ControlEvent *notice = palloc(sizeof(ControlEvent));

	database_begin_change();
	if (detail != NULL && (last_detail == NULL || strcmp(detail, last_detail) != 0))
		last_detail = failure_clip_detail(detail);
	*notice = (ControlEvent){sub, subscription_template(sub)->relid, op, cause,
							 detail != NULL ? last_detail : NULL};
	notices = lappend(notices, notice);
	staging_touch(subscription_channel(sub));
	MemoryContextSwitchTo(caller);
}

void
control_ready(Subscription *sub)
{
	add_notice(sub, EVENT_READY, CAUSE_NONE, NULL);
}

static void
suspend(Subscription *sub, SubscriptionState state, Place place)
{
	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	database_begin_change();
	subscription_transition(sub, state);
	binding_settle_all(sub);
	subscription_move(sub, place);
	LWLockRelease(&database->lock);
	staging_touch(subscription_channel(sub));
}

void
control_await_load(Subscription *sub)
{
	bool dormant = subscription_is_dormant(sub);

	if (dormant ? sub->place != PLACE_STALE : sub->state != SUBSCRIPTION_STALE)
		suspend(sub, dormant ? SUBSCRIPTION_SHELVED : SUBSCRIPTION_LOADING, PLACE_DUE);
}

void
control_stale(Subscription *sub, EventCause cause, const char *detail)
{
	Renewal *renewal = subscription_renewal(sub);

	if (subscription_is_dependency(sub))
	{
		sub = shmem_address(renewal->owner);
		detail = "something that its subqueries read has changed";
	}
	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	renewal->epoch++;
	LWLockRelease(&database->lock);

	if (sub->state == SUBSCRIPTION_LIVE ||
		(sub->state == SUBSCRIPTION_SKIPPING && !sub->reset_owed))
	{
		sub->reset_owed = true;
		add_notice(sub, EVENT_RESET, cause, detail);
	}
	if (sub->state != SUBSCRIPTION_ENDING && sub->state != SUBSCRIPTION_STALE)
		suspend(sub, SUBSCRIPTION_STALE, PLACE_STALE);
	any_stale = true;
}

static bool
is_about_ddl(EventCause cause)
{
	return cause == CAUSE_SCHEMA || cause == CAUSE_TRUNCATE;
}

void
control_reset(Subscription *sub, EventCause cause, const char *detail)
{
	if (subscription_is_dependency(sub))
	{
		control_stale(sub, CAUSE_SUBQUERY, NULL);
		return;
	}
	if (sub->state == SUBSCRIPTION_ENDING)
		return;
	sub->reset_owed = true;
	add_notice(sub, EVENT_RESET, cause, detail);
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

void
control_retire(Subscription *sub)
{
	MemoryContext caller;

	if (sub->state == SUBSCRIPTION_ENDING)
		return;
	database_begin_change();
	subscription_transition(sub, SUBSCRIPTION_ENDING);
	caller = enter_context();
	retired = lappend(retired, sub);
	MemoryContextSwitchTo(caller);
}

void
control_end(Subscription *sub, EventCause cause, const char *detail)
{
	if (subscription_is_dependency(sub))
	{
		/* Its filter may be gone, so it must not be run again. */
		subscription_transition(sub, SUBSCRIPTION_STALE);
		control_stale(sub, cause == CAUSE_ACCESS ? cause : CAUSE_SUBQUERY, NULL);
		return;
	}
	if (sub->state != SUBSCRIPTION_ENDING)
		add_notice(sub, EVENT_END, cause, detail);
	control_retire(sub);
}

void
control_fail(Subscription *sub, Failure failure)
{
	MemoryContext caller;
	ControlEvent *notice;

	if (subscription_is_dependency(sub))
		control_end(sub, CAUSE_ERROR, NULL);
	if (sub->state != SUBSCRIPTION_LIVE)
		return;
	database_begin_change();
	subscription_transition(sub, SUBSCRIPTION_SKIPPING);

	caller = enter_context();
	notice = palloc(sizeof(ControlEvent));
	*notice = (ControlEvent){.sub = sub,
							 .cause = failure_routing_cause(failure),
							 .detail = failure_clip_detail(failure.message)};
	failures = lappend(failures, notice);
	MemoryContextSwitchTo(caller);
}

/*
 * End the subscriptions whose code has failed on a row, and return whether any control event is
 * due. A stale one is spared: the transaction may have hidden the row, and the error could reveal
 * it.
 */
bool
control_judge_failures(void)
{
	ListCell *cell;

	foreach(cell, failures)
	{
		const ControlEvent *notice = lfirst(cell);

		if (notice->sub->state != SUBSCRIPTION_STALE)
			control_end(notice->sub, notice->cause, notice->detail);
	}
	return notices != NIL;
}

void
control_reset_all(List *subs, EventCause cause, const char *detail)
{
	ListCell *cell;

	foreach(cell, subs)
	{
		Subscription *sub = lfirst(cell);
		bool is_told = sub->reset_owed && is_about_ddl(cause);

		if (sub->state == SUBSCRIPTION_LIVE && !is_told)
			control_reset(sub, cause, detail);
	}
}

void
control_end_all(List *subs, EventCause cause, const char *detail)
{
	ListCell *cell;

	foreach(cell, subs)
		control_end(lfirst(cell), cause, detail);
}

/* Zero for notices that share an event. */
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

static int
compare_notices(const ListCell *x, const ListCell *y)
{
	const ControlEvent *a = lfirst(x);
	const ControlEvent *b = lfirst(y);
	int result = compare_events(a, b);

	return result != 0 ? result : event_compare_ids(&a->sub->id, &b->sub->id);
}

static ControlEvent *
notice_at(int index)
{
	return list_nth(notices, index);
}

/* Take the staged rows of those that are reset or ended out of their channel, unless still live. */
static void
withdraw_rows(Channel *channel, int first, int end, int64 *ids, CommitPosition commit_pos)
{
	int nids = 0;

	if (channel->queue.staged_events == 0)
		return;
	for (int i = first; i < end; i++)
		if (notice_at(i)->op != EVENT_READY && notice_at(i)->sub->state != SUBSCRIPTION_LIVE)
			ids[nids++] = notice_at(i)->sub->id;
	if (nids == 0)
		return;
	qsort(ids, nids, sizeof(int64), event_compare_ids);
	queue_stage_all(&channel->queue, spill_remove(queue_take_staged(&channel->queue),
												  &(Removal){ids, nids, true, commit_pos.lsn}));
}

/* Is the notice worth sending, after all that the transaction has done to its subscription? */
static bool
still_applies(const ControlEvent *notice)
{
	if (notice->op == EVENT_READY)
		return notice->sub->state == SUBSCRIPTION_LIVE;

	/* An overflow takes earlier transactions' events too, and maybe the boundary of one. */
	return notice->op == EVENT_END || notice->cause == CAUSE_OVERFLOW ||
		   notice->sub->state != SUBSCRIPTION_ENDING;
}

/* Stage a run of notices, all of one channel. */
static void
stage_notices(int first, int end, CommitPosition commit_pos)
{
	Channel *channel = subscription_channel(notice_at(first)->sub);
	int64 *ids = palloc((end - first) * sizeof(int64));

	withdraw_rows(channel, first, end, ids, commit_pos);
	for (int next = first; next < end;)
	{
		const ControlEvent *notice = notice_at(next);
		Event event = {notice->op, notice->cause, false, notice->relid, commit_pos, 0, ids};

		for (; next < end && compare_events(notice, notice_at(next)) == 0; next++)
		{
			Subscription *sub = notice_at(next)->sub;

			if (sub->state == SUBSCRIPTION_SKIPPING)
				subscription_transition(sub, SUBSCRIPTION_LIVE);
			if (still_applies(notice_at(next)))
				ids[event.nids++] = sub->id;
		}
		event.nids = qunique(ids, event.nids, sizeof(int64), event_compare_ids);
		event.texts[FIELD_DETAIL] = event_text(notice->detail);
		if (event.nids > 0)
			staging_add_control(channel, &event);
	}
}

void
control_stage(CommitPosition commit_pos)
{
	MemoryContext caller = enter_context();
	int first = 0;

	list_sort(notices, compare_notices);
	for (int end = 1; end <= list_length(notices); end++)
	{
		if (end < list_length(notices) &&
			notice_at(end)->sub->channel == notice_at(first)->sub->channel)
			continue;
		stage_notices(first, end, commit_pos);
		first = end;
	}
	MemoryContextSwitchTo(caller);
}

/* The control events have been published.  Free the subscriptions that are over. */
void
control_finish(void)
{
	MemoryContext caller = enter_context();
	ListCell *cell;

	foreach(cell, notices)
		((ControlEvent *) lfirst(cell))->sub->reset_owed = false;
	foreach(cell, retired)
	{
		ListCell *dependency;

		expiry_forget(lfirst(cell));
		foreach(dependency, renewal_dependencies(lfirst(cell)))
			compiled_release(lfirst(dependency));
		compiled_release(lfirst(cell));
		LWLockAcquire(&database->lock, LW_EXCLUSIVE);
		registry_remove(lfirst(cell));
		LWLockRelease(&database->lock);
	}
	if (any_stale)
		(void) job_request(JOB_RENEW);

	MemoryContextSwitchTo(caller);
	MemoryContextReset(context);
	notices = failures = retired = NIL;
	last_detail = NULL;
	any_stale = false;
}
