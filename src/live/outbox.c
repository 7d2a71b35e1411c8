/*
 * outbox.c
 *	  The decoder's staging of one transaction's events, within the limits on memory.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "base/settings.h"
#include "live/outbox.h"

/* While another database's decoder sheds its backlog, ours may overshoot by this share. */
#define OVERSHOOT_DIVISOR 8

/* Room for one subscription's part in a reset and a ready, beyond the channel's buffer. */
#define NOTICE_BYTES_PER_SUBSCRIPTION 32

static List *touched;

void
outbox_touch(Channel *channel)
{
	MemoryContext caller;

	if (channel->touched)
		return;
	caller = MemoryContextSwitchTo(TopMemoryContext);
	touched = lappend(touched, channel);
	MemoryContextSwitchTo(caller);
	channel->touched = true;
}

static void
overflow(Channel *channel)
{
	outbox_touch(channel);
	channel->overflowed = true;
	queue_discard(&channel->queue);
}

static int64
row_bytes(Channel *channel)
{
	return pg_atomic_read_u64(&channel->queue.row_bytes);
}

/* The pointer is of use only to that database's decoder. */
static Channel *
largest_backlog(Database *db, int64 *bytes)
{
	Channel *largest = NULL;

	*bytes = 0;
	LWLockAcquire(&db->lock, LW_SHARED);
	shared_list_foreach(pointer, channel_list(db))
	{
		Channel *channel = shmem_address(pointer);

		if (row_bytes(channel) > *bytes)
		{
			largest = channel;
			*bytes = row_bytes(channel);
		}
	}
	LWLockRelease(&db->lock);
	return largest;
}

/* If another database has a larger backlog, have its decoder shed that. */
static bool
delegate(int64 own_bytes)
{
	Database *victim = NULL;

	for (int i = 0; i < database_count(); i++)
	{
		Database *db = database_at(i);
		int64 bytes;

		if (db != database && db->latch != NULL && largest_backlog(db, &bytes) != NULL &&
			bytes > own_bytes)
		{
			victim = db;
			own_bytes = bytes;
		}
	}
	if (victim != NULL)
		(void) database_take_ticket(victim);
	return victim != NULL;
}

/* False if memory is still full, though this database has no rows left to discard. */
static bool
shed(void)
{
	while (shmem_excess() > 0)
	{
		int64 bytes;
		Channel *largest = largest_backlog(database, &bytes);

		if (delegate(bytes) &&
			shmem_excess() < setting_bytes(setting_max_memory) / OVERSHOOT_DIVISOR)
			break;
		if (largest == NULL)
			return false;
		overflow(largest);
	}
	return true;
}

void
outbox_shed(void)
{
	(void) shed();
}

void
outbox_stage_row(Channel *channel, const Event *event)
{
	if (!channel->overflowed &&
		(row_bytes(channel) + (int64) event_size(event) > setting_bytes(setting_channel_buffer) ||
		 !shed()))
		overflow(channel);
	if (channel->overflowed)
		return;
	outbox_touch(channel);
	queue_stage(&channel->queue, event);
	database_tally(&database->events, 1);
}

/* A notice is never refused, or its subscription would go quietly wrong. */
void
outbox_stage_notice(Channel *channel, const Event *event)
{
	outbox_touch(channel);
	queue_stage(&channel->queue, event);
	database_tally(&database->events, 1);
	channel->resets += event->op == EVENT_RESET;
}

void
outbox_limit_notices(Channel *channel)
{
	if ((int64) pg_atomic_read_u64(&channel->queue.notice_bytes) >
		setting_bytes(setting_channel_buffer) +
			channel_subscriptions(channel) * NOTICE_BYTES_PER_SUBSCRIPTION)
		overflow(channel);
}

List *
outbox_channels(void)
{
	return touched;
}

void
outbox_publish(void)
{
	ListCell *cell;

	foreach(cell, touched)
	{
		Channel *channel = lfirst(cell);

		queue_publish(&channel->queue);
		channel->touched = false;
		channel->overflowed = false;
	}
	list_free(touched);
	touched = NIL;
}
