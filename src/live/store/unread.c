/*
 * unread.c
 *	  Tracking which subscriptions of a durable channel have unread events in its tables.
 */
#include "postgres.h"

#include "utils/array.h"

#include "live/store/unread.h"

/*
 * UnreadNotes.last_events is pruned when its size exceeds twice the number of the channel's
 * subscriptions by more than this.
 */
#define SPARE_NOTES 1024

/* An entry of an UnreadTally. */
typedef struct LastEvent
{
	int64 id;
	int64 position;
	char status; /* for simplehash */
} LastEvent;

#define SH_PREFIX positions
#define SH_ELEMENT_TYPE LastEvent
#define SH_KEY_TYPE int64
#define SH_KEY id
#define SH_HASH_KEY(table, key) (hash_mix(key) >> 32)
#define SH_EQUAL(table, a, b) ((a) == (b))
#define SH_SCOPE static inline
#define SH_DECLARE
#define SH_DEFINE
#include "lib/simplehash.h"

/* Returns an empty tally. */
UnreadTally *
unread_begin(void)
{
	return positions_create(CurrentMemoryContext, 16, NULL);
}

/* Record that the event, which ends at this position, is now the last for its subscriptions. */
void
unread_count(UnreadTally *tally, const Event *event, int64 position)
{
	bool found;

	if (event->cause == CAUSE_MARK)
		positions_insert(tally, MARK_AWAITER, &found)->position = position;
	for (int i = 0; i < event->nids; i++)
		positions_insert(tally, event->ids[i], &found)->position = position;
}

/* Returns the ids of a channel's stored subscriptions, as a tally that serves only as a set. */
static UnreadTally *
list_subscriptions(int64 channel_id)
{
	UnreadTally *subscriptions = unread_begin();
	bool found;

	foreach_stored(scan, STORED_SUBSCRIPTIONS, &channel_id, 1, false)
		(void) positions_insert(subscriptions, stored_int(&scan.row, SUB_ID), &found);
	return subscriptions;
}

/*
 * Drop the notes on subscriptions that no longer exist.  Notes past the position stay, since they
 * may be on subscriptions that are newer than our scan of the table.
 */
static void
prune(int64 channel_id, int64 position)
{
	UnreadTally *subscriptions = list_subscriptions(channel_id);
	Channel *channel;

	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	if ((channel = channel_find_durable(channel_id)) != NULL)
	{
		SharedMap *map = &channel->unread.last_events;
		SharedMapEntry *gone = palloc(map->count * sizeof(SharedMapEntry));
		int count = 0;

		shared_map_foreach(entry, map)
			if ((int64) entry->value <= position && entry->key != MARK_AWAITER &&
				positions_lookup(subscriptions, entry->key) == NULL)
				gone[count++] = *entry;
		for (int i = 0; i < count; i++)
			shared_map_delete(map, gone[i].key, gone[i].value);
		pfree(gone);
	}
	LWLockRelease(&database->lock);
	positions_destroy(subscriptions);
}

/* Add a tally to a channel's notes, keeping the later position for each subscription. */
static void
merge(SharedMap *map, UnreadTally *tally)
{
	positions_iterator iterator;
	const LastEvent *last;

	positions_start_iterate(tally, &iterator);
	while ((last = positions_iterate(tally, &iterator)) != NULL)
	{
		SharedMapEntry *entry = shared_map_find(map, last->id);

		if (entry != NULL)
			entry->value = Max((int64) entry->value, last->position);
		else
			shared_map_insert(map, last->id, last->position);
	}
}

/*
 * Add the tally to the channel's notes, and free it.  No event in it lies past "tail".  This must
 * precede the commit that takes the events off the queue, so that the decoder always finds their
 * subscriptions either in the queue or in the notes.
 */
void
unread_finish(UnreadTally *tally, int64 channel_id, int64 tail)
{
	Channel *channel;
	bool crowded = false;

	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	if ((channel = channel_find_durable(channel_id)) != NULL)
	{
		UnreadNotes *notes = &channel->unread;

		notes->noted_until = Max(notes->noted_until, tail);
		merge(&notes->last_events, tally);
		crowded = notes->last_events.count > 2 * channel_subscriptions(channel) + SPARE_NOTES;
	}
	LWLockRelease(&database->lock);
	positions_destroy(tally);

	/* Subscriptions that come and go must not make the notes grow for as long as nobody reads. */
	if (crowded)
		prune(channel_id, tail);
}

