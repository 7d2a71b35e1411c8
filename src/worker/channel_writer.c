/*
 * channel_writer.c
 *	  The channel writer, which stores durable channels' events, sends NOTIFY, and purges.
 *
 * This is the worker of JOB_WRITE, which users see as "applier".  It is the reader of durable
 * channels' queues, so the commit that stores events also consumes them from the queue.  The same
 * commit records the LSN up to which every channel is stored.  The decoder confirms its slot no
 * further than that, and starts there after a crash.
 *
 * The channel writer runs no user's code, and locks no user's table.
 */
#include "postgres.h"

#include "commands/async.h"
#include "replication/origin.h"
#include "utils/pg_lsn.h"
#include "utils/timestamp.h"

#include "base/compat.h"
#include "base/fault.h"
#include "base/lock.h"
#include "live/channel/cursor.h"
#include "live/channel/session.h"
#include "live/durable/recover.h"
#include "live/store/persist.h"
#include "live/store/purge.h"
#include "live/store/worker_xact.h"
#include "rule/scheduler.h"
#include "worker/channel_writer.h"
#include "worker/vacuumer.h"

/*
 * A round stores this many events of a channel, and goes on to the end of a writer's transaction.
 */
#define ENOUGH_EVENTS 20000

/* How often consumed events are deleted, and how many at most in one transaction. */
#define PURGE_INTERVAL_MS 500
#define PURGE_ROWS 50000

/*
 * Recording progress writes WAL too, which must not be a reason to record it again.  So when
 * nothing was stored, progress is recorded only if it has advanced by more than this.
 */
#define IDLE_PROGRESS_BYTES 1024

/* What a round does with one channel. */
typedef struct Task
{
	Channel *channel;	 /* pinned, until the commit */
	int64 id;			 /* of a durable channel; zero if the task is only to send NOTIFY */
	uint64 notify;		 /* the request that its NOTIFY completes */
	XLogRecPtr readable; /* all its events up to here can be read from its queue */
	PersistResult stored;
} Task;

/* The state of the transaction in which a round stores events. */
typedef struct Round
{
	XLogRecPtr published; /* Database.published_lsn as the round began */
	XLogRecPtr progress;  /* how far all channels are stored, once the round has committed */
	List *tasks;
	bool behind; /* is there more to store? */
} Round;

/* True if a durable channel may have events that a refresh keeps from being read. */
static bool
is_behind_refresh(const Channel *channel)
{
	return channel_is_durable(channel) && !XLogRecPtrIsInvalid(channel->refresh.cut);
}

/* The LSN up to which a channel's events can be read. */
static XLogRecPtr
readable_until(const Round *round, const Channel *channel)
{
	return is_behind_refresh(channel) ? Min(round->published, channel->refresh.cut)
									  : round->published;
}

/* Pin a channel and add it to the round.  The caller holds Database.lock exclusively. */
static void
add_task(Round *round, Channel *channel)
{
	Task *task = palloc0(sizeof(Task));

	*task = (Task){channel, channel->options.durable_id, request_latest(&channel->notify),
				   readable_until(round, channel)};
	session_pin(channel);
	round->tasks = lappend(round->tasks, task);
}

/*
 * True if a durable channel cannot be stored now: it is parked (waiting for the decoder to take it
 * over), has another reader, or is needed by the loader.  A load takes events out of the queue and
 * puts them back, so such a channel's queue may only seem to be empty.
 */
static bool
is_unavailable(const Channel *channel, TimestampTz now)
{
	return channel_is_durable(channel) &&
		   (channel->durable.parked || channel->reader != 0 || channel->load.state != LOAD_IDLE ||
			channel->durable.wanted_until > now);
}

/* True if the channel has events to store or, if it is not durable, a NOTIFY to send. */
static bool
has_work(Channel *channel)
{
	return channel_is_durable(channel) ? cursor_has_events(&channel->queue, &(QueueCursor){0})
									   : request_is_pending(&channel->notify);
}

/*
 * Make a task for each channel on the WORK_WRITE list that has work, and take the channels that
 * have no work off the list.  A channel that is unavailable stays on the list and holds the round's
 * progress back.
 */
static void
find_work(Round *round)
{
	TimestampTz now = GetCurrentTimestamp();

	LWLockAcquire(&database->lock, LW_EXCLUSIVE);

	/* The decoder may have rewound meanwhile, for a late channel that has yet to catch up. */
	round->published = Min(round->published, pg_atomic_read_u64(&database->published_lsn));
	round->progress = round->published;
	pg_read_barrier();
	shared_list_foreach(pointer, channel_work_list(WORK_WRITE))
	{
		Channel *channel = shmem_address(pointer);

		if (!channel->closed && is_unavailable(channel, now))
			round->progress = Min(round->progress, channel->durable.stored_lsn);
		else if (!channel->closed && has_work(channel))
			add_task(round, channel);
		else if (!channel->closed && is_behind_refresh(channel))
		{
			channel->durable.stored_lsn =
				Max(channel->durable.stored_lsn, readable_until(round, channel));
			round->progress = Min(round->progress, channel->durable.stored_lsn);
		}
		else
			channel_set_work_list(channel, WORK_WRITE, false);
	}
	LWLockRelease(&database->lock);
}

