/*
 * reap.c
 *	  Freeing closed channels and their subscriptions.
 */
#include "postgres.h"

#include "utils/timestamp.h"

#include "base/compat.h"
#include "live/subscription/command.h"
#include "live/subscription/live_query.h"
#include "live/subscription/reap.h"

/*
 * Close the channels that have been idle for too long, and return the active subscriptions of all
 * closed channels, for the caller to remove.  Parked subscriptions are not active, and so are left
 * out.  Raising Database.arrivals makes the decoder take them over, so that a later call returns
 * them.
 */
List *
reap_find_orphans(TimestampTz now)
{
	List *closed = NIL;
	List *orphans = NIL;

	AssertDecoder();
	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	channel_close_idle(now);
	shared_list_foreach(pointer, channel_work_list(WORK_CLOSED))
	{
		Channel *channel = shmem_address(pointer);

		if (channel->durable.parked)
			pg_atomic_add_fetch_u64(&database->arrivals, 1);
		closed = lappend(closed, channel);
	}
	LWLockRelease(&database->lock);

	foreach_ptr(Channel, channel, closed)
		orphans = list_concat(orphans, registry_channel_subscriptions(channel));
	return orphans;
}

/* Free the closed channels that have no subscriptions left, and that no transaction has pinned. */
void
reap_channels(void)
{
	AssertDecoder();
	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	shared_list_foreach(pointer, channel_work_list(WORK_CLOSED))
	{
		Channel *channel = shmem_address(pointer);

		if (channel->pins == 0 && channel_subscriptions(channel) == 0)
			channel_free(channel);
	}
	LWLockRelease(&database->lock);
}

/* Free the queries that had lost their members when the last decoder stopped. */
static void
free_abandoned_queries(void)
{
	List *abandoned = NIL;

	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	shared_map_foreach(entry, &database->queries)
	{
		LiveQuery *query = shmem_address(entry->value);

		if (query->members.count == 0 && !query->running)
			abandoned = lappend(abandoned, query);
	}
	foreach_ptr(LiveQuery, query, abandoned)
	{
		registry_remove_set(&query->dependencies);
		live_query_free(query);
	}
	LWLockRelease(&database->lock);
}

/* Free closed channels and their subscriptions.  The launcher does this if there is no decoder. */
void
reap_without_decoder(void)
{
	foreach_ptr(Subscription, orphan, reap_find_orphans(GetCurrentTimestamp()))
	{
		LWLockAcquire(&database->lock, LW_EXCLUSIVE);
		registry_remove(orphan);
		LWLockRelease(&database->lock);
	}
	free_abandoned_queries();
	reap_channels();
}

static void
remove_all(SharedList *subs)
{
	shared_list_foreach(pointer, subs)
		registry_remove(shmem_address(pointer));
}

/* Free a command list that will never be applied. */
static void
discard_commands(CommandList *command_list)
{
	for (int64 i = 0; i < command_list->ncommands; i++)
		command_release(&command_list->commands[i]);
	command_list_free(command_list);
}

/* Free all that a dropped database has in the shared heap.  This runs in the launcher. */
void
reap_database(void)
{
	AssertDecoder();
	if (registry_get() != NULL)
		foreach_oid(xid, command_list_xids())
			discard_commands(command_list_find(xid));
	free_abandoned_queries();

	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	shared_list_foreach(pointer, channel_list(database))
	{
		Channel *channel = shmem_address(pointer);

		remove_all(&channel->due);
		remove_all(&channel->settled);
		channel_close(channel);
		channel_free(channel);
	}
	channel_free_directory();
	registry_free();
	LWLockRelease(&database->lock);
}
