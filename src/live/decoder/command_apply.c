/*
 * command_apply.c
 *	  Applying the commands that a transaction has filed, when the decoder reads its commit.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "base/compat.h"
#include "live/decoder/backlog.h"
#include "live/decoder/behind.h"
#include "live/decoder/command_apply.h"
#include "live/decoder/compiled.h"
#include "live/decoder/control_event.h"
#include "live/decoder/expiry.h"
#include "live/decoder/query_schedule.h"
#include "live/decoder/staging.h"
#include "live/decoder/takeover.h"
#include "live/subscription/lifecycle.h"

bool command_watches_changed;

/* Start a pending subscription: make it live, or have it wait for its rows. */
static void
activate(Subscription *sub)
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

	/* A feed that becomes stale at once is behind from this commit on, and so misses nothing. */
	if (!subscription_template(sub)->initial)
	{
		subscription_transition(sub, SUBSCRIPTION_LIVE);
		(void) takeover_begin_routing(sub);

		/*
		 * A plain feed has only now got a member, if a policy has come to apply since it was made.
		 */
		if (sub->state == SUBSCRIPTION_STALE)
			subscription_member(sub)->standing = PREDICATE_NEW;
		control_ready(sub);
	}
	else if (takeover_begin_routing(sub))
		control_await_load(sub);
}

/*
 * Apply a bind or an unbind.  If that changes the set of bound values, a live subscription with
 * initial rows keeps its old set until the next cut, whose load sends the difference.  A stale one
 * keeps its old set until its next run, which sends a feed each commit under the values that were
 * bound then.  Any other subscription takes the new set at once, and a feed is told so by "ready".
 */
static void
rebind(Subscription *sub, Binding *binding, int delta, CommitPosition commit_pos)
{
	bool loads = subscription_template(sub)->initial;
	bool changed;

	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	changed = binding_apply(sub, binding, delta, commit_pos.lsn);
	if (changed && loads && sub->state == SUBSCRIPTION_LIVE)
		subscription_move(sub, PLACE_DUE);
	else if (changed && (sub->state != SUBSCRIPTION_STALE || behind_is_starting(sub)))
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
	if (subscription_is_query(sub))
	{
		query_alter(sub, &alteration->terms);
		if (!subscription_member(sub)->owes_ready)
			control_ready(sub);
	}
	else if (DsaPointerIsValid(alteration->terms.parts[TERMS_FROZEN]))
		control_alter(sub, &alteration->terms);
	else
		control_confirm(sub);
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

	if (!command_is_on_subscription(command) ||
		(sub = registry_find_locking(command->subject)) == NULL)
		return;
	if (subscription_is_parked(sub))
		takeover_subscription(sub, false);

	/* If the last decoder stopped while it applied a subscribe, this one has taken that over. */
	if (command->kind == COMMAND_SUBSCRIBE)
	{
		if (sub->state == SUBSCRIPTION_PENDING)
			activate(sub);
	}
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
