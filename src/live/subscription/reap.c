/*
 * reap.c
 *	  Freeing closed channels and their subscriptions.
 */
#include "postgres.h"

#include "utils/timestamp.h"

#include "live/subscription/command.h"
#include "live/subscription/reap.h"

/*
 * Close the channels that have been idle for too long, and return the active subscriptions of all
 * closed channels, for the caller to remove.  Dormant subscriptions are left out.  Counting their
 * channel as an arrival makes the decoder take them over, so that a later call returns them.
 */
List *
reap_find_orphans(TimestampTz now)
{
	List *closed = NIL;
	List *orphans = NIL;
	ListCell *cell;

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

	foreach(cell, closed)
		orphans = list_concat(orphans, registry_channel_subscriptions(lfirst(cell)));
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

/* Free closed channels and their subscriptions.  The launcher does this if there is no decoder. */
void
reap_without_decoder(void)
{
	ListCell *cell;

	foreach(cell, reap_find_orphans(GetCurrentTimestamp()))
	{
		LWLockAcquire(&database->lock, LW_EXCLUSIVE);
		registry_remove(lfirst(cell));
		LWLockRelease(&database->lock);
	}
	reap_channels();
}

static void
remove_all(SharedList *subs)
{
	shared_list_foreach(pointer, subs)
		registry_remove(shmem_address(pointer));
}

/* Free all that a dropped database has in the shared heap.  This runs in the launcher. */
void
reap_database(void)
{
	ListCell *cell;

	AssertDecoder();
	if (registry_get() != NULL)
		foreach(cell, command_list_xids())
			command_list_free(command_list_find(lfirst_oid(cell)));

	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	shared_list_foreach(pointer, channel_list(database))
	{
		Channel *channel = shmem_address(pointer);

		remove_all(&channel->due);
		remove_all(&channel->stale);
		remove_all(&channel->settled);
		channel_close(channel);
		channel_free(channel);
	}
	channel_free_directory();
	registry_free();
	LWLockRelease(&database->lock);
}
