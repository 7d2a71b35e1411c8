/*
 * persist.c
 *	  Moving a durable channel's events from its queue to its tables.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "commands/async.h"
#include "utils/array.h"
#include "utils/datum.h"
#include "utils/pg_lsn.h"
#include "utils/timestamp.h"

#include "base/compat.h"
#include "base/local.h"
#include "base/pack.h"
#include "live/channel/cursor.h"
#include "live/channel/session.h"
#include "live/filter/objects.h"
#include "live/store/held_rows.h"
#include "live/store/persist.h"
#include "live/store/unread.h"

/* The state of storing a run of one channel's records. */
typedef struct Storing
{
	int64 id;
	ResultRow tail; /* its row of durable_tails, written back at the end */
	bool dropped;	/* if so, records are consumed but not stored */
	RowWriter *events;
	UnreadTally *unread;
	HeldRows *baselines;
	TimestampTz now;

	/* An event is held back until the next record shows whether it ends its transaction. */
	ResultRow held; /* has no columns if no event is held */
	MemoryContext held_context;
	MemoryContext scratch; /* reset after each effect of a record */
	bool at_boundary;	   /* did the last record end a transaction? */
	PersistResult result;
} Storing;

static void
add_to_tail(Storing *storing, int column, int64 amount)
{
	storing->tail.values[column] = Int64GetDatum(stored_int(&storing->tail, column) + amount);
}

/* Insert the event that is held back, if there is one. */
static void
write_held(Storing *storing)
{
	if (storing->held.ncolumns == 0)
		return;
	row_writer_write(storing->events, NULL, &storing->held);
	storing->held.ncolumns = 0;
	MemoryContextReset(storing->held_context);
}

/*
 * Give an event the next seq, count it in the tail, and hold it back.  The event that was held back
 * until now is inserted first.
 */
static void
hold_event(Storing *storing, const Event *event)
{
	MemoryContext caller;

	write_held(storing);
	add_to_tail(storing, TAIL_SEQ, 1);
	add_to_tail(storing, TAIL_EVENTS, 1);
	add_to_tail(storing, TAIL_BYTES, event_size(event));
	add_to_tail(storing, TAIL_RESETS, event->op == EVENT_RESET);
	storing->result.events++;
	unread_count(storing->unread, event, stored_int(&storing->tail, TAIL_BYTES));

	caller = MemoryContextSwitchTo(storing->held_context);
	result_add(&storing->held, Int64GetDatum(storing->id));
	event_to_row(stored_int(&storing->tail, TAIL_SEQ), event, &storing->held);

	/* The event's last column, its rank, is also the table's last. */
	storing->held.values[ROW_RANK] = storing->held.values[ROW_BYTES];
	storing->held.nulls[ROW_RANK] = storing->held.nulls[ROW_BYTES];
	storing->held.ncolumns = ROW_BYTES;
	result_add(&storing->held, storing->tail.values[TAIL_BYTES]);
	result_add(&storing->held, storing->tail.values[TAIL_EVENTS]);
	result_add(&storing->held, TimestampTzGetDatum(storing->now));
	storing->held.ncolumns = NUM_ROW_COLUMNS;
	MemoryContextSwitchTo(caller);
}

/* Set a pass-by-value column of a stored subscription, unless the row is gone or has that value. */
static void
set_column(int64 id, int64 subscription, int column, Datum value)
{
	foreach_stored(scan, STORED_SUBSCRIPTIONS, (int64[]){id, subscription}, 2, false)
		if (scan.row.values[column] != value)
		{
			scan.row.values[column] = value;
			stored_update(&scan);
		}
}

/*
 * Note that a subscription to a query holds no rows, after a reset or before its first rows.  In
 * the second case those have this shape, and otherwise it is zero.
 */
static void
clear_query(Storing *storing, int64 subscription, int64 shape)
{
	foreach_stored(scan, STORED_SUBSCRIPTIONS, (int64[]){storing->id, subscription}, 2, false)
	{
		held_rows_release(storing->baselines, &scan.row);
		scan.row.values[SUB_DIGEST] = Int64GetDatum(shape);
		scan.row.values[SUB_READY] = BoolGetDatum(false);
		stored_update(&scan);
	}
}

