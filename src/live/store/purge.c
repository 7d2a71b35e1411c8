/*
 * purge.c
 *	  Deleting the stored rows that nobody needs: consumed or discarded events, and all rows of
 *	  dropped channels.
 *
 * Readers only move a cursor, so their transactions stay small, and they never have to step over
 * the dead entries at the start of the index.  The channel writer deletes the rows later, here.
 *
 * Each function that has a "limit" visits about that many rows at most, and returns their number.
 */
#include "postgres.h"

#include "utils/timestamp.h"

#include "base/local.h"
#include "live/store/purge.h"
#include "live/store/unread.h"

/* For this long after a read, we assume that the reader's transaction may still commit. */
#define READER_GRACE_MS 2000
/* How many channels purge_in_turn() looks at in one call. */
#define TURNS_PER_PURGE 16

/*
 * How far this process has purged a channel.  The marks are not rolled back, which is safe because
 * the process does not outlive a failed transaction.
 */
typedef struct PurgeMarks
{
	int64 id;		 /* hash key */
	int64 consumed;	 /* all events up to this seq are deleted */
	int64 discarded; /* so are all events up to this seq, except for "end" */
} PurgeMarks;

/* Do a hash_search() for a channel's marks.  New marks start at zero. */
static PurgeMarks *
find_marks(int64 id, HASHACTION action)
{
	static HTAB *marks;
	PurgeMarks *entry;
	bool found;

	if (marks == NULL)
		marks = HASH_CREATE("pushidx purge marks", 16, int64, PurgeMarks, TopMemoryContext);
	if ((entry = hash_search(marks, &id, action, &found)) != NULL && !found)
		*entry = (PurgeMarks){id};
	return entry;
}

/* Delete the channel's events after the mark and up to the seq "until", and move the mark. */
static int64
purge_events(int64 id, int64 *mark, int64 until, bool keep_ends, int64 limit)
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

/*
 * Delete a channel's consumed and discarded events, and bring what shared memory knows of its
 * tables up to date.  If it has just been recovered, also go on with unread_recall().
 */
static int64
purge_channel(int64 id, int64 limit)
{
	DurableState state;
	PurgeMarks *entry;
	Channel *channel;
	int64 count;

	if (!durable_state(id, &state))
		return 0;
	entry = find_marks(id, HASH_ENTER);
	count = purge_events(id, &entry->consumed, state.consumed.seq, false, limit);
	entry->discarded = Max(entry->discarded, state.consumed.seq);
	count += purge_events(id, &entry->discarded, state.discarded.seq, true, limit - count);
	count += unread_recall(id, limit - count);

	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	if ((channel = channel_find_durable(id)) != NULL)
	{
		/* A recent reader may be about to commit, so keep the released_bytes that it has set. */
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

/*
 * True if the channel has been dropped and can be purged.  That requires its row in durable_tails
 * as well as the drop command, since a restore may have loaded the command and be about to load the
 * other tables.
 */
static bool
is_dropped(int64 id)
{
	return stored_exists(STORED_STEPS, (int64[]){id, 0}, 2) && stored_exists(STORED_TAILS, &id, 1);
}

/* Delete the rows of a dropped channel, unless a transaction is still reading it. */
static int64
purge_dropped(int64 id, int64 limit)
{
	static const StoredTable bulky[] = {STORED_EVENTS,	STORED_SUBSCRIPTIONS, STORED_BINDINGS,
										STORED_DORMANT, STORED_BASELINES,	  STORED_HELD_ROWS};
	static const StoredTable rest[] = {STORED_STEPS, STORED_CURSORS, STORED_TAILS};
	int64 count = 0;

	if (!durable_try_read(id))
		return 0;
	for (size_t i = 0; i < lengthof(bulky); i++)
		count += stored_delete_all(bulky[i], &id, 1, limit - count);

	/*
	 * is_dropped() finds the channel by these rows, so they are deleted last, and in one
	 * transaction.
	 */
	for (size_t i = 0; i < lengthof(rest) && count < limit; i++)
		(void) stored_delete_all(rest[i], &id, 1, PG_INT64_MAX);
	(void) find_marks(id, HASH_REMOVE);
	return count;
}

/*
 * Purge the dropped channels.  They are cheap to find in durable_steps, since few channels have
 * commands there at any one time.
 */
static int64
purge_all_dropped(int64 limit)
{
	int64 count = 0;

	for (int64 id = 0; count < limit && (id = stored_next_key(STORED_STEPS, id)) != 0;)
		if (is_dropped(id))
			count += purge_dropped(id, limit - count);
	return count;
}

/* Purge the channels that are on WORK_PURGE. */
static int64
purge_work_list(int64 limit)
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
		count += purge_channel(ids[i], limit - count);
	return count;
}

/*
 * Purge the next few of all channels, round robin.  A reader that commits long after it has read
 * leaves events to delete on a channel that is no longer on the work list.
 */
static int64
purge_in_turn(int64 limit)
{
	static int64 last;
	int64 count = 0;

	for (int i = 0; i < TURNS_PER_PURGE && count < limit; i++)
	{
		if ((last = stored_next_key(STORED_TAILS, last)) == 0)
			break;
		count += purge_channel(last, limit - count);
	}
	return count;
}

/*
 * Do one transaction's share of purging.  If the result reaches the limit, there may be more to do.
 */
int64
purge_channels(int64 limit)
{
	int64 count = purge_all_dropped(limit);

	AssertWorker(JOB_WRITE);
	count += purge_work_list(limit - count);
	return count + purge_in_turn(limit - count);
}
