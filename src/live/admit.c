/*
 * admit.c
 *	  The restorer's pass over the dormant subscriptions of channels that are in use.
 */
#include "postgres.h"

#include "commands/async.h"
#include "utils/memutils.h"

#include "channel/session.h"
#include "channel/store.h"
#include "live/admit.h"
#include "live/dormant.h"
#include "live/revive.h"
#include "live/transaction.h"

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
admit_some(Revival *revival, int64 id)
{
	bool more;

	if ((revival->channel = pin_channel(id)) == NULL)
		return false;
	if (!dormant_try_lock(id))
	{
		revival->outcome = Max(revival->outcome, OUTCOME_UNMET);
		return false;
	}
	revive_begin(revival);
	more = revive_some(revival);
	if (revival->any_ended && revival->channel->options.notify)
		Async_Notify(NameStr(revival->channel->name), "");
	return more;
}

static Outcome
admit_to_channel(int64 id, int64 as_of)
{
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "pushidx admission", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	Revival revival = {.admitting = true, .as_of = as_of};

	for (bool more = true; more; MemoryContextReset(context))
	{
		more = live_begin_work() && admit_some(&revival, id);
		live_commit_work();
	}
	if (revival.any_ended)
		store_announce(id, &(StoreResult){.events = 1});
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
	return revival.outcome;
}

static List *
list_channels(void)
{
	List *channels = live_begin_work() ? dormant_list_channels() : NIL;

	live_commit_work();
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

		outcome = Max(outcome, one);
	}
	if (database->any_dormant)
		(void) list_channels();
	return outcome;
}