/* Store how far a filter is behind, and which predicate it has there. */
static void
set_filter_state(int64 id, int64 subscription, const FilterState *state)
{
	foreach_stored(scan, STORED_SUBSCRIPTIONS, (int64[]){id, subscription}, 2, false)
	{
		/* The decoder does not know a plain filter's digest, which is as it was stored. */
		if (state->digest != 0)
			scan.row.values[SUB_DIGEST] = Int64GetDatum(state->digest);
		scan.row.values[SUB_RESOLVED_AT] = TimestampTzGetDatum(state->resolved_at);
		scan.row.nulls[SUB_RESOLVED_AT] = false;
		scan.row.values[SUB_BEHIND_LSN] = LSNGetDatum(state->behind_lsn);
		scan.row.nulls[SUB_BEHIND_LSN] = XLogRecPtrIsInvalid(state->behind_lsn);
		stored_update(&scan);
	}
}

/*
 * Note what a "reset" or a "ready" has told a filter's client.  A filter that is paced still holds
 * its rows, and is only owed another "ready".
 */
static void
note_filter_event(int64 id, int64 subscription, const Event *event)
{
	foreach_stored(scan, STORED_SUBSCRIPTIONS, (int64[]){id, subscription}, 2, false)
	{
		ResultRow before = scan.row;

		if (event->cause != CAUSE_PACED)
			scan.row.values[SUB_READY] = BoolGetDatum(event->op == EVENT_READY);
		scan.row.values[SUB_PACE] = Int64GetDatum(0);
		scan.row.nulls[SUB_PACE] = event->cause != CAUSE_PACED;
		scan.row.nulls[SUB_BEHIND_LSN] |= event->op == EVENT_RESET;
		if (scan.row.values[SUB_READY] != before.values[SUB_READY] ||
			memcmp(scan.row.nulls, before.nulls, NUM_SUB_COLUMNS * sizeof(bool)) != 0)
			stored_update(&scan);
	}
}

/* Replace the notes on what the names in a query or filter mean, unless they are the same. */
static void
set_names(int64 id, int64 subscription, EventText packed)
{
	const char *cursor = packed.data;
	List *notes = pack_next_strings(&cursor);

	foreach_stored(scan, STORED_SUBSCRIPTIONS, (int64[]){id, subscription}, 2, false)
	{
		int column = stored_is_query(&scan.row) ? SUB_NAMES : SUB_CLAIMS;
		Datum before = scan.row.nulls[column]
						   ? PointerGetDatum(construct_empty_array(TEXTOID))
						   : PointerGetDatum(PG_DETOAST_DATUM(scan.row.values[column]));
		List *kept = column == SUB_CLAIMS ? objects_remove_notes(array_strings(before)) : NIL;

		stored_set_strings(&scan.row, column, list_concat(kept, notes));
		if (!datumIsEqual(before, scan.row.values[column], false, -1))
			stored_update(&scan);
	}
}

/* Delete all rows of a subscription of channel "id". */
static void
remove_subscription(int64 id, int64 subscription, HeldRows *baselines)
{
	foreach_stored(scan, STORED_SUBSCRIPTIONS, (int64[]){id, subscription}, 2, false)
	{
		held_rows_release(baselines, &scan.row);
		stored_delete(&scan);
	}
	(void) stored_delete_all(STORED_BINDINGS, (int64[]){id, subscription}, 2, PG_INT64_MAX);
	(void) stored_delete_all(STORED_DORMANT, (int64[]){id, subscription}, 2, 1);
}

/* Likewise for a subscription that is not in memory, and so has nothing in the queue. */
void
persist_remove_subscription(int64 id, int64 subscription)
{
	HeldRows *baselines = held_rows_begin(id);

	remove_subscription(id, subscription, baselines);
	held_rows_end(baselines);
}

/*
 * Hash a bound value for the key of durable_bindings.  Hashing the text is enough, because equal
 * values are all stored with the text of the first to be bound.  The result is stored, so this
 * function must not change.
 */
static int64
hash_value(const char *value)
{
	uint64 hash = 0;

	/* The server's hash function would not do, since its results depend on the byte order. */
	for (const unsigned char *next = (const unsigned char *) value; *next != '\0'; next++)
		hash = hash_mix(hash + *next);
	return (int64) hash;
}

