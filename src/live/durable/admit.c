/*
 * admit.c
 *	  The recovery worker's pass over the dormant subscriptions that dumps have brought.
 *
 * To admit such a subscription is to add it to its channel, which is already in memory and in use.
 * dormant.h says what it waits for, and recover_subscriptions.c does the work for each one.
 */
#include "postgres.h"

#include "commands/async.h"

#include "base/compat.h"
#include "base/local.h"
#include "base/lock.h"
#include "live/channel/session.h"
#include "live/durable/admit.h"
#include "live/durable/recover_subscriptions.h"
#include "live/store/persist.h"
#include "live/store/worker_xact.h"

/*
 * Returns the channel, pinned and safe from being dropped until the transaction ends.  Returns NULL
 * if it has been dropped, is not in memory, or is still hidden.
 */
static Channel *
pin_channel(int64 id)
{
	Channel *channel;

	if (!durable_hold(id))
		return NULL;
	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	if ((channel = channel_find_durable(id)) != NULL && channel->maker == 0)
		session_pin(channel);
	else
		channel = NULL;
	LWLockRelease(&database->lock);
	return channel;
}

/* Do one transaction's share of admitting to a channel.  Returns whether there is more to do. */
static bool
admit_some(ChannelRecovery *recovery, int64 id)
{
	bool more;

	if ((recovery->channel = pin_channel(id)) == NULL)
		return false;
	if (!lock_try(LOCK_DORMANT, id))
	{
		recovery->outcome = outcome_combine(recovery->outcome, OUTCOME_INCOMPLETE);
		return false;
	}
	recover_subscriptions_begin(recovery);
	more = recover_subscriptions_next(recovery);
	if (recovery->any_ended && recovery->channel->options.notify)
		Async_Notify(NameStr(recovery->channel->name), "");
	return more;
}

/* Go through one channel's dormant subscriptions, in as many transactions as that takes. */
static Outcome
admit_to_channel(int64 id, int64 as_of)
{
	MemoryContext context = CHILD_CONTEXT("pushidx admission");
	MemoryContext caller = MemoryContextSwitchTo(context);
	ChannelRecovery recovery = {.admitting = true, .as_of = as_of};

	for (bool more = true; more; MemoryContextReset(context))
	{
		more = worker_xact_begin() && admit_some(&recovery, id);
		worker_xact_commit();
	}
	if (recovery.any_ended)
		persist_announce(id, &(PersistResult){.events = 1});
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
	return recovery.outcome;
}

/*
 * Returns the ids of the channels that have rows in durable_dormant, as pointers to int64, and sets
 * Database.any_dormant to match.  This runs a transaction of its own.
 */
static List *
list_channels(void)
{
	List *channels = NIL;

	if (worker_xact_begin())
		for (int64 id = 0; (id = stored_next_key(STORED_DORMANT, id)) != 0;)
			channels = lappend(channels, memcpy(palloc(sizeof(int64)), &id, sizeof(int64)));
	worker_xact_commit();
	database->any_dormant = channels != NIL;
	return channels;
}

/*
 * Admit every dormant subscription that need wait no longer, and end those that can never be
 * admitted.  The caller is not in a transaction.
 */
Outcome
admit_all(void)
{
	int64 as_of = database->catalog_changed_at;
	Outcome outcome = OUTCOME_DONE;

	foreach_ptr(int64, id, list_channels())
		outcome = outcome_combine(outcome, admit_to_channel(*id, as_of));
	if (database->any_dormant)
		(void) list_channels();
	return outcome;
}
