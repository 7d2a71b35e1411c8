/*
 * spill.c
 *	  Keeping a durable channel's events on disk while the applier is behind.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "channel/spill.h"

static Spool *
spool_of(const Event *event)
{
	return (Spool *) event->texts[FIELD_DATA].data;
}

void
spill_staged(Queue *queue)
{
	List *events = queue_take_staged(queue);
	int first = list_length(events);
	Spool spool;
	FILE *file;
	ListCell *cell;

	while (first > 0 && ((Event *) list_nth(events, first - 1))->op != EVENT_LOAD)
		first--;
	for (int i = 0; i < first; i++)
		queue_stage(queue, list_nth(events, i));
	if (first < list_length(events))
	{
		file = spool_create(&spool);
		for_each_from(cell, events, first)
			spool_write(&spool, file, lfirst(cell));
		spool_close(file);
		queue_stage_load(queue, ((Event *) list_nth(events, first))->moment, &spool);
	}
	list_free_deep(events);
}

/* Write the spool anew.  It is of a size that has been in memory before. */
static void
strike_spool(Spool *spool, const Strike *strike)
{
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "pushidx spill", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	FILE *file = spool_open(spool, 0);
	List *events = NIL;
	StringInfoData buffer;
	ListCell *cell;

	initStringInfo(&buffer);
	for (int64 i = 0; i < spool->nevents; i++)
		events = lappend(events, event_copy(spool_read(file, &buffer)));
	spool_close(file);
	spool_delete(spool);

	if ((events = events_strike(events, strike)) != NIL)
	{
		file = spool_create(spool);
		foreach(cell, events)
			spool_write(spool, file, lfirst(cell));
		spool_close(file);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
}

List *
spill_strike(List *events, const Strike *strike)
{
	ListCell *cell;

	foreach(cell, events)
	{
		const Event *event = lfirst(cell);

		if (event->op != EVENT_LOAD)
			continue;
		strike_spool(spool_of(event), strike);
		if (spool_of(event)->nevents == 0)
			events = foreach_delete_current(events, cell);
	}
	return events_strike(events, strike);
}

void
spill_discard(List *events)
{
	ListCell *cell;

	foreach(cell, events)
		if (((Event *) lfirst(cell))->op == EVENT_LOAD)
			spool_delete(spool_of(lfirst(cell)));
}
