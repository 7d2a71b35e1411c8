/*
 * backlog.c
 *	  Staging rows within the limits on a channel's unread events.
 *
 * A durable channel is "crowded" when the channel writer is so far behind that the channel's events
 * should be spilled to disk; see is_crowded().
 */
#include "postgres.h"

#include "base/settings.h"
#include "live/channel/spill.h"
#include "live/decoder/backlog.h"
#include "live/decoder/overflow.h"
#include "live/decoder/shed.h"
#include "live/decoder/staging.h"

/* A durable channel's events go to disk in files of at least this size, if the memory allows. */
#define MIN_SPILL_BYTES (INT64CONST(1024) * 1024)

/* A durable channel with no more than this in memory does not spill to make room for others. */
#define MIN_CROWDED_BYTES 8192

/*
 * Set when a spill fails.  Each try copies all that is staged, so none is made again until the next
 * housekeeping, or until a row would otherwise be lost.
 */
static bool spill_failed;

/* Housekeeping: discard backlogs as needed to bring memory and disk within their limits. */
void
backlog_shed(void)
{
	shmem_update_limit();
	shed_memory(NULL, 0);
	shed_spools(0);
	spill_failed = false;
}

static int64
row_bytes(Channel *channel)
{
	return pg_atomic_read_u64(&channel->queue.row_bytes);
}

static int64
queued_bytes(Channel *channel)
{
	return row_bytes(channel) + (int64) pg_atomic_read_u64(&channel->queue.control_bytes);
}

/*
 * Stage a row on a channel that is not durable.  Returns false if there is no room for the row, in
 * which case the channel may have overflowed.
 */
static bool
stage_in_memory(Channel *channel, const Event *event, int64 size)
{
	int64 buffer = setting_bytes(setting_channel_buffer);

	if (unlikely(row_bytes(channel) + size > buffer))
	{
		/* No discard would make room for a row that is too large by itself. */
		if (size <= Min(buffer, shmem_limit()))
			overflow_discard(channel);
		return false;
	}

	/* The limit on memory matters only when the queue has to grow. */
	if (likely(queue_stage_in_place(&channel->queue, event, size)))
		return true;
	if (size > shmem_limit())
		return false;
	shed_memory(channel, size);
	while (!channel->overflowed)
	{
		if (queue_try_stage(&channel->queue, event, size))
			return true;
		if (!shed_for_system(channel, size))
			break;
	}
	return false;
}

/* How many bytes of a durable channel's events may wait in memory for the channel writer. */
static int64
durable_buffer(void)
{
	int64 share = shmem_limit() / 4;

	return Min(setting_bytes(setting_channel_buffer), share);
}

/*
 * True if the channel writer is so far behind that a durable channel's events, with "size" more
 * bytes, belong on disk.
 */
static bool
is_crowded(Channel *channel, int64 size)
{
	int64 bytes = queued_bytes(channel) + size;

	return bytes > MIN_CROWDED_BYTES && (bytes > durable_buffer() || shmem_excess() + size > 0);
}

/* True if what is staged, with "size" more bytes, is enough for a file of its own. */
static bool
is_worth_spilling(const Channel *channel, int64 size)
{
	return channel->queue.staged_bytes + size >=
		   Min(Max(MIN_SPILL_BYTES, durable_buffer() / 4), shmem_limit() / 8);
}

/* True if what is staged, with "size" more bytes, may go to disk now. */
static bool
has_spill_room(Channel *channel, int64 size)
{
	return !spill_failed && spool_has_room(pg_atomic_read_u64(&channel->queue.spool_bytes),
										   channel->queue.staged_bytes + size);
}

/*
 * Move what is staged to disk, with the next event if that is not NULL.  Returns true on success.
 */
static bool
spill(Channel *channel, const Event *next, int64 size)
{
	if (spill_failed)
		return false;
	(void) spool_check_disk();
	if (!has_spill_room(channel, size))
		return false;
	spill_failed = !spill_staged(&channel->queue, next);
	return !spill_failed;
}

/*
 * True if a crowded channel that cannot spill may keep one more row in memory.  Beyond its buffer
 * it may do so only while a quarter of the memory stays free, so that no channel with a smaller
 * backlog is discarded to make room.  A very small backlog may even exceed the limit on memory by a
 * quarter.
 */
static bool
may_stay_in_memory(Channel *channel, int64 size)
{
	int64 bytes = queued_bytes(channel) + size;

	if (bytes > durable_buffer())
		return shmem_excess() + size <= -shmem_limit() / 4;
	shed_memory(channel, size);
	return shmem_excess() + size <= (bytes <= shmem_limit() / 64 ? shmem_limit() / 4 : 0);
}

