/*
 * sweep.c
 *	  Deleting the stored rows that nobody needs: consumed events, and dropped channels' rows.
 *
 * Readers only move a cursor, so that their transactions stay small, and never have to step
 * over the dead entries at the start of the index.
 */
#include "postgres.h"

#include "utils/hsearch.h"

#include "base/lock.h"
#include "channel/durable.h"
#include "channel/sweep.h"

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
	Swept *swept;
	bool found;

	if (marks == NULL)
		marks = hash_create("pushidx sweeps", 16,
							&(HASHCTL){.keysize = sizeof(int64), .entrysize = sizeof(Swept)},
							HASH_ELEM | HASH_BLOBS);
	if ((swept = hash_search(marks, &id, action, &found)) != NULL && !found)
		*swept = (Swept){id};
	return swept;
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
sweep_live(int64 id, const DurableState *state, int64 limit)
{
	Swept *swept = find_marks(id, HASH_ENTER);
	int64 count = sweep_events(id, &swept->consumed, state->consumed.seq, false, limit);
	Channel *channel;

	swept->discarded = Max(swept->discarded, state->consumed.seq);
	count += sweep_events(id, &swept->discarded, state->discarded.seq, true, limit - count);

	/* With a reader at work, its own figure is the better one. */
	if (!lock_try(LOCK_DURABLE_READER, id))
		return count;
	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	if ((channel = channel_find_durable(id)) != NULL)
		channel->durable.released_bytes = durable_released(state).bytes;
	LWLockRelease(&database->lock);
	lock_release(LOCK_DURABLE_READER, id);
	return count;
}

/* The tail goes last, as it is what leads here. */
static int64
sweep_dropped(int64 id, int64 limit)
{
	static const StoredTable tables[] = {STORED_EVENTS, STORED_SUBSCRIPTIONS, STORED_BINDINGS,
										 STORED_STEPS,	STORED_CURSORS,		  STORED_TAILS};
	int64 count = 0;

	if (!durable_try_read(id))
		return 0;
	for (size_t i = 0; i < lengthof(tables) && count < limit; i++)
		count += stored_delete_all(tables[i], &id, 1, limit - count);
	(void) find_marks(id, HASH_REMOVE);
	return count;
}

int64
sweep_channels(int64 limit)
{
	int64 count = 0;
	StoredScan scan;

	stored_begin(&scan, STORED_TAILS, NULL, 0, false);
	while (count < limit && stored_next(&scan))
	{
		int64 id = stored_int(&scan.row, TAIL_CHANNEL);
		DurableState state;

		/* A restore may have brought the tail, and not yet the channel. */
		if (durable_list(id, NULL) != NIL)
			count += durable_state(id, &state) ? sweep_live(id, &state, limit - count) : 0;
		else if (stored_int(&scan.row, TAIL_ORIGIN) == durable_origin())
			count += sweep_dropped(id, limit - count);
	}
	stored_end(&scan);
	return count;
}
