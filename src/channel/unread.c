/*
 * unread.c
 *	  Which subscriptions of a durable channel have unread events in its tables.
 */
#include "postgres.h"

#include "channel/unread.h"

/* The notes may cover this many subscriptions besides twice those that the channel has. */
#define SPARE_NOTES 1024

typedef struct LastEvent
{
	int64 id;
	int64 position;
	char status;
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

UnreadTally *
unread_begin(void)
{
	return positions_create(CurrentMemoryContext, 16, NULL);
}

void
unread_count(UnreadTally *tally, const Event *event, int64 position)
{
	bool found;

	for (int i = 0; i < event->nids; i++)
		positions_insert(tally, event->ids[i], &found)->position = position;
}

/* Drop the notes on events that have been consumed. */
static void
prune(UnreadNotes *notes)
{
	List *stale = NIL;
	SharedMapEntry *entry;
	uint32 position = 0;
	ListCell *cell;

	while ((entry = shared_map_iterate(&notes->last_events, &position)) != NULL)
		if ((int64) entry->value <= notes->consumed)
			stale = lappend(stale, memcpy(palloc(sizeof(*entry)), entry, sizeof(*entry)));
	foreach(cell, stale)
	{
		entry = lfirst(cell);
		shared_map_delete(&notes->last_events, entry->key, entry->value);
	}
	list_free_deep(stale);
}

/* Subscriptions that come and go must not make the notes grow for as long as nobody reads. */
static void
bound_notes(UnreadNotes *notes, int64 subscriptions)
{
	if (notes->last_events.count <= 2 * subscriptions + SPARE_NOTES)
		return;
	prune(notes);
	if (notes->last_events.count <= (3 * subscriptions + SPARE_NOTES) / 2)
		return;
	shared_map_clear(&notes->last_events);
	notes->unknown_until = notes->noted_until;
}

static void
merge(UnreadNotes *notes, UnreadTally *tally)
{
	positions_iterator iterator;
	const LastEvent *last;

	positions_start_iterate(tally, &iterator);
	while ((last = positions_iterate(tally, &iterator)) != NULL)
	{
		SharedMapEntry *entry = shared_map_find(&notes->last_events, last->id);

		if (entry != NULL)
			entry->value = last->position;
		else
			shared_map_insert(&notes->last_events, last->id, last->position);
	}
}

void
unread_finish(UnreadTally *tally, int64 channel_id, int64 tail)
{
	Channel *channel;

	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	if ((channel = channel_find_durable(channel_id)) != NULL)
	{
		channel->unread.noted_until = tail;
		merge(&channel->unread, tally);
		bound_notes(&channel->unread, channel_subscriptions(channel));
	}
	LWLockRelease(&database->lock);
	positions_destroy(tally);
}

void
unread_note_consumed(Channel *channel, int64 position)
{
	UnreadNotes *notes = &channel->unread;

	notes->consumed = Max(notes->consumed, position);
	if (notes->consumed >= notes->noted_until)
		shared_map_clear(&notes->last_events);
}

bool
unread_list_ids(const Channel *channel, StringInfo ids)
{
	const UnreadNotes *notes = &channel->unread;
	const SharedMapEntry *entry;
	uint32 position = 0;
	bool known;

	LWLockAcquire(&database->lock, LW_SHARED);
	known = notes->consumed >= notes->unknown_until;
	while ((entry = shared_map_iterate(&notes->last_events, &position)) != NULL)
		if ((int64) entry->value > notes->consumed)
			appendBinaryStringInfo(ids, (const char *) &entry->key, sizeof(int64));
	LWLockRelease(&database->lock);
	return known;
}
