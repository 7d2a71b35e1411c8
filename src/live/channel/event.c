/*
 * event.c
 *	  Events, and the flat records that queues and spools keep them in.
 */
#include "postgres.h"

#include "lib/qunique.h"
#include "utils/builtins.h"
#include "utils/pg_lsn.h"
#include "utils/timestamp.h"
#include "utils/xid8.h"

#include "base/compat.h"
#include "live/channel/event.h"

static const char *const op_names[] = {
	[EVENT_REMOVE] = "remove", [EVENT_EDIT] = "edit",	[EVENT_ADD] = "add",
	[EVENT_RESET] = "reset",   [EVENT_READY] = "ready", [EVENT_END] = "end",
};

static const char *const cause_names[] = {
	[CAUSE_NONE] = NULL,		   [CAUSE_INSERT] = "insert",	[CAUSE_UPDATE] = "update",
	[CAUSE_DELETE] = "delete",	   [CAUSE_LOAD] = "load",		[CAUSE_OVERFLOW] = "overflow",
	[CAUSE_TRUNCATE] = "truncate", [CAUSE_SCHEMA] = "schema",	[CAUSE_ACCESS] = "access",
	[CAUSE_ERROR] = "error",	   [CAUSE_UNWATCH] = "unwatch", [CAUSE_EXPIRED] = "expired",
	[CAUSE_RESEND] = "resend",	   [CAUSE_RESTART] = "restart", [CAUSE_REFRESH] = "refresh",
	[CAUSE_BOUNDARY] = "boundary", [CAUSE_MARK] = "mark",		[CAUSE_PACED] = "paced",
};

const char *
event_op_name(EventOp op)
{
	return op_names[op];
}

/* Returns the size of the event's record, which is MAXALIGNed. */
Size
event_size(const Event *event)
{
	Size size = offsetof(EventRecord, ids) + event->nids * sizeof(int64);

	for (int i = 0; i < NUM_EVENT_FIELDS; i++)
		size += event->texts[i].length;
	return MAXALIGN(size);
}

/* Flatten the event into a record, for which the caller provides event_size() bytes. */
void
event_write(const Event *event, EventRecord *record)
{
	Size size = event_size(event);
	char *text = (char *) &record->ids[event->nids];

	/* Leave no stale bytes in the padding, which may go to disk. */
	memset(record, 0, offsetof(EventRecord, commit_pos));
	memset((char *) record + size - MAXIMUM_ALIGNOF, 0, MAXIMUM_ALIGNOF);

	record->size = size;
	record->op = event->op;
	record->cause = event->cause;
	record->last_in_xact = event->last_in_xact;
	record->relid = event->relid;
	record->nids = event->nids;
	record->commit_pos = event->commit_pos;
	for (int i = 0; i < event->nids; i++)
		record->ids[i] = event->ids[i];
	for (int i = 0; i < NUM_EVENT_FIELDS; i++)
	{
		record->lengths[i] = event->texts[i].length;
		if (record->lengths[i] > 0)
			memcpy(text, event->texts[i].data, record->lengths[i]);
		text += record->lengths[i];
	}
}

/* Append the event's record to a buffer of records. */
void
event_append(const Event *event, StringInfo buffer)
{
	Size size = event_size(event);

	enlargeStringInfo(buffer, size);
	event_write(event, (EventRecord *) (buffer->data + buffer->len));
	buffer->len += size;
}

/* Returns the event of a record.  Its ids and texts point into the record. */
Event
event_read(EventRecord *record)
{
	const char *text = (const char *) &record->ids[record->nids];
	Event event = {.op = record->op,
				   .cause = record->cause,
				   .last_in_xact = record->last_in_xact,
				   .relid = record->relid,
				   .commit_pos = record->commit_pos,
				   .nids = record->nids,
				   .ids = record->ids};

	for (int i = 0; i < NUM_EVENT_FIELDS; i++)
	{
		if (record->lengths[i] > 0)
			event.texts[i] = (EventText){text, record->lengths[i]};
		text += record->lengths[i];
	}
	return event;
}

/* Returns the event of a record as one palloc'd chunk, which includes its ids and texts. */
Event *
event_copy(const EventRecord *record)
{
	Event *event = palloc(MAXALIGN(sizeof(Event)) + record->size);

	*event = event_read(memcpy((char *) event + MAXALIGN(sizeof(Event)), record, record->size));
	return event;
}

/*
 * Returns the detail for an "end" that is kept through a discard.  An ended subscription gets no
 * reset, so the detail has to say that earlier events were lost.  The note is added only once.
 */
