/*
 * step.c
 *	  The decoder's taking of the steps that a transaction has filed.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "live/expiry.h"
#include "live/notice.h"
#include "live/outbox.h"
#include "live/renewal.h"
#include "live/routed.h"
#include "live/router.h"
#include "live/step.h"
#include "live/wake.h"

bool
step_take_over(Subscription *sub)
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

	/* The restorer has admitted it. */
	if (sub->reset_owed)
	{
		wake_subscription(sub, false);
		return;
	}
	if (!step_take_over(sub))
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
succeed(Subscription *successor, Moment moment)
{
	Subscription *sub = registry_find_locking(-successor->id);

	/* A starting decoder can have a reset for the old one that is yet to go out. */
	bool wanted = sub != NULL && sub->state == SUBSCRIPTION_STALE && !sub->reset_owed;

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

	outbox_stage_digest(subscription_channel(successor), successor->id,
						subscription_renewal(successor)->digest, moment);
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
rebind(Subscription *sub, Binding *binding, int delta, Moment moment)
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
	{
		outbox_touch(subscription_channel(sub));
		outbox_stage_record(subscription_channel(sub), EVENT_REBINDING, sub->id, moment);
	}
}

void
step_unwatch(Oid relid)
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
mark_stored_steps(const Step *step, Moment moment)
{
	Channel *channel;

	LWLockAcquire(&database->lock, LW_SHARED);
	channel = channel_find_durable(step->subject);
	LWLockRelease(&database->lock);
	if (channel != NULL)
		outbox_stage_record(channel, EVENT_STEPS, step->object, moment);
}

static void
apply_step(const Step *step, Moment moment)
{
	Subscription *sub;

	if (step->kind == STEP_WATCH || step->kind == STEP_UNWATCH)
	{
		router_watches_changed = true;
		if (step->kind == STEP_UNWATCH)
			step_unwatch(step->subject);
		return;
	}

	if (step->kind == STEP_STORE)
	{
		mark_stored_steps(step, moment);
		return;
	}

	if ((sub = registry_find_locking(step->subject)) == NULL)
		return;
	if (subscription_is_dormant(sub))
		wake_subscription(sub, false);
	if (step->kind == STEP_SUBSCRIBE && sub->id < 0)
		succeed(sub, moment);
	else if (step->kind == STEP_SUBSCRIBE)
		activate(sub, false);
	else if (step->kind == STEP_ABANDON)
		abandon(sub);
	else if (step->kind == STEP_UNSUBSCRIBE)
		notice_retire(sub);
	else if (step->kind == STEP_RESEND)
		notice_reset(sub, CAUSE_RESEND, "pushidx.resend() was called");
	else
		rebind(sub, shmem_address(step->object), step->kind == STEP_BIND ? 1 : -1, moment);
}

/* Is the step on a channel for which this commit will be read again? */
static bool
comes_later(const Step *step)
{
	Channel *channel = NULL;
	Subscription *sub;
	bool later;

	LWLockAcquire(&database->lock, LW_SHARED);
	if (step->kind == STEP_STORE)
		channel = channel_find_durable(step->subject);
	else if (step_is_on_subscription(step) && (sub = registry_find(step->subject)) != NULL)
		channel = subscription_channel(sub);
	later = channel != NULL && wake_comes_later(channel);
	LWLockRelease(&database->lock);
	return later;
}

void
step_apply_batch(Batch *batch, Moment moment)
{
	bool keep = false;

	database->torn = true;
	for (; batch->applied < batch->nsteps; batch->applied++)
	{
		Step *step = &batch->steps[batch->applied];

		CHECK_FOR_INTERRUPTS();
		if (comes_later(step))
			keep = true;
		else
		{
			apply_step(step, moment);

			/* No channel has this id, so the step is not taken twice. */
			*step = (Step){.kind = STEP_STORE, .subject = 0};
		}
	}
	if (keep)
		batch->applied = 0;
	else
		batch_free(batch);
}