/* Send a channel's NOTIFY, or store its events and limit the round's progress to what is stored. */
static void
do_task(Round *round, Task *task)
{
	Channel *channel = task->channel;

	if (task->id == 0)
	{
		Async_Notify(NameStr(channel->name), "");
		return;
	}
	if (session_try_read(channel) && channel->load.state == LOAD_IDLE)
		task->stored = persist_channel(channel, ENOUGH_EVENTS);
	if (task->stored.drained)
		task->stored.lsn = Max(task->stored.lsn, task->readable);
	round->behind |= task->stored.channel != NULL && !task->stored.drained;
	round->progress = Min(round->progress, Max(task->stored.lsn, channel->durable.stored_lsn));
}

/*
 * Write the round's progress to durable_progress if it has advanced enough, and return whether it
 * did.  The first write of a process also deletes the rows that were written under another
 * durable_origin(), as before a restore or a failover.
 *
 * A filter that is stored as behind its channel needs the WAL from there on, so progress stops at
 * that position.  No such position is below the progress that has been recorded, since a filter
 * falls behind where the decoder is, and that is stored before the channel counts as stored there.
 */
static bool
record_progress(Round *round, bool stored_any)
{
	XLogRecPtr recorded = pg_atomic_read_u64(&database->stored_lsn);
	XLogRecPtr enough = recorded + (stored_any ? 0 : IDLE_PROGRESS_BYTES);
	static bool cleared;

	if (round->progress > enough)
		round->progress = stored_least_behind(recorded, round->progress);
	if (round->progress <= enough)
		return false;
	if (!cleared)
		(void) stored_delete_all(STORED_PROGRESS, NULL, 0, PG_INT64_MAX);
	cleared = true;
	stored_put(STORED_PROGRESS,
			   &(ResultRow){NUM_PROGRESS_COLUMNS,
							{Int64GetDatum(durable_origin()), LSNGetDatum(round->progress)}});
	return true;
}

/* Store events and send NOTIFY in one transaction.  Returns true if events are left to store. */
static bool
store_all(void)
{
	Round round = {pg_atomic_read_u64(&database->published_lsn)};
	bool any_durable;
	bool stored_any = false;
	bool recorded = false;

	pg_read_barrier();

	/* Progress must not pass a channel that has not been recovered yet. */
	any_durable = recover_is_done() && channel_count_durable() > 0;
	if (worker_xact_begin())
	{
		find_work(&round);
		foreach_ptr(Task, task, round.tasks)
		{
			do_task(&round, task);
			stored_any |= task->id != 0;
		}
		recorded = any_durable && record_progress(&round, stored_any);
		if (stored_any)
			fault_point("stored");
		foreach_ptr(const Task, task, round.tasks)
			request_complete(&task->channel->notify, task->notify);
	}
	worker_xact_commit();

	if (stored_any)
		fault_point("applied");
	if (recorded)
		pg_atomic_write_u64(&database->stored_lsn, round.progress);
	foreach_ptr(const Task, task, round.tasks)
		if (task->id != 0)
			persist_announce(task->id, &task->stored);
	return round.behind;
}

/* Drop the durable channels that have gone unread for too long, in the caller's transaction. */
static void
drop_idle_channels(void)
{
	List *idle;

	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	idle = channel_find_idle(true, GetCurrentTimestamp());
	foreach_ptr(Channel, channel, idle)
		session_pin(channel);
	LWLockRelease(&database->lock);

	/* A channel that cannot be locked is in use, so it stays. */
	foreach_ptr(Channel, channel, idle)
	{
		int64 id = channel->options.durable_id;

		if (lock_try(LOCK_CHANNEL_NAME, channel_name_hash(NameStr(channel->name))) &&
			lock_try(LOCK_DURABLE_CHANNEL, id) && durable_try_read(id))
		{
			durable_drop(id);
			session_drop(channel);
		}
	}
}

/*
 * If it is time, delete consumed events and drop idle channels, in a transaction of its own.  That
 * transaction also checks whether recovery needs another try.  Returns true if more is left to
 * delete.
 */
static bool
purge(void)
{
	static TimestampTz purged_at;
	static bool more;
	int64 count = 0;

	if (!more && !database->purge_wanted &&
		!TimestampDifferenceExceeds(purged_at, GetCurrentTimestamp(), PURGE_INTERVAL_MS))
		return false;
	database->purge_wanted = false;
	purged_at = GetCurrentTimestamp();
	if (worker_xact_begin())
	{
		recover_reconsider();
		drop_idle_channels();
		count = purge_channels(PURGE_ROWS);
	}
	worker_xact_commit();
	vacuumer_count_purged(count);
	return more = count >= PURGE_ROWS;
}

/* One round of JOB_WRITE.  It requests the next round itself if work is left. */
Outcome
channel_writer_round(void)
{
	bool behind;
	bool unpurged;

	/* This replication origin lets the output plugin skip our rows. */
	replorigin_session_origin = DoNotReplicateId;
	fault_point("applier");
	behind = store_all();
	scheduler_request_worker();
	unpurged = purge();
	if (behind || unpurged)
		(void) job_request(JOB_WRITE);
	return OUTCOME_DONE;
}