EventText
event_detail_after_discard(EventText detail)
{
	static const char note[] = "an overflow has discarded the unread events before this one";
	size_t length = strlen(note);

	if (detail.length == 0)
		return event_text(note);
	if (detail.length >= length && memcmp(detail.data + detail.length - length, note, length) == 0)
		return detail;
	return event_text(psprintf("%.*s; %s", (int) detail.length, detail.data, note));
}

/* A qsort() comparator for int64 values. */
int
event_compare_ids(const void *a, const void *b)
{
	return (*(const int64 *) a > *(const int64 *) b) - (*(const int64 *) a < *(const int64 *) b);
}

/* Append ids to a buffer of int64 values, unless the buffer already ends in the same ones. */
void
event_add_ids(StringInfo buffer, const int64 *ids, int nids)
{
	int size = nids * sizeof(int64);

	if (size > 0 &&
		(size > buffer->len || memcmp(buffer->data + buffer->len - size, ids, size) != 0))
		appendBinaryStringInfo(buffer, (const char *) ids, size);
}

/* Sort a buffer of ids and drop its duplicates.  Returns how many ids are left. */
int
event_sort_ids(StringInfo buffer)
{
	Size count = buffer->len / sizeof(int64);

	qsort(buffer->data, count, sizeof(int64), event_compare_ids);
	count = qunique(buffer->data, count, sizeof(int64), event_compare_ids);
	buffer->len = count * sizeof(int64);
	return count;
}

/*
 * Take subscriptions out of a list of Events, in place, and return a list of the events that
 * remain.  An event that is left with no subscription is dropped, and if it was marked
 * last_in_xact, that mark moves to the event before it.  Internal records are always kept, as are
 * events for the channel as a whole.
 */
List *
events_remove(List *events, const Removal *removal)
{
	List *kept = NIL;

	foreach_ptr(Event, event, events)
	{
		bool spared =
			event->nids == 0 || event->commit_pos.lsn < removal->since ||
			!(removal->rows_only ? event_op_is_row(event->op) : event_op_is_delivered(event->op));
		int left = 0;

		for (int i = 0; i < event->nids; i++)
			if (spared ||
				(removal->ids != NULL && bsearch(&event->ids[i], removal->ids, removal->nids,
												 sizeof(int64), event_compare_ids) == NULL))
				event->ids[left++] = event->ids[i];
		event->nids = left;

		if (spared || left > 0)
			kept = lappend(kept, event);
		else if (event->last_in_xact && kept != NIL)
			((Event *) llast(kept))->last_in_xact = true;
	}
	return kept;
}

static void
add_text(ResultRow *row, EventText text)
{
	result_add_if(
		row, text.data != NULL,
		text.data != NULL ? PointerGetDatum(cstring_to_text_with_len(text.data, text.length)) : 0);
}

/* Append the columns of the SQL type pushidx.event to the row. */
void
event_to_row(int64 seq, const Event *event, ResultRow *row)
{
	bool is_commit = FullTransactionIdIsValid(event->commit_pos.xid);
	bool is_ranked =
		event_op_is_row(event->op) && event->texts[FIELD_RANK].length == sizeof(float8);
	float8 rank = 0;

	result_add(row, Int64GetDatum(seq));
	result_add(row, result_id_array(event->ids, event->nids));
	result_add_string(row, event_op_name(event->op));
	result_add_string(row, cause_names[event->cause]);
	result_add_if(row, OidIsValid(event->relid), ObjectIdGetDatum(event->relid));
	add_text(row, event->texts[FIELD_KEY]);
	add_text(row, event->texts[FIELD_NEW]);
	add_text(row, event->texts[FIELD_OLD]);
	result_add(row, LSNGetDatum(event->commit_pos.lsn));
	result_add_if(row, is_commit, FullTransactionIdGetDatum(event->commit_pos.xid));
	result_add_if(row, is_commit, TimestampTzGetDatum(event->commit_pos.time));
	result_add(row, BoolGetDatum(event->last_in_xact));
	add_text(row, is_ranked ? (EventText){NULL} : event->texts[FIELD_DETAIL]);
	if (is_ranked)
		memcpy(&rank, event->texts[FIELD_RANK].data, sizeof(rank));
	result_add_if(row, is_ranked, Float8GetDatum(rank));
}

/* Append the ids of those who would lose something if the event were discarded. */
void
event_add_losers(StringInfo buffer, const Event *event)
{
	if (event->op == EVENT_READY && event->cause == CAUSE_MARK)
		event_add_ids(buffer, &(int64){MARK_AWAITER}, 1);
	else if (event_op_is_delivered(event->op) || event->op == EVENT_LOAD)
		event_add_ids(buffer, event->ids, event->nids);
}
