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
#include "live/renewal.h"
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

/* Begin to route for a subscription.  False if it has ended or gone stale instead. */
static bool
take_over(Subscription *sub)
{
	bool admitted;
	ListCell *cell;

	(void) routed_acquire(sub);
	expiry_remember(sub);
	admitted = routed_admit(sub);
	foreach(cell, renewal_sentinels(sub))
	{
		((Subscription *) lfirst(cell))->state = SUBSCRIPTION_LIVE;
		(void) routed_acquire(lfirst(cell));
		admitted &= routed_admit(lfirst(cell));
	}
	return admitted;
}

/* "confirmed" says that its subqueries are known to have the results that it holds. */
static void
activate(Subscription *sub, bool confirmed)
{
	sub->maker = 0;
	if (!take_over(sub))
		return;
	if (!confirmed && renewal_sentinels(sub) != NIL)
		notice_stale(sub, CAUSE_NONE, NULL);
	else if (subscription_template(sub)->initial)
		notice_await_load(sub);
	else
	{
		sub->state = SUBSCRIPTION_LIVE;
		notice_ready(sub);
	}
}

/* Have the old version's sentinels vouched for the successor?  See renew.c. */
static bool
is_confirmed(const Subscription *sub, const Subscription *successor)
{
	const Renewal *old = subscription_renewal(sub);
	const Renewal *new = subscription_renewal(successor);
	ListCell *cell;

	foreach(cell, renewal_sentinels(sub))
		if (((Subscription *) lfirst(cell))->state != SUBSCRIPTION_LIVE)
			return false;
	return old->sentinels_digest == new->sentinels_digest && old->epoch == new->epoch;
}

static void
succeed(Subscription *successor)
{
	Subscription *sub = registry_find_locking(-successor->id);
	bool wanted = sub != NULL && sub->state == SUBSCRIPTION_STALE;

	/* A starting decoder can have a reset for the old one that is yet to go out. */
	if (wanted && sub->reset_owed)
		wanted = false;
	if (wanted)
		expiry_forget(sub);
	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	if (wanted)
		registry_replace(sub, successor);
	else
		registry_remove(successor);
	LWLockRelease(&database->lock);
	if (!wanted)
		return;

	activate(successor, is_confirmed(sub, successor));
	notice_retire(sub);
}

static void
abandon(Subscription *sub)
{
	const Renewal *renewal = subscription_renewal(sub);
	const char *detail = NULL;
	Failure failure = {0};

	LWLockAcquire(&database->lock, LW_SHARED);
	if (DsaPointerIsValid(renewal->failure.data))
		detail = pstrdup(shmem_address(renewal->failure.data));
	failure.sqlerrcode = renewal->sqlerrcode;
	LWLockRelease(&database->lock);
	if (detail != NULL)
		notice_end(sub, notice_resolving_cause(failure), detail);
}

static void
rebind(Subscription *sub, Binding *binding, int delta)
{
	bool loads = subscription_template(sub)->initial;
	bool changed;

	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	changed = binding_apply(sub, binding, delta);
	if (changed && loads && sub->state == SUBSCRIPTION_LIVE)
		subscription_move(sub, PLACE_DUE);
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
	if (step->kind == STEP_SUBSCRIBE && sub->id < 0)
		succeed(sub);
	else if (step->kind == STEP_SUBSCRIBE)
		activate(sub, false);
	else if (step->kind == STEP_ABANDON)
		abandon(sub);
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
	bool owed = sub->reset_owed;

	/* The old decoder's notice was lost with it, and is sent anew. */
	if (was == SUBSCRIPTION_ENDING || was == SUBSCRIPTION_SKIPPING)
		sub->state = SUBSCRIPTION_LIVE;
	(void) take_over(sub);
	if (was == SUBSCRIPTION_ENDING && (sub->remover == REMOVED || sub->id < 0))
		notice_retire(sub);
	else if (was == SUBSCRIPTION_ENDING)
		notice_end(sub, CAUSE_RESTART, "it ended just as the decoder stopped");
	else if (sub->state == SUBSCRIPTION_LIVE || owed)
		notice_reset(sub, CAUSE_RESTART,
					 "routing was interrupted, and changes may have been missed");

	/* So may changes to what its subqueries read. */
	if (sub->state == SUBSCRIPTION_STALE || renewal_sentinels(sub) != NIL)
		notice_stale(sub, CAUSE_NONE, NULL);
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
