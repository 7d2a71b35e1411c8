/*
 * command_apply.c
 *	  Applying the commands that a transaction has filed, when the decoder reads its commit.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "base/compat.h"
#include "base/fault.h"
#include "live/decoder/backlog.h"
#include "live/decoder/command_apply.h"
#include "live/decoder/compiled.h"
#include "live/decoder/control_event.h"
#include "live/decoder/expiry.h"
#include "live/decoder/query_schedule.h"
#include "live/decoder/staging.h"
#include "live/decoder/takeover.h"
#include "live/subscription/failure.h"
#include "live/subscription/lifecycle.h"
#include "live/subscription/renewal.h"

bool command_watches_changed;

/*
 * Start a pending subscription: make it live, or have it wait for a load or a renewal.  "confirmed"
 * says that its subqueries are known to still have the results that it holds.
 */
static void
activate(Subscription *sub, bool confirmed)
{
	sub->maker = 0;

	/*
	 * The recovery worker has admitted the subscription after a restore, so it starts with a reset.
	 */
	if (sub->reset_owed)
	{
		takeover_subscription(sub, false);
		return;
	}
	if (!takeover_begin_routing(sub))
		return;
	if (!confirmed && renewal_dependencies(sub) != NIL)
		control_stale(sub, CAUSE_NONE, NULL);
	else if (subscription_template(sub)->initial)
		control_await_load(sub);
	else
	{
		subscription_transition(sub, SUBSCRIPTION_LIVE);
		control_ready(sub);
	}
}

/*
 * True if the successor has the same dependencies as the old subscription, and none of them has
 * failed, or has matched a change since the renewer read the old subscription.  See
 * live/resolve/renew.c.
 */
static bool
is_confirmed(const Subscription *sub, const Subscription *successor)
{
	const Renewal *old = subscription_renewal(sub);
	const Renewal *new = subscription_renewal(successor);

	foreach_ptr(Subscription, dependency, renewal_dependencies(sub))
		if (dependency->state != SUBSCRIPTION_LIVE)
			return false;
	return old->dependencies_digest == new->dependencies_digest && old->epoch == new->epoch;
}

/*
 * Finish replacing a stale subscription, once registry_replace() has given its id to the successor:
 * start the successor, and retire the old subscription.
 */
static void
finish_swap(Subscription *old, Subscription *successor, bool confirmed, CommitPosition commit_pos)
{
	if (successor != NULL && successor->state == SUBSCRIPTION_PENDING)
	{
		staging_add_digest(subscription_channel(successor), successor->id,
						   subscription_renewal(successor)->digest, commit_pos);
		activate(successor, confirmed);
	}
	control_retire(old);
}

/* Put a successor in its stale subscription's place, or free it if it is no longer wanted. */
static void
install_successor(Subscription *successor, CommitPosition commit_pos)
{
	Subscription *sub = registry_find_locking(-successor->id);

	/* A decoder that is starting can have a reset for the old subscription that is unpublished. */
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
	fault_point("swapped");
	finish_swap(sub, successor, is_confirmed(sub, successor), commit_pos);
}

/*
 * Apply a subscribe command to the subscription that now has its id.
 *
 * A decoder can be stopped while it compiles the subscription's filter, and the next decoder then
 * applies the command again.  In that case the subscription is no longer pending, and the new
 * decoder has taken it over already.  If such a subscription has a negative id, it is a stale
 * subscription that has exchanged ids with its successor, and finish_swap() remains to be done.
 */
static void
apply_subscribe(Subscription *sub, CommitPosition commit_pos)
{
	if (sub->state == SUBSCRIPTION_PENDING && sub->id > 0)
		activate(sub, false);
	else if (sub->state == SUBSCRIPTION_PENDING)
		install_successor(sub, commit_pos);
	else if (sub->id < 0)
		finish_swap(sub, registry_find_locking(-sub->id), false, commit_pos);
}

/* End a subscription with the error that the renewer has recorded for it, if there is one. */
static void
end_unrenewable(Subscription *sub)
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
		control_end(sub, failure_resolving_cause(failure), detail);
}

/*
 * Apply a bind or an unbind.  If that changes the set of bound values, a live subscription with
 * initial rows keeps its old set until the next cut, whose load sends the difference.  Any other
 * subscription takes the new set at once, and a feed is told so by "ready".
 */
static void
rebind(Subscription *sub, Binding *binding, int delta, CommitPosition commit_pos)
{
	bool loads = subscription_template(sub)->initial;
	bool changed;

	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	changed = binding_apply(sub, binding, delta);
	if (changed && loads && sub->state == SUBSCRIPTION_LIVE)
		subscription_move(sub, PLACE_DUE);
	else if (changed)
		binding_accept_changes(sub);
	LWLockRelease(&database->lock);

	if (changed && !loads)
		control_ready(sub);
	else if (changed)
	{
		staging_touch(subscription_channel(sub));
		staging_add_record(subscription_channel(sub), EVENT_REBINDING, sub->id, commit_pos);
	}
}

