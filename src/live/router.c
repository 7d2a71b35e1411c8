/*
 * router.c
 *	  What the decoder does between changes: at its start, at each commit, and when asked.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "utils/snapmgr.h"

#include "filter/catalog.h"
#include "live/change.h"
#include "live/expiry.h"
#include "live/notice.h"
#include "live/outbox.h"
#include "live/reap.h"
#include "live/router.h"
#include "live/splice.h"

bool router_watches_changed;

static uint64 reviewed_at; /* by catalog_clock() */

/* Reading the catalog takes a transaction, just as replaying one does. */
static void
enter_catalog(Snapshot catalog)
{
	MemoryContext caller = CurrentMemoryContext;

	SetupHistoricSnapshot(catalog, NULL);
	StartTransactionCommand();
	PushActiveSnapshot(catalog);
	MemoryContextSwitchTo(caller);
}

static void
leave_catalog(void)
{
	MemoryContext caller = CurrentMemoryContext;

	PopActiveSnapshot();
	TeardownHistoricSnapshot(false);
	AbortCurrentTransaction();
	MemoryContextSwitchTo(caller);
}

/* Begin to route for a subscription.  False if it has to end instead. */
static bool
take_over(Subscription *sub)
{
	RoutedTemplate *template = routed_acquire(sub);

	expiry_remember(sub);
	if (template->end_cause != CAUSE_NONE)
		notice_end(sub, template->end_cause, template->end_detail);
	return template->end_cause == CAUSE_NONE;
}

static void
activate(Subscription *sub)
{
	sub->maker = 0;
	if (!take_over(sub))
		return;
	if (subscription_template(sub)->initial)
		notice_await_load(sub);
	else
	{
		sub->state = SUBSCRIPTION_LIVE;
		notice_ready(sub);
	}
}

static void
rebind(Subscription *sub, Binding *binding, int delta)
{
	bool loads = subscription_template(sub)->initial;
	bool changed;

	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	changed = binding_apply(sub, binding, delta);
	if (changed && loads && sub->state == SUBSCRIPTION_LIVE)
		subscription_set_due(sub, true);
	else if (changed)
		binding_settle_all(sub);
	LWLockRelease(&database->lock);

	if (changed && !loads)
		notice_ready(sub);
	else if (changed)
		outbox_touch(subscription_channel(sub));
}

static void
unwatch(Oid relid)
{
	dlist_iter iter;

	dlist_foreach(iter, &routed_tables)
	{
		RoutedTable *table = dlist_container(RoutedTable, node, iter.cur);

		if (table->relid == relid || !OidIsValid(relid))
			notice_end_all(routed_table_subscriptions(table), CAUSE_UNWATCH,
						   "the table is no longer watched");
	}
}

static void
apply_step(const Step *step)
{
	Subscription *sub;

	if (step->kind == STEP_WATCH || step->kind == STEP_UNWATCH)
	{
		router_watches_changed = true;
		if (step->kind == STEP_UNWATCH)
			unwatch(step->subject);
		return;
	}

	if ((sub = registry_find_locking(step->subject)) == NULL)
		return;
	if (step->kind == STEP_SUBSCRIBE)
		activate(sub);
	else if (step->kind == STEP_UNSUBSCRIBE)
		notice_retire(sub);
	else if (step->kind == STEP_RESEND)
		notice_reset(sub, CAUSE_RESEND, "pushidx.resend() was called");
	else
		rebind(sub, shmem_address(step->binding), step->kind == STEP_BIND ? 1 : -1);
}

static void
apply_batch(Batch *batch)
{
	for (; batch->applied < batch->nsteps; batch->applied++)
	{
		CHECK_FOR_INTERRUPTS();
		apply_step(&batch->steps[batch->applied]);
	}
	batch_free(batch);
}

static void
end_expired(TimestampTz time)
{
	notice_end_all(expiry_take(time), CAUSE_EXPIRED, "its expires_at has passed");
}

void
router_expire(Moment moment)
{
	if (expiry_next() > moment.time)
		return;
	end_expired(moment.time);
	moment.xid = InvalidFullTransactionId;
	notice_flush(moment);
}

void
router_commit(Snapshot catalog, Moment moment, Batch *batch)
{
	change_report_gaps();
	if (batch != NULL || reviewed_at != catalog_clock())
	{
		enter_catalog(catalog);

		/* Else the review would end them first, for their lost replica identity. */
		for (int64 i = 0; batch != NULL && i < batch->nsteps; i++)
			if (batch->steps[i].kind == STEP_UNWATCH)
				unwatch(batch->steps[i].subject);

		reviewed_at = catalog_clock();
		routed_review();
		if (batch != NULL)
			apply_batch(batch);
		end_expired(moment.time);
		leave_catalog();
	}
	notice_flush(moment);
}

/* Undo what a decoder that was stopped had half done, and return the subscriptions. */
static List *
recover_channels(void)
{
	List *channels = NIL;
	List *subs = NIL;
	ListCell *cell;

	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	registry_forget_routing();
	shared_list_foreach(pointer, channel_list(database))
		channels = lappend(channels, shmem_address(pointer));
	LWLockRelease(&database->lock);

	foreach(cell, channels)
	{
		Channel *channel = lfirst(cell);
		ListCell *staged;

		foreach(staged, queue_take_staged(&channel->queue))
			if (((Event *) lfirst(staged))->op == EVENT_END)
				queue_stage(&channel->queue, lfirst(staged));
		channel->touched = false;
		outbox_touch(channel);

		/* Else we would only fail again, as the last decoder did. */
		if (database_status(database).starved)
			outbox_overflow(channel);
		subs = list_concat(subs, registry_channel_subscriptions(channel));
	}
	return subs;
}

static void
recover_subscription(Subscription *sub)
{
	SubscriptionState was = sub->state;

	/* The old decoder's notice was lost with it, and is sent anew. */
	if (was == SUBSCRIPTION_ENDING)
		sub->state = SUBSCRIPTION_LIVE;
	if (!take_over(sub))
		return;
	if (was == SUBSCRIPTION_ENDING && sub->remover == REMOVED)
		notice_retire(sub);
	else if (was == SUBSCRIPTION_ENDING)
		notice_end(sub, CAUSE_RESTART, "it ended just as the decoder stopped");
	else if (was != SUBSCRIPTION_LOADING || sub->reset_owed)
		notice_reset(sub, CAUSE_RESTART,
					 "routing was interrupted, and changes may have been missed");
}

static int
compare_batches(const ListCell *a, const ListCell *b)
{
	uint64 first = ((Batch *) lfirst(a))->serial;
	uint64 second = ((Batch *) lfirst(b))->serial;

	return (first > second) - (first < second);
}

void
router_start(Snapshot catalog, Moment moment, List *batches)
{
	ListCell *cell;

	enter_catalog(catalog);
	reviewed_at = catalog_clock();
	foreach(cell, recover_channels())
		recover_subscription(lfirst(cell));
	list_sort(batches, compare_batches);
	foreach(cell, batches)
		apply_batch(lfirst(cell));
	end_expired(moment.time);
	leave_catalog();
	notice_flush(moment);
}

void
router_do_chores(uint64 ticket, Moment moment)
{
	ListCell *cell;

	end_expired(moment.time);
	foreach(cell, reap_find_orphans(moment.time))
		notice_retire(lfirst(cell));
	outbox_shed();
	notice_flush(moment);

	reap_channels();
	splice_serve(ticket, moment);
}