/* The bytes of unread events that count towards pushidx.durable_backlog. */
static int64
durable_backlog(Channel *channel)
{
	const DurableNotes *notes = &channel->durable;
	int64 backlog =
		notes->stored_bytes - Max(notes->released_bytes, notes->loaded_bytes) + row_bytes(channel);

	/* The channel writer may not have reached the last discard yet. */
	return notes->was_discarded ? Min(backlog, notes->fresh_bytes) : backlog;
}

/* Stage a row on a durable channel, in memory or on disk.  Returns false if there is no room. */
static bool
stage_durably(Channel *channel, const Event *event, int64 size)
{
	int64 limit = setting_bytes(setting_durable_backlog);

	if (unlikely(durable_backlog(channel) + size > limit))
	{
		if (size <= limit)
			overflow_discard_stored(channel, event->commit_pos);
		return false;
	}
	channel->durable.fresh_bytes += size;

	if (likely(queue_stage_in_place(&channel->queue, event, size)))
		return true;
	if (is_crowded(channel, size))
	{
		if (is_worth_spilling(channel, size) && spill(channel, event, size))
			return true;
		if (!has_spill_room(channel, size) && !may_stay_in_memory(channel, size))
		{
			/* The channel is about to lose the row, so make room on disk and try once more. */
			shed_spools(channel->queue.staged_bytes + size);
			spill_failed = false;
			return spill(channel, event, size);
		}
	}
	while (!queue_try_stage(&channel->queue, event, size))
	{
		if (spill(channel, event, size))
			break;
		if (!shed_for_system(channel, size))
			return false;
	}
	return true;
}

/*
 * Stage a row event on a channel, or if there is no room for it, reset the subscriptions that it
 * names.  Making room can overflow this channel or others.
 */
void
backlog_stage_row(Channel *channel, const Event *event)
{
	int64 size = event_size(event);

	staging_touch(channel);
	if (!channel->overflowed &&
		(channel_is_durable(channel) ? stage_durably(channel, event, size)
									 : stage_in_memory(channel, event, size)))
		database_add_to_counter(&database->events, 1);
	else
		overflow_refuse(channel, event);
}

/* Overflow a channel that is not durable, if its control events alone have outgrown its buffer. */
void
backlog_limit_controls(Channel *channel)
{
	if (!channel_is_durable(channel) &&
		channel_surplus_controls(channel) > setting_bytes(setting_channel_buffer))
		overflow_discard(channel);
}

/*
 * Decide whether a channel is published now.  A crowded durable channel has its staged events moved
 * to disk first.  At a commit, if they are too few for a file, this returns false, and they stay
 * staged until a later commit or the next housekeeping.
 */
bool
backlog_release(Channel *channel, CommitPosition commit_pos)
{
	if (!channel_is_durable(channel) || !is_crowded(channel, 0) || !has_spill_room(channel, 0))
		return true;
	if (FullTransactionIdIsValid(commit_pos.xid) && !is_worth_spilling(channel, 0))
		return false;
	(void) spill(channel, NULL, 0);
	return true;
}

/*
 * Apply a channel's limit after a refresh has staged its rows without one.  "loaded" bytes of them
 * are new members' first rows, which are never discarded for their own size.
 */
void
backlog_limit_rows(Channel *channel, int64 loaded, CommitPosition commit_pos)
{
	DurableNotes *notes = &channel->durable;

	if (!channel_is_durable(channel))
	{
		if (row_bytes(channel) - loaded > setting_bytes(setting_channel_buffer))
			overflow_discard(channel);
		return;
	}

	/* Only the first rows are excused, or new members would keep an unread channel growing. */
	if (loaded > 0)
	{
		LWLockAcquire(&database->lock, LW_EXCLUSIVE);
		notes->loaded_bytes = Max(notes->loaded_bytes, notes->released_bytes) + loaded;
		LWLockRelease(&database->lock);
	}
	if (durable_backlog(channel) > setting_bytes(setting_durable_backlog))
		overflow_discard_stored(channel, commit_pos);
}

/*
 * True if a channel's backlog is small enough to take the first rows of new subscriptions to
 * queries.  Otherwise those wait for a reader, or they could overflow the channel again and again.
 */
bool
backlog_admits_load(Channel *channel)
{
	const DurableNotes *notes = &channel->durable;
	int64 bytes = queued_bytes(channel) + (int64) pg_atomic_read_u64(&channel->queue.spool_bytes);

	if (channel_is_durable(channel))
		return !notes->awaits_reader && bytes + notes->stored_bytes - notes->released_bytes <=
											setting_bytes(setting_durable_backlog) / 2;
	return channel->refresh.wanted ||
		   bytes <= Min(setting_bytes(setting_channel_buffer) / 4, shmem_limit() / 64);
}
