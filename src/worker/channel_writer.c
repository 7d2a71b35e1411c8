/*
 * channel_writer.c
 *	  Storing durable channels' events, sending NOTIFY, and sweeping.
 *
 * The applier is the reader of durable channels' queues, so what it stores is consumed by the
 * same commit.  With that it records the point of the WAL up to which every channel is stored.
 * The decoder confirms its slot no further, and starts there after a crash.
 *
 * It runs no code of any user's, and locks no table of theirs.
 */
#include "postgres.h"

#include "commands/async.h"
#include "replication/origin.h"
#include "utils/pg_lsn.h"
#include "utils/timestamp.h"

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

/* For one channel in one transaction, give or take a transaction of the writers'. */
#define ENOUGH_EVENTS 20000

#define SWEEP_INTERVAL_MS 500
#define SWEEP_ROWS 50000

/* Recording progress writes WAL too, which must not call for recording it again. */
#define IDLE_PROGRESS_BYTES 1024

/* What a round does with one channel. */
typedef struct Visit
{
	Channel *channel; /* pinned, until the commit */
	int64 id;
	uint64 notify; /* the request that its NOTIFY completes */
	PersistResult stored;
} Visit;

typedef struct Round
{
	XLogRecPtr published; /* as the round began */
	XLogRecPtr progress;  /* how far all channels are stored, once it has committed */
	List *visits;
	bool behind; /* is there more to store? */
} Round;

static void
add_visit(Round *round, Channel *channel)
{
	Visit *visit = palloc0(sizeof(Visit));

	*visit = (Visit){channel, channel->options.durable_id, request_latest(&channel->notify)};
	session_pin(channel);
	round->visits = lappend(round->visits, visit);
}

/* A load takes events back and forth, so its queue may only seem to be empty. */
static bool
is_out_of_reach(const Channel *channel, TimestampTz now)
{
	return channel_is_durable(channel) &&
		   (channel->durable.dormant || channel->reader != 0 || channel->load.state != LOAD_IDLE ||
			channel->durable.wanted_until > now);
}

static bool
has_news(Channel *channel)
{
	return channel_is_durable(channel) ? cursor_has_events(&channel->queue, &(QueueCursor){0})
									   : request_is_pending(&channel->notify);
}

static void
find_work(Round *round)
{
	TimestampTz now = GetCurrentTimestamp();

	LWLockAcquire(&database->lock, LW_EXCLUSIVE);

	/* The decoder may have rewound meanwhile, and woken a late channel that is yet to catch up. */
	round->published = Min(round->published, pg_atomic_read_u64(&database->published_lsn));
	round->progress = round->published;
	pg_read_barrier();
	shared_list_foreach(pointer, channel_work_list(WORK_WRITE))
	{
		Channel *channel = shmem_address(pointer);

		if (!channel->closed && is_out_of_reach(channel, now))
			round->progress = Min(round->progress, channel->durable.stored_lsn);
		else if (!channel->closed && has_news(channel))
			add_visit(round, channel);
		else
			channel_set_work_list(channel, WORK_WRITE, false);
	}
	LWLockRelease(&database->lock);
}

static void
serve(Round *round, Visit *visit)
{
	Channel *channel = visit->channel;

	if (visit->id == 0)
	{
		Async_Notify(NameStr(channel->name), "");
		return;
	}
	if (session_try_read(channel) && channel->load.state == LOAD_IDLE)
		visit->stored = persist_channel(channel, ENOUGH_EVENTS);
	if (visit->stored.drained)
		visit->stored.lsn = Max(visit->stored.lsn, round->published);
	round->behind |= visit->stored.channel != NULL && !visit->stored.drained;
	round->progress = Min(round->progress, Max(visit->stored.lsn, channel->durable.stored_lsn));
}

/* Returns whether it has. */
static bool
record_progress(const Round *round, bool stored_any)
{
	XLogRecPtr recorded = pg_atomic_read_u64(&database->stored_lsn);
	ResultRow row = {NUM_PROGRESS_COLUMNS,
					 {Int64GetDatum(durable_origin()), LSNGetDatum(round->progress)}};
	static bool tidied;

	if (round->progress <= recorded + (stored_any ? 0 : IDLE_PROGRESS_BYTES))
		return false;
	if (!tidied)
		(void) stored_delete_all(STORED_PROGRESS, NULL, 0, PG_INT64_MAX);
	tidied = true;
	stored_put(STORED_PROGRESS, &row);
	return true;
}

static void
announce(const Round *round)
{
	ListCell *cell;

	foreach(cell, round->visits)
	{
		const Visit *visit = lfirst(cell);

		if (visit->id != 0)
			persist_announce(visit->id, &visit->stored);
	}
}

/* Returns whether it is still behind. */
static bool
store_all(void)
{
	Round round = {pg_atomic_read_u64(&database->published_lsn)};
	bool any_durable;
	bool stored_any = false;
	bool recorded = false;
	ListCell *cell;

	pg_read_barrier();

	/* A channel that is not in memory yet would be left behind. */
	any_durable = recover_is_done() && channel_count_durable() > 0;
	if (worker_xact_begin())
	{
		find_work(&round);
		foreach(cell, round.visits)
		{
			serve(&round, lfirst(cell));
			stored_any |= ((Visit *) lfirst(cell))->id != 0;
		}
		recorded = any_durable && record_progress(&round, stored_any);
		if (stored_any)
			fault_point("stored");
		foreach(cell, round.visits)
			request_complete(&((Visit *) lfirst(cell))->channel->notify,
							 ((Visit *) lfirst(cell))->notify);
	}
	worker_xact_commit();

	if (stored_any)
		fault_point("applied");
	if (recorded)
		pg_atomic_write_u64(&database->stored_lsn, round.progress);
	announce(&round);
	return round.behind;
}

static void
drop_idle_channels(void)
{
	List *idle;
	ListCell *cell;

	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	idle = channel_find_idle(true, GetCurrentTimestamp());
	foreach(cell, idle)
		session_pin(lfirst(cell));
	LWLockRelease(&database->lock);

	/* One that is locked is in use. */
	foreach(cell, idle)
	{
		Channel *channel = lfirst(cell);
		int64 id = channel->options.durable_id;

		if (lock_try(LOCK_CHANNEL_NAME, channel_name_hash(NameStr(channel->name))) &&
			lock_try(LOCK_DURABLE_CHANNEL, id) && durable_try_read(id))
		{
			durable_drop(id);
			session_drop(channel);
		}
	}
}

/* Returns whether there is more to do. */
static bool
sweep(void)
{
	static TimestampTz swept_at;
	static bool more;
	int64 count = 0;

	if (!more && !database->purge_wanted &&
		!TimestampDifferenceExceeds(swept_at, GetCurrentTimestamp(), SWEEP_INTERVAL_MS))
		return false;
	database->purge_wanted = false;
	swept_at = GetCurrentTimestamp();
	if (worker_xact_begin())
	{
		recover_reconsider();
		drop_idle_channels();
		count = purge_channels(SWEEP_ROWS);
	}
	worker_xact_commit();
	vacuumer_count_swept(count);
	return more = count >= SWEEP_ROWS;
}

Outcome
channel_writer_round(void)
{
	bool behind;
	bool unswept;

	/* The decoder need not look at our rows. */
	replorigin_session_origin = DoNotReplicateId;
	fault_point("applier");
	behind = store_all();
	scheduler_tend();
	unswept = sweep();
	if (behind || unswept)
		(void) job_request(JOB_WRITE);
	return OUTCOME_DONE;
}
