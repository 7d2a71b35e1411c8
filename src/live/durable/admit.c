/*
 * admit.c
 *	  The restorer's pass over the dormant subscriptions of channels that are in use.
 */
#include "postgres.h"

#include "commands/async.h"
#include "utils/memutils.h"

#include "live/channel/session.h"
#include "live/durable/admit.h"
#include "live/durable/dormant.h"
#include "live/durable/recover_subscriptions.h"
#include "live/store/persist.h"
#include "live/store/worker_xact.h"

/* A channel that is in use, kept until the transaction ends; or NULL. */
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

/* One transaction's share of a channel.  Returns whether there is more. */
static bool
admit_some(ChannelRecovery *recovery, int64 id)
{
	bool more;

	if ((recovery->channel = pin_channel(id)) == NULL)
		return false;
	if (!dormant_try_lock(id))
	{
		recovery->outcome = outcome_combine(recovery->outcome, OUTCOME_UNMET);
		return false;
	}
	recover_subscriptions_begin(recovery);
	more = recover_subscriptions_next(recovery);
	if (recovery->any_ended && recovery->channel->options.notify)
		Async_Notify(NameStr(recovery->channel->name), "");
	return more;
}

static Outcome
admit_to_channel(int64 id, int64 as_of)
{
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "pushidx admission", ALLOCSET_DEFAULT_SIZES);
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

static List *
list_channels(void)
{
	List *channels = worker_xact_begin() ? dormant_list_channels() : NIL;

	worker_xact_commit();
	database->any_dormant = channels != NIL;
	return channels;
}

Outcome
admit_all(void)
{
	int64 as_of = database->catalog_changed_at;
	Outcome outcome = OUTCOME_DONE;
	ListCell *cell;

	foreach(cell, list_channels())
	{
		Outcome one = admit_to_channel(*(int64 *) lfirst(cell), as_of);

		outcome = outcome_combine(outcome, one);
	}
	if (database->any_dormant)
		(void) list_channels();
	return outcome;
}