/* Insert the binding that a row of durable_steps asks for, unless its subscription has ended. */
static void
apply_bind(int64 id, const ResultRow *command)
{
	char *value = TextDatumGetCString(command->values[STEP_VALUE]);
	int64 subscription = stored_int(command, STEP_SUBSCRIPTION);

	if (stored_exists(STORED_SUBSCRIPTIONS, (int64[]){id, subscription}, 2))
		stored_insert(STORED_BINDINGS,
					  &(ResultRow){NUM_BOUND_COLUMNS,
								   {Int64GetDatum(id), command->values[STEP_SUBSCRIPTION],
									Int64GetDatum(hash_value(value)), command->values[STEP_XID],
									command->values[STEP_POSITION], CStringGetTextDatum(value)}});
}

/* Delete one binding of the value in a row of durable_steps.  A value has a row for each bind. */
static void
apply_unbind(int64 id, const ResultRow *command)
{
	char *value = TextDatumGetCString(command->values[STEP_VALUE]);
	int64 keys[] = {id, stored_int(command, STEP_SUBSCRIPTION), hash_value(value)};

	foreach_stored(scan, STORED_BINDINGS, keys, lengthof(keys), false)
	{
		if (strcmp(stored_string(&scan.row, BOUND_VALUE), value) != 0)
			continue;
		stored_delete(&scan);
		break;
	}
}

/*
 * Apply the alteration in a row of durable_steps.  The subscription is then owed a "ready".  That
 * is not noted if only a filter's expiry has changed, since recovery would reset the filter for it.
 */
static void
apply_alter(int64 id, const ResultRow *command)
{
	static const int columns[][2] = {{STEP_PARAMS, SUB_PARAMS},
									 {STEP_CLAIMS, SUB_CLAIMS},
									 {STEP_EXPIRES_AT, SUB_EXPIRES_AT},
									 {STEP_FROZEN, SUB_FROZEN},
									 {STEP_RENEWABLE, SUB_RENEWABLE}};
	int64 keys[] = {id, stored_int(command, STEP_SUBSCRIPTION)};

	foreach_stored(scan, STORED_SUBSCRIPTIONS, keys, lengthof(keys), false)
	{
		for (size_t i = 0; i < lengthof(columns); i++)
		{
			if (command->nulls[columns[i][0]])
				continue;
			scan.row.values[columns[i][1]] = command->values[columns[i][0]];
			scan.row.nulls[columns[i][1]] = false;
		}
		if (stored_is_query(&scan.row) || !command->nulls[STEP_FROZEN])
			scan.row.values[SUB_READY] = BoolGetDatum(false);
		stored_update(&scan);
	}
}

/*
 * Apply the commands that a transaction has left for channel "id" in durable_steps, and delete
 * them.  A subscribe, a resend or a mark needs nothing more than that deletion.
 */
static void
apply_transaction(int64 id, int64 xid, HeldRows *baselines)
{
	MemoryContext scratch = CHILD_CONTEXT("pushidx command");

	foreach_stored(scan, STORED_STEPS, (int64[]){id, xid}, 2, false)
	{
		MemoryContext caller = MemoryContextSwitchTo(scratch);
		char kind = DatumGetChar(scan.row.values[STEP_KIND]);

		if (kind == STEP_UNSUBSCRIBE)
			remove_subscription(id, stored_int(&scan.row, STEP_SUBSCRIPTION), baselines);
		else if (kind == STEP_ALTER)
			apply_alter(id, &scan.row);
		else if (kind == STEP_BIND)
			apply_bind(id, &scan.row);
		else if (kind == STEP_UNBIND)
			apply_unbind(id, &scan.row);
		stored_delete(&scan);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(scratch);
	}
	MemoryContextDelete(scratch);
}

/* Compare two pairs of an XID and the position of its last command, by position. */
static int
compare_transactions(const ListCell *a, const ListCell *b)
{
	return event_compare_ids((int64 *) lfirst(a) + 1, (int64 *) lfirst(b) + 1);
}

/*
 * Store the event for a mark whose commit the decoder will never see.  The resets that follow carry
 * its boundary, unless the channel has no subscription.
 */
static void
store_mark(int64 id, int64 number)
{
	Event event = {EVENT_READY, CAUSE_MARK, !stored_exists(STORED_SUBSCRIPTIONS, &id, 1),
				   .commit_pos = {1}};

	event.texts[FIELD_DETAIL] = event_text(psprintf(INT64_FORMAT, number));
	persist_event(id, &event);
}

/*
 * Apply all of a channel's commands in durable_steps.  The recovery worker does so when the decoder
 * will never see their commits.  The order of those commits is lost, so the transactions are taken
 * in the order of their last commands, which is the best approximation.
 */
