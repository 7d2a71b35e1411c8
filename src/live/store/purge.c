/*
 * purge.c
 *	  Deleting the stored rows that nobody needs: consumed events, and dropped channels' rows.
 *
 * Readers only move a cursor, so that their transactions stay small, and never have to step
 * over the dead entries at the start of the index.
 */
#include "postgres.h"

#include "utils/hsearch.h"
#include "utils/timestamp.h"

#include "live/store/durable.h"
#include "live/store/purge.h"
#include "live/store/unread.h"

#define READER_GRACE_MS 2000
#define TURNS_PER_SWEEP 16

/* How far this process has got with a channel.  It does not outlive a failed transaction. */
typedef struct Swept
{
	int64 id;
	int64 consumed;
	int64 discarded;
} Swept;

static Swept *
find_marks(int64 id, HASHACTION action)
{
	static HTAB *marks;
	Swept *purged;
	bool found;

	if (marks == NULL)
		marks = hash_create("pushidx sweeps", 16,
							&(HASHCTL){.keysize = sizeof(int64), .entrysize = sizeof(Swept)},
							HASH_ELEM | HASH_BLOBS);
	if ((purged = hash_search(marks, &id, action, &found)) != NULL && !found)
		*purged = (Swept){id};
	return purged;
}

/* Delete the events after a mark and up to a seq, and move the mark. */
static int64
sweep_events(int64 id, int64 *mark, int64 until, bool keep_ends, int64 limit)
{
	int64 count = 0;
	StoredScan scan;

	if (*mark >= until)
		return 0;
	stored_begin(&scan, STORED_EVENTS, (int64[]){id, *mark}, 2, true);
	for (; count < limit && *mark < until; count++)
	{
		*mark = stored_next(&scan) ? stored_int(&scan.row, ROW_SEQ) : PG_INT64_MAX;
		if (*mark > until)
			*mark = until;
		else if (!keep_ends || !durable_is_end(&scan.row))
			stored_delete(&scan);
	}
	stored_end(&scan);
	return count;
}

static int64
sweep_live(int64 id, int64 limit)
{
	DurableState state;
	Swept *purged;
	Channel *channel;
	int64 count;

	if (!durable_state(id, &state))
		return 0;
	purged = find_marks(id, HASH_ENTER);
	count = sweep_events(id, &purged->consumed, state.consumed.seq, false, limit);
	purged->discarded = Max(purged->discarded, state.consumed.seq);
	count += sweep_events(id, &purged->discarded, state.discarded.seq, true, limit - count);
	count += unread_recall(id, limit - count);

	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	if ((channel = channel_find_durable(id)) != NULL)
	{
		/* For a while after a reader has been, it may commit, and its own figure is the better. */
		bool in_use = !TimestampDifferenceExceeds(channel->durable.last_read, GetCurrentTimestamp(),
												  READER_GRACE_MS);

		channel_note_consumed(channel, state.consumed.bytes);
		if (!in_use)
			channel->durable.released_bytes = durable_released(&state).bytes;
		if (count >= limit || !in_use)
			channel_set_work_list(channel, WORK_PURGE, count >= limit);
	}
	LWLockRelease(&database->lock);
	return count;
}

/* It takes both the step and the tail: a restore may be about to bring the rest. */
static bool
is_dropped(int64 id)
{
	return stored_exists(STORED_STEPS, (int64[]){id, 0}, 2) && stored_exists(STORED_TAILS, &id, 1);
}

static int64
sweep_dropped(int64 id, int64 limit)
{
	static const StoredTable bulky[] = {STORED_EVENTS, STORED_SUBSCRIPTIONS, STORED_BINDINGS,
										STORED_DORMANT};
	static const StoredTable rest[] = {STORED_STEPS, STORED_CURSORS, STORED_TAILS};
	int64 count = 0;

	if (!durable_try_read(id))
		return 0;
	for (size_t i = 0; i < lengthof(bulky); i++)
		count += stored_delete_all(bulky[i], &id, 1, limit - count);

	/* These are what leads here, so they go last, and together. */
	for (size_t i = 0; i < lengthof(rest) && count < limit; i++)
		(void) stored_delete_all(rest[i], &id, 1, PG_INT64_MAX);
	(void) find_marks(id, HASH_REMOVE);
	return count;
}

/* Few channels have steps at any one time. */
static int64
sweep_all_dropped(int64 limit)
{
	int64 count = 0;

	for (int64 id = 0; count < limit && (id = stored_next_key(STORED_STEPS, id)) != 0;)
		if (is_dropped(id))
			count += sweep_dropped(id, limit - count);
	return count;
}

static int64
sweep_work_list(int64 limit)
{
	int64 count = 0;
	int64 *ids;
	int nids = 0;

	LWLockAcquire(&database->lock, LW_SHARED);
	ids = palloc(channel_work_list(WORK_PURGE)->count * sizeof(int64));
	shared_list_foreach(pointer, channel_work_list(WORK_PURGE))
		ids[nids++] = ((Channel *) shmem_address(pointer))->options.durable_id;
	LWLockRelease(&database->lock);

	for (int i = 0; i < nids && count < limit; i++)
		count += sweep_live(ids[i], limit - count);
	return count;
}

/* Nothing tells of a reader that commits long after it has read, so each channel gets a turn. */
static int64
sweep_in_turn(int64 limit)
{
	static int64 last;
	int64 count = 0;

	for (int i = 0; i < TURNS_PER_SWEEP && count < limit; i++)
	{
		if ((last = stored_next_key(STORED_TAILS, last)) == 0)
			break;
		count += sweep_live(last, limit - count);
	}
	return count;
}

int64
purge_channels(int64 limit)
{
	int64 count = sweep_all_dropped(limit);

	count += sweep_work_list(limit - count);
	return count + sweep_in_turn(limit - count);
}