/*
 * Set up the notes of a channel that has just been recovered, and whose tables are in this state.
 * If it has unread events, the channel writer is asked to recall them.  The recovery worker calls
 * this with Database.lock held exclusively.
 */
void
unread_start_recall(Channel *channel, const DurableState *state)
{
	UnreadNotes *notes = &channel->unread;
	DurablePosition released = durable_released(state);

	AssertLockedExclusively();
	notes->consumed = state->consumed.bytes;
	notes->noted_until = state->tail.bytes;

	/*
	 * Discarded events need no notes: each of their subscriptions has a reset among the later
	 * events.
	 */
	if (released.bytes >= state->tail.bytes)
		return;
	notes->unknown_until = state->tail.bytes;
	notes->recalled_seq = released.seq;
	channel_set_work_list(channel, WORK_PURGE, true);
	database->purge_wanted = true;
}

/* Like unread_count(), for a row of durable_events. */
static void
count_stored(UnreadTally *tally, const ResultRow *row)
{
	ArrayType *array = DatumGetArrayTypePCopy(row->values[ROW_SUBSCRIPTIONS]);
	Event event = {.nids = ArrayGetNItems(ARR_NDIM(array), ARR_DIMS(array)),
				   .ids = (int64 *) ARR_DATA_PTR(array)};

	if (!row->nulls[ROW_CAUSE] && strcmp(stored_string(row, ROW_CAUSE), "mark") == 0)
		event.cause = CAUSE_MARK;

	/* A row from a dump may have NULLs in its array, or a position that the map cannot hold. */
	if (!ARR_HASNULL(array) && stored_int(row, ROW_BYTES) > 0)
		unread_count(tally, &event, stored_int(row, ROW_BYTES));
	pfree(array);
}

/*
 * Note at most "limit" more of the events that the channel was recovered with, and return how many
 * were read.  The channel writer calls this while it purges.
 */
int64
unread_recall(int64 channel_id, int64 limit)
{
	UnreadNotes notes = {0};
	UnreadTally *tally;
	Channel *channel;
	StoredScan scan;
	int64 position = 0;
	int64 count = 0;

	LWLockAcquire(&database->lock, LW_SHARED);
	if ((channel = channel_find_durable(channel_id)) != NULL)
		notes = channel->unread;
	LWLockRelease(&database->lock);
	if (notes.consumed >= notes.unknown_until)
		return 0;

	tally = unread_begin();
	stored_begin(&scan, STORED_EVENTS, (int64[]){channel_id, notes.recalled_seq}, 2, true);
	for (; count < limit && position < notes.unknown_until && stored_next(&scan); count++)
	{
		notes.recalled_seq = stored_int(&scan.row, ROW_SEQ);
		position = stored_int(&scan.row, ROW_BYTES);
		count_stored(tally, &scan.row);
	}
	stored_end(&scan);
	unread_finish(tally, channel_id, notes.unknown_until);

	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	if ((channel = channel_find_durable(channel_id)) != NULL)
	{
		channel->unread.recalled_seq = notes.recalled_seq;
		if (count < limit)
			channel->unread.unknown_until = 0;
	}
	LWLockRelease(&database->lock);
	return count;
}

/*
 * Append to the buffer the ids of the subscriptions that have unread stored events.  Returns false
 * if recalling has not finished, and then any other subscription may have some too.
 */
bool
unread_list_ids(const Channel *channel, StringInfo ids)
{
	const UnreadNotes *notes = &channel->unread;
	bool known;

	LWLockAcquire(&database->lock, LW_SHARED);
	known = notes->consumed >= notes->unknown_until;
	shared_map_foreach(entry, &notes->last_events)
		if ((int64) entry->value > notes->consumed)
			appendBinaryStringInfo(ids, (const char *) &entry->key, sizeof(int64));
	LWLockRelease(&database->lock);
	return known;
}