void
persist_commands(int64 id)
{
	List *transactions = NIL;
	List *marks = NIL;
	int64 *last = NULL;
	HeldRows *baselines = held_rows_begin(id);

	foreach_stored(scan, STORED_STEPS, &id, 1, false)
	{
		if (last == NULL || last[0] != stored_int(&scan.row, STEP_XID))
			transactions = lappend(transactions, last = palloc(2 * sizeof(int64)));
		last[0] = stored_int(&scan.row, STEP_XID);
		last[1] = stored_int(&scan.row, STEP_POSITION);
		if (DatumGetChar(scan.row.values[STEP_KIND]) == STEP_MARK)
		{
			marks = lappend(marks, palloc(sizeof(int64)));
			*(int64 *) llast(marks) = stored_int(&scan.row, STEP_SUBSCRIPTION);
		}
	}

	list_sort(transactions, compare_transactions);
	foreach_ptr(int64, xid, transactions)
		apply_transaction(id, *xid, baselines);
	held_rows_end(baselines);
	foreach_ptr(int64, number, marks)
		store_mark(id, *number);
}

/*
 * Change the stored subscriptions as a control event or an internal record demands, for the
 * subscription id or XID in event->ids[index].
 */
static void
apply_effect(Storing *storing, const Event *event, int index)
{
	int64 subject = event->ids[index];
	const char *data = event->texts[FIELD_DATA].data;
	bool is_query = !OidIsValid(event->relid);

	switch (event->op)
	{
		case EVENT_RESET:
			if (is_query)
				clear_query(storing, subject, 0);
			else
				note_filter_event(storing->id, subject, event);
			break;
		case EVENT_READY:
			/* A query that has left the boundary is back in it after a restart, and is told so. */
			if (is_query || event->cause == CAUSE_REFRESH)
				set_column(storing->id, subject, SUB_READY,
						   BoolGetDatum(event->cause != CAUSE_PACED));
			else
				note_filter_event(storing->id, subject, event);
			break;
		case EVENT_REBINDING:
			set_column(storing->id, subject, SUB_READY, BoolGetDatum(false));
			break;
		case EVENT_END:
			remove_subscription(storing->id, subject, storing->baselines);
			break;
		case EVENT_COMMANDS:
			apply_transaction(storing->id, subject, storing->baselines);
			break;
		case EVENT_RESOLVED:
			set_filter_state(storing->id, subject, (const FilterState *) data);
			break;
		case EVENT_LOADING:
			clear_query(storing, subject, *(const int64 *) data);
			break;
		case EVENT_RENAMED:
			set_names(storing->id, subject, event->texts[FIELD_DATA]);
			break;
		default:
			elog(ERROR, "unexpected event op %d", (int) event->op);
	}
}

/* An EventSink that stores one record.  It ignores the queue's seq, since the tail has its own. */
static void
store_record(int64 seq, const Event *event, void *arg)
{
	Storing *storing = arg;

	storing->at_boundary = event->last_in_xact;
	storing->result.lsn = Max(storing->result.lsn, event->commit_pos.lsn);
	if (storing->dropped)
		return;

	if (event_op_is_delivered(event->op))
		hold_event(storing, event);
	if (event_op_is_row(event->op) && !OidIsValid(event->relid))
	{
		MemoryContext caller = MemoryContextSwitchTo(storing->scratch);

		held_rows_apply(storing->baselines, event, stored_int(&storing->tail, TAIL_SEQ));
		MemoryContextSwitchTo(caller);
		MemoryContextReset(storing->scratch);
	}
	if (event->op == EVENT_DISCARD)
	{
		storing->tail.values[TAIL_DISCARDED_SEQ] = storing->tail.values[TAIL_SEQ];
		storing->tail.values[TAIL_DISCARDED_BYTES] = storing->tail.values[TAIL_BYTES];
	}
	for (int i = 0; !event_op_is_row(event->op) && i < event->nids; i++)
	{
		MemoryContext caller = MemoryContextSwitchTo(storing->scratch);

		apply_effect(storing, event, i);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(storing->scratch);
	}
	if (event->last_in_xact)
	{
		storing->held.values[ROW_LAST_IN_XACT] = BoolGetDatum(true);
		write_held(storing);
	}
}

