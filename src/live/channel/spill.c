/*
 * spill.c
 *	  Moving a durable channel's staged events to disk while the channel writer is behind.
 */
#include "postgres.h"

#include "base/compat.h"
#include "base/local.h"
#include "live/channel/spill.h"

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
		if (event_op_is_delivered(event->op))
			event_add_ids(&ids, event->ids, event->nids);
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

/* Return a spill's events, and delete its file.  They fit in memory, since they came from there. */
static List *
read_and_delete(Spool *spool)
{
	FILE *file = spool_open(spool, 0);
	List *events = NIL;
	StringInfoData buffer;

	initStringInfo(&buffer);
	for (int64 i = 0; i < spool->nevents; i++)
		events = lappend(events, event_copy(spool_read(file, &buffer)));
	spool_close(file);
	spool_delete(spool);
	return events;
}

/*
 * Apply a removal to the spool of a placeholder, and append the placeholder to "kept" unless no
 * events remain.  If the new spool cannot be written, the remaining events are appended instead.
 */
static List *
rewrite_spill(List *kept, Event *placeholder, const Removal *removal)
{
	MemoryContext context = CHILD_CONTEXT("pushidx spill");
	MemoryContext caller = MemoryContextSwitchTo(context);
	List *events = events_remove(read_and_delete(spool_of(placeholder)), removal);
	bool stored = events != NIL && spool_store(spool_of(placeholder), events);

	MemoryContextSwitchTo(caller);
	if (!stored && events != NIL)
		return list_concat(kept, events);
	MemoryContextDelete(context);
	return stored ? lappend(kept, placeholder) : kept;
}

/* Like events_remove(), for events taken back from a queue, but also looks inside their spools. */
List *
spill_remove(List *events, const Removal *removal)
{
	List *kept = NIL;

	foreach_ptr(Event, event, events)
		kept = event->op == EVENT_LOAD ? rewrite_spill(kept, event, removal) : lappend(kept, event);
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