/* End the subscriptions of a table, or of all tables if the OID is invalid. */
void
command_apply_unwatch(Oid relid)
{
	dlist_iter iter;

	dlist_foreach(iter, &compiled_tables)
	{
		CompiledTable *table = dlist_container(CompiledTable, node, iter.cur);

		if (table->relid == relid || !OidIsValid(relid))
			control_end_all(compiled_table_subscriptions(table), CAUSE_UNWATCH,
							"the table is no longer watched");
	}
}

/* Tell the channel writer to apply this transaction's rows of durable_steps at this point. */
static void
stage_stored_commands(const Command *command, CommitPosition commit_pos)
{
	Channel *channel;

	LWLockAcquire(&database->lock, LW_SHARED);
	channel = channel_find_durable(command->subject);
	LWLockRelease(&database->lock);
	if (channel != NULL)
		staging_add_record(channel, EVENT_COMMANDS, command->object, commit_pos);
}

/* Apply what alter_subscription() has asked for.  "ready" follows, after any differences. */
static void
alter(Subscription *sub, const Alteration *alteration)
{
	if (sub->state == SUBSCRIPTION_ENDING)
		return;
	if (alteration->sets_expiry)
	{
		expiry_forget(sub);
		sub->expires_at = alteration->expires_at;
		expiry_remember(sub);
	}
	query_alter(sub, &alteration->terms);
	if (!subscription_member(sub)->owes_ready)
		control_ready(sub);
}

/* Stage the "ready" for a call of mark().  The next boundary follows it. */
static void
stage_mark(const Command *command, CommitPosition commit_pos)
{
	Channel *channel = shmem_address(command->object);
	Event event = {EVENT_READY, CAUSE_MARK, .commit_pos = commit_pos};

	event.texts[FIELD_DETAIL] = event_text(psprintf(INT64_FORMAT, command->subject));
	backlog_limit_controls(channel);
	staging_add_control(channel, &event);
}

/* Apply one command.  It does nothing if its subscription has been removed meanwhile. */
static void
apply_command(const Command *command, CommitPosition commit_pos)
{
	Subscription *sub;

	if (command->kind == COMMAND_WATCH || command->kind == COMMAND_UNWATCH)
	{
		command_watches_changed = true;
		if (command->kind == COMMAND_UNWATCH)
			command_apply_unwatch(command->subject);
		return;
	}

	if (command->kind == COMMAND_MARK)
	{
		stage_mark(command, commit_pos);
		return;
	}
	if (command->kind == COMMAND_STORE)
	{
		stage_stored_commands(command, commit_pos);
		return;
	}

	if ((sub = registry_find_locking(command->subject)) == NULL)
		return;
	if (subscription_is_parked(sub))
		takeover_subscription(sub, false);
	if (command->kind == COMMAND_SUBSCRIBE)
		apply_subscribe(sub, commit_pos);
	else if (command->kind == COMMAND_ABANDON)
		end_unrenewable(sub);
	else if (command->kind == COMMAND_ALTER)
		alter(sub, shmem_address(command->object));
	else if (command->kind == COMMAND_UNSUBSCRIBE)
		control_retire(sub);
	else if (command->kind == COMMAND_RESEND)
		control_reset(sub, CAUSE_RESEND, "pushidx.resend() was called");
	else
		rebind(sub, shmem_address(command->object), command->kind == COMMAND_BIND ? 1 : -1,
			   commit_pos);
}

/* True if the command is on a parked channel for which this commit will be read again. */
static bool
must_keep(const Command *command)
{
	Channel *channel = NULL;
	Subscription *sub;
	bool later;

	LWLockAcquire(&database->lock, LW_SHARED);
	if (command->kind == COMMAND_STORE)
		channel = channel_find_durable(command->subject);
	else if (command->kind == COMMAND_MARK)
		channel = shmem_address(command->object);
	else if (command_is_on_subscription(command) && (sub = registry_find(command->subject)) != NULL)
		channel = subscription_channel(sub);
	later = channel != NULL && takeover_will_replay(channel);
	LWLockRelease(&database->lock);
	return later;
}

/*
 * Apply a transaction's commands in order, and free the list.  If some belong to a channel for
 * which the commit will be read again, the list stays filed with only those left to apply.
 */
void
command_apply_list(CommandList *command_list, CommitPosition commit_pos)
{
	bool keep = false;

	database_begin_change();
	for (; command_list->applied < command_list->ncommands; command_list->applied++)
	{
		Command *command = &command_list->commands[command_list->applied];

		CHECK_FOR_INTERRUPTS();
		if (must_keep(command))
			keep = true;
		else
		{
			apply_command(command, commit_pos);
			command_release(command);
		}
	}
	if (keep)
		command_list->applied = 0;
	else
		command_list_free(command_list);
}