/* Read the channel's tail, and prepare for store_record(). */
static void
begin_storing(Storing *storing, int64 id)
{
	*storing = (Storing){.id = id, .now = GetCurrentTimestamp(), .at_boundary = true};
	storing->dropped = !stored_get(STORED_TAILS, id, &storing->tail);
	storing->events = stored_open(STORED_EVENTS);
	storing->unread = unread_begin();
	storing->baselines = held_rows_begin(id);
	storing->held_context = CHILD_CONTEXT("pushidx event");
	storing->scratch = CHILD_CONTEXT("pushidx effect");
}

/* Write the last event and the new tail, and note which subscriptions now have unread events. */
static void
end_storing(Storing *storing)
{
	StoredScan scan;

	write_held(storing);
	stored_close(storing->events);
	held_rows_end(storing->baselines);
	MemoryContextDelete(storing->held_context);
	MemoryContextDelete(storing->scratch);
	if (storing->dropped)
		return;

	/* If the channel was dropped and purged meanwhile, fail, or our rows would stay for ever. */
	if (!stored_find(&scan, STORED_TAILS, &storing->id, 1))
		ereport(ERROR, (errcode(ERRCODE_UNDEFINED_OBJECT),
						errmsg("a channel was dropped while its events were stored")));
	scan.row = storing->tail;
	stored_update(&scan);
	stored_end(&scan);
	storing->result.tail_bytes = stored_int(&storing->tail, TAIL_BYTES);
	storing->result.discarded_bytes = stored_int(&storing->tail, TAIL_DISCARDED_BYTES);
	unread_finish(storing->unread, storing->id, storing->result.tail_bytes);
}

/*
 * Store whole transactions from the channel's queue, and stop at the first end of a transaction
 * once "enough" records have been read.  The caller, the channel writer or the loader, is the
 * queue's reader.  So one commit both stores the records and consumes them.  After that commit, the
 * caller calls persist_announce().
 */
PersistResult
persist_channel(Channel *channel, int64 enough)
{
	QueueCursor cursor = session_cursor(channel);
	Storing storing;

	if (!cursor_has_events(&channel->queue, &cursor))
		return (PersistResult){channel, .drained = true};

	begin_storing(&storing, channel->options.durable_id);
	(void) cursor_read(&channel->queue, &cursor, enough, store_record, &storing);
	while (!storing.at_boundary &&
		   cursor_read(&channel->queue, &cursor, CURSOR_TO_BOUNDARY, store_record, &storing) > 0)
		;
	session_set_cursor(channel, &cursor);

	/* A decoder that has rewound can publish a record with an earlier LSN than the channel's. */
	if (stored_int(&storing.tail, TAIL_ORIGIN) == durable_origin())
		storing.result.lsn = Max(storing.result.lsn, DatumGetLSN(storing.tail.values[TAIL_LSN]));
	storing.tail.values[TAIL_ORIGIN] = Int64GetDatum(durable_origin());
	storing.tail.values[TAIL_LSN] = LSNGetDatum(storing.result.lsn);
	end_storing(&storing);
	if (channel->options.notify && storing.result.events > 0)
		Async_Notify(NameStr(channel->name), "");

	storing.result.channel = channel;
	storing.result.drained = !cursor_has_events(&channel->queue, &cursor);
	return storing.result;
}

/*
 * Tell the decoder, the channel's readers and its rule what a committed transaction has stored.
 * This takes an id because the commit has released the pin, and the channel may be gone.
 */
void
persist_announce(int64 id, const PersistResult *stored)
{
	Channel *channel;

	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	if ((channel = channel_find_durable(id)) != NULL)
	{
		DurableNotes *notes = &channel->durable;

		if (stored->discarded_bytes > notes->released_bytes)
			channel_set_work_list(channel, WORK_PURGE, true);
		notes->stored_bytes = Max(notes->stored_bytes, stored->tail_bytes);
		notes->released_bytes = Max(notes->released_bytes, stored->discarded_bytes);
		notes->stored_lsn = Max(notes->stored_lsn, stored->lsn);
		(void) request_raise(&channel->rule_pass);
	}
	LWLockRelease(&database->lock);
	if (stored->events > 0)
		ConditionVariableBroadcast(durable_reader_cv(id));
}

/*
 * Store an event that did not come through the queue, and leave the tail's LSN alone.  This is for
 * the recovery worker, while the channel is still hidden or while that worker is its reader.
 */
void
persist_event(int64 id, const Event *event)
{
	Storing storing;

	begin_storing(&storing, id);
	store_record(0, event, &storing);
	end_storing(&storing);
}
