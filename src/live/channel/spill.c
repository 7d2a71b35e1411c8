/*
 * spill.c
 *	  Moving a durable channel's staged events to disk while the channel writer is behind.
 */
#include "postgres.h"

#include "base/compat.h"
#include "base/local.h"
#include "live/channel/spill.h"

/* About this much of a run's spool is in memory at a time while it is rewritten. */
#define MAX_PIECE_BYTES (INT64CONST(8) * 1024 * 1024)

static Spool *
spool_of(const Event *event)
{
	return (Spool *) event->texts[FIELD_DATA].data;
}

/* Write the events to a spool, and stage its placeholder.  Returns false if the write fails. */
static bool
stage_as_spool(Queue *queue, List *events)
{
	StringInfoData ids;
	Spool spool;

	if (!spool_store(&spool, events))
		return false;
	initStringInfo(&ids);
	foreach_ptr(const Event, event, events)
		event_add_losers(&ids, event);
	queue_stage_load(queue, ((Event *) linitial(events))->commit_pos, &spool, &ids);
	pfree(ids.data);
	return true;
}

/*
 * Move the events staged since the last placeholder to a spool, followed by "next" unless that is
 * NULL, and stage the spool's placeholder instead.  If the write fails, returns false and leaves
 * the queue as it was.
 */
bool
spill_staged(Queue *queue, const Event *next)
{
	List *events = queue_take_staged(queue);
	int first = list_length(events);
	List *spilled;
	bool stored;

	while (first > 0 && ((Event *) list_nth(events, first - 1))->op != EVENT_LOAD)
		first--;
	for (int i = 0; i < first; i++)
		queue_stage(queue, list_nth(events, i));

	spilled = list_copy_tail(events, first);
	if (next != NULL)
		spilled = lappend(spilled, unconstify(Event *, next));
	stored = spilled == NIL || stage_as_spool(queue, spilled);
	for (int i = first; !stored && i < list_length(events); i++)
		queue_stage(queue, list_nth(events, i));

	/* The transaction may end here, and only a record in memory can be marked as its last. */
	if (stored && next != NULL)
		queue_stage(queue, &(Event){.op = EVENT_COMMANDS, .commit_pos = next->commit_pos});
	list_free(spilled);
	list_free_deep(events);
	return stored;
}

/*
 * Read the next events of a spool, of which "*left" are unread.  A spill fits in memory, since it
 * came from there.  The rows of a load or a refresh need not, and so are read in pieces.
 */
static List *
read_piece(FILE *file, int64 *left)
{
	List *events = NIL;
	int64 bytes = 0;
	StringInfoData buffer;

	initStringInfo(&buffer);
	for (; *left > 0 && bytes < MAX_PIECE_BYTES; (*left)--)
	{
		EventRecord *record = spool_read(file, &buffer);

		bytes += record->cause == CAUSE_LOAD || record->cause == CAUSE_REFRESH ? record->size : 0;
		events = lappend(events, event_copy(record));
	}
	return events;
}

/* Return a placeholder that is like another, but stands for this spool. */
static Event *
copy_placeholder(const Event *placeholder, const Spool *spool)
{
	Event *copy = memcpy(palloc(sizeof(Event)), placeholder, sizeof(Event));

	copy->texts[FIELD_DATA].data = memcpy(palloc(sizeof(Spool)), spool, sizeof(Spool));
	return copy;
}

/*
 * Apply a removal to the spool of a placeholder, and append to "kept" a placeholder for each piece
 * in which events remain.  If a new spool cannot be written, its events are appended instead.
 */
static List *
rewrite_spill(List *kept, Event *placeholder, const Removal *removal)
{
	FILE *file = spool_open(spool_of(placeholder), 0);
	int64 left = spool_of(placeholder)->nevents;

	while (left > 0)
	{
		MemoryContext context = CHILD_CONTEXT("pushidx spill");
		MemoryContext caller = MemoryContextSwitchTo(context);
		List *events = events_remove(read_piece(file, &left), removal);
		Spool spool;
		bool stored;

		/* The disk may have no room for both files. */
		if (left == 0)
		{
			spool_close(file);
			spool_delete(spool_of(placeholder));
		}
		stored = events != NIL && spool_store(&spool, events);
		MemoryContextSwitchTo(caller);
		kept = stored ? lappend(kept, copy_placeholder(placeholder, &spool))
					  : list_concat(kept, events);
		if (stored || events == NIL)
			MemoryContextDelete(context);
	}
	return kept;
}

/* True if a removal may concern the events in the spool of a placeholder. */
static bool
concerns_spool(const Removal *removal, const Event *placeholder)
{
	for (int i = 0; removal->ids != NULL && i < placeholder->nids; i++)
		if (bsearch(&placeholder->ids[i], removal->ids, removal->nids, sizeof(int64),
					event_compare_ids) != NULL)
			return true;
	return removal->ids == NULL;
}

/* Like events_remove(), for events taken back from a queue, but also looks inside their spools. */
List *
spill_remove(List *events, const Removal *removal)
{
	List *kept = NIL;

	foreach_ptr(Event, event, events)
		kept = event->op == EVENT_LOAD && concerns_spool(removal, event)
				   ? rewrite_spill(kept, event, removal)
				   : lappend(kept, event);
	return events_remove(kept, removal);
}

/* Delete the spools of a list of events that has been taken back from a queue. */
void
spill_discard(List *events)
{
	foreach_ptr(Event, event, events)
		if (event->op == EVENT_LOAD)
			spool_delete(spool_of(event));
}
