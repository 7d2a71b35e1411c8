/*
 * missed.c
 *	  Sending the changes that a filter has missed while it was behind.
 *
 * The changes are read from the history and merged by key, so that the subscriber's code sees only
 * the first and the last version of a row.  The events are chosen as live/route/route.c does.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "base/compat.h"
#include "base/local.h"
#include "base/pack.h"
#include "live/catchup/history_file.h"
#include "live/catchup/history_index.h"
#include "live/catchup/missed.h"
#include "live/filter/filter.h"
#include "live/subscription/payload.h"

/* In place of a position: the key had no row. */
#define NO_ROW (-1)

/* missed_send_stretch() merges whole transactions until they have changed this many keys. */
#define STRETCH_KEYS 16

/*
 * A key takes about 100 bytes while it is being merged.  From the first of these numbers on, keys
 * that cannot have an event are left out.  The filter is reset if there are more than the second.
 */
#define MANY_KEYS 100000
#define MAX_KEYS 3000000

/* What some changes have done to one key, as the positions of the records with its versions. */
typedef struct KeyChange
{
	RowDigest128 key; /* hash key */
	int64 versions[NUM_VERSIONS];
	bool is_repeated; /* has more than one change touched the key? */
} KeyChange;

/* A predicate, ready to be evaluated. */
typedef struct Predicate
{
	const LoadItem *item;
	Filter *filter;
	int last_column; /* the highest attnum that it or its events need */
} Predicate;

struct Missed
{
	Refresh *refresh;
	const TableInfo *table;
	MemoryContext context;
	MemoryContext group_context; /* reset after the changes that are merged together */
	MemoryContext row_context;	 /* reset after each record or key */
	HistoryReader *reader;
	TupleTableSlot *slots[NUM_VERSIONS];
	List *predicates;
	Bitmapset *columns; /* those that events carry; NULL until the first event */
	Payload *payload;
	Payload *key_payload;
	HTAB *settled;	   /* digests of the keys for missed_has_settled() */
	XLogRecPtr commit; /* of the change that is being sent; invalid for a net effect of several */
};

/* The changes that are being merged. */
typedef struct Merge
{
	HTAB *by_key;
	List *changes; /* the KeyChanges, in the order of their first change */
} Merge;

/* Prepare to send changes to a table as the events of a task. */
Missed *
missed_begin(Refresh *refresh, const TableInfo *table)
{
	Missed *missed = palloc(sizeof(Missed));

	*missed = (Missed){refresh,
					   table,
					   CurrentMemoryContext,
					   CHILD_CONTEXT("pushidx missed changes"),
					   CHILD_CONTEXT("pushidx missed row"),
					   history_file_open()};
	for (int version = 0; version < NUM_VERSIONS; version++)
		missed->slots[version] =
			ExecStoreAllNullTuple(MakeSingleTupleTableSlot(table->desc, &TTSOpsVirtual));
	missed->settled =
		HASH_CREATE("pushidx settled keys", 16, RowDigest128, RowDigest128, CurrentMemoryContext);
	return missed;
}

/* Return an item's predicate, and compile it on first use.  With no item, it accepts no row. */
static const Predicate *
find_predicate(Missed *missed, const LoadItem *item)
{
	static const Predicate nothing;
	const Template *template;
	MemoryContext caller;
	Predicate *predicate;
	Filter *filter = NULL;

	if (item == NULL)
		return &nothing;
	template = item->template;

	/* A feed can have many predicates, and is sent its changes under the latest. */
	for (int i = list_length(missed->predicates) - 1; i >= 0; i--)
	{
		if ((predicate = list_nth(missed->predicates, i))->item == item)
			return predicate;
		if (predicate->item->template == template)
			filter = predicate->filter;
	}
	caller = MemoryContextSwitchTo(missed->context);
	predicate = palloc(sizeof(Predicate));
	*predicate =
		(Predicate){item, filter != NULL ? filter : filter_compile(template, missed->table),
					bms_prev_member(bms_join(template_columns_read(template, missed->table),
											 template_columns(template, USE_POLICY)),
									-1)};
	missed->predicates = lappend(missed->predicates, predicate);
	if (missed->columns == NULL)
	{
		missed->columns = template_payload(template, missed->table);
		missed->payload = payload_compile(missed->table, missed->columns);
		missed->key_payload = payload_compile(missed->table, missed->table->key);
	}
	MemoryContextSwitchTo(caller);
	return predicate;
}

/* Was a value bound at the change that is being sent?  For a net effect, any time will do. */
static bool
is_within(const Missed *missed, BoundSpan span)
{
	return XLogRecPtrIsInvalid(missed->commit) ||
		   (span.after < missed->commit && missed->commit <= span.until);
}

/* Does a predicate accept a row, which may be NULL? */
static bool
accepts(const Missed *missed, const Predicate *predicate, TupleTableSlot *row)
{
	ValueList bound;
	bool is_bound;

	if (row == NULL || predicate->item == NULL)
		return false;
	bound = predicate->item->held;
	is_bound = predicate->item->template->bind_on == 0;
	for (int i = 0; i < bound.count && !is_bound; i++)
		is_bound = filter_value_is_bound(predicate->filter, pack_next(&bound.values), row) &&
				   is_within(missed, predicate->item->spans[i]);
	return is_bound && filter_accepts(predicate->filter, predicate->item->constants, row);
}

/* Does a predicate's policy accept a row? */
static bool
may_see(const Predicate *predicate, TupleTableSlot *row)
{
	return predicate->item != NULL &&
		   filter_may_see(predicate->filter, predicate->item->constants, row);
}

/*
 * Would a predicate accept a version of a row, which has existed under the "actual" one?  The
 * subscriber's code must not meet a version that was hidden then, so the policy alone judges that.
 */
static bool
would_accept(const Missed *missed, const Predicate *predicate, const Predicate *actual,
			 TupleTableSlot *row)
{
	return row != NULL &&
		   (may_see(actual, row) ? accepts(missed, predicate, row) : may_see(predicate, row));
}

/* Raise the error for changes that were kept before their table was altered. */
static void
report_altered(const Missed *missed)
{
	missed->refresh->is_comparing = true;
	ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					errmsg("table \"%s\" has been altered since some of its rows changed",
						   missed->table->name)));
}

/* Return the record at a position, or NULL if it is of another table; see history_file_read(). */
static HistoryRecord *
read_record(const Missed *missed, int64 position, int64 *next)
{
	bool was_comparing = missed->refresh->is_comparing;
	HistoryRecord *record;

	/* A history that cannot be read is no fault of the filter, which is reset rather than ended. */
	CHECK_FOR_INTERRUPTS();
	missed->refresh->is_comparing = true;
	record = history_file_read(missed->reader, position, missed->table->relid, next);
	if (record != NULL && !history_file_fits(record, missed->table->desc))
		report_altered(missed);
	missed->refresh->is_comparing = was_comparing;
	return record;
}

/* Raise the error for changes to too many keys. */
static void
report_overflow(const Missed *missed)
{
	missed->refresh->is_comparing = true;
	missed->refresh->task->cause = CAUSE_OVERFLOW;
	ereport(ERROR, (errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
					errmsg("too many rows of table \"%s\" have changed", missed->table->name)));
}

/*
 * True if an item is known to reject a version from a record.  The version may be one that nobody
 * could see, so only a predicate that is TRUST_SAFE is tried.
 */
static bool
surely_rejects(Missed *missed, const LoadItem *item, const HistoryRecord *record,
			   TupleTableSlot *row)
{
	const Predicate *predicate = find_predicate(missed, item);

	missed->commit = InvalidXLogRecPtr;
	return (item == NULL || item->template->trust == TRUST_SAFE) &&
		   record->natts >= predicate->last_column && !accepts(missed, predicate, row);
}

/*
 * Merge a record into a group.  An update that changes the key ends one row and begins another.
 *
 * A version that both predicates reject is as good as no row, so a key need not be in the group
 * until it has another.  That can only turn an event's cause from "insert" to "update" or back.
 */
static void
merge_record(Missed *missed, Merge *group, HistoryRecord *record, int64 position,
			 const LoadItem *before, const LoadItem *after)
{
	KeyChange *previous = NULL;

	if (group->by_key == NULL)
		group->by_key =
			HASH_CREATE("pushidx missed keys", 16, RowDigest128, KeyChange, missed->group_context);
	for (Version version = 0; version < NUM_VERSIONS; version++)
	{
		TupleTableSlot *row = history_file_row(record, version, missed->slots[version]);
		MemoryContext caller;
		RowDigest128 key;
		KeyChange *change;
		bool found;

		if (row == NULL)
			continue;
		key = history_file_key(row, missed->table->key);
		if (list_length(group->changes) >= MANY_KEYS &&
			hash_search(group->by_key, &key, HASH_FIND, NULL) == NULL &&
			surely_rejects(missed, before, record, row) &&
			surely_rejects(missed, after, record, row))
			continue;
		if (list_length(group->changes) > MAX_KEYS)
			report_overflow(missed);
		change = hash_search(group->by_key, &key, HASH_ENTER, &found);
		if (!found)
		{
			*change =
				(KeyChange){key, {[VERSION_OLD] = version == VERSION_OLD ? position : NO_ROW}};
			caller = MemoryContextSwitchTo(missed->group_context);
			group->changes = lappend(group->changes, change);
			MemoryContextSwitchTo(caller);
		}
		change->is_repeated |= found && change != previous;
		change->versions[VERSION_NEW] = version == VERSION_NEW ? position : NO_ROW;
		previous = change;
	}
}

static RowJson
encode(Payload *payload, const TupleTableSlot *row)
{
	return payload_encode(payload, row->tts_values, row->tts_isnull, NULL);
}

/* Send one event, which is like "model" but for its op.  A "remove" for a refresh has no row. */
static void
send_event(const Missed *missed, Event model, EventOp op, TupleTableSlot *const *rows)
{
	RowJson json = {0};

	model.op = op;
	if (model.cause == CAUSE_REFRESH)
		model.commit_pos = (CommitPosition){0};
	if (op != EVENT_ADD)
		json = encode(model.cause == CAUSE_REFRESH ? missed->key_payload : missed->payload,
					  rows[VERSION_OLD]);
	if (op != EVENT_ADD && model.cause != CAUSE_REFRESH)
		model.texts[FIELD_OLD] = json.row;
	if (op != EVENT_REMOVE)
	{
		json = encode(missed->payload, rows[VERSION_NEW]);
		model.texts[FIELD_NEW] = json.row;
	}
	model.texts[FIELD_KEY] = json.key;
	refresh_add_event(&model, missed->refresh);
}

/*
 * May a template reject a row's old version only because its cached function has not met those
 * values?  It has met those of the new version.
 */
static bool
may_have_forgotten(const Template *template, TupleTableSlot *const *rows)
{
	return template->cached.kind != CACHED_NOTHING &&
		   (rows[VERSION_NEW] == NULL ||
			history_file_any_changed(rows, template_columns(template, USE_FILTER | USE_POLICY)));
}

/*
 * Send the events for one key.  The subscriber holds its old version if "before" accepts that, and
 * is to hold the new one if "after" does.  "is_exact" says that the predicate changed at this very
 * commit, rather than at some time between the two versions.
 *
 * A row that has crossed only because the predicate has changed gets the cause "refresh", whatever
 * else has happened to it.  So nothing is told of a change to a row that is now hidden.  A feed
 * gets no such events, but a row that may have been deleted in its sight is removed by its key.
 */
static void
send_key(Missed *missed, Event event, TupleTableSlot *const *rows, const Predicate *before,
		 const Predicate *after, bool is_exact)
{
	const Template *template = after->item->template;
	bool held = accepts(missed, before, rows[VERSION_OLD]);
	bool wanted = accepts(missed, after, rows[VERSION_NEW]);
	bool has_crossed = before != after && held != wanted &&
					   would_accept(missed, after, before, rows[VERSION_OLD]) == wanted;

	if (template->initial && before != after && rows[VERSION_NEW] != NULL)
	{
		RowDigest128 digest = history_file_key(rows[VERSION_NEW], missed->table->key);

		(void) hash_search(missed->settled, &digest, HASH_ENTER, NULL);
	}
	if (is_exact && held && may_have_forgotten(template, rows))
		has_crossed = false;
	if (has_crossed && held && !template->initial &&
		(is_exact || would_accept(missed, before, after, rows[VERSION_NEW])))
		return;
	if (has_crossed && (held || template->initial))
		event.cause = CAUSE_REFRESH;

	if (held && wanted &&
		!history_file_any_changed(rows, template_columns(template, USE_SPLIT | USE_BIND)))
	{
		if (history_file_any_changed(rows, missed->columns))
			send_event(missed, event, EVENT_EDIT, rows);
		return;
	}
	if (held)
		send_event(missed, event, EVENT_REMOVE, rows);
	if (wanted)
		send_event(missed, event, EVENT_ADD, rows);
}

/* Read the versions of a key's row, and call send_key(). */
static void
send_change(Missed *missed, const KeyChange *change, const Predicate *before,
			const Predicate *after, bool is_exact)
{
	Event event = {.relid = missed->table->relid};
	TupleTableSlot *rows[NUM_VERSIONS] = {0};
	int64 next;

	for (Version version = 0; version < NUM_VERSIONS; version++)
	{
		HistoryRecord *record;

		if (change->versions[version] == NO_ROW)
			continue;
		record = read_record(missed, change->versions[version], &next);
		if (record->natts < Max(before->last_column, after->last_column))
			report_altered(missed);
		rows[version] = history_file_row(record, version, missed->slots[version]);
		event.cause = record->cause;
		event.commit_pos = record->commit_pos;
	}
	missed->commit = is_exact ? event.commit_pos.lsn : InvalidXLogRecPtr;
	if (change->is_repeated)
		event.cause = rows[VERSION_OLD] == NULL	  ? CAUSE_INSERT
					  : rows[VERSION_NEW] == NULL ? CAUSE_DELETE
												  : CAUSE_UPDATE;

	/* The last change to a deleted row has not been read, and may be that of a later commit. */
	if (change->is_repeated && rows[VERSION_NEW] == NULL && !is_exact)
		event.commit_pos = (CommitPosition){0};
	if (missed->refresh->is_per_row)
		sandbox_start_filter_clock();
	send_key(missed, event, rows, before, after, is_exact);
	if (missed->refresh->is_per_row)
		sandbox_stop_clock();
}

/* Send a group's changes, and empty it.  The current memory context is the row's. */
static void
send_group(Missed *missed, Merge *group, const LoadItem *before, const LoadItem *after,
		   bool is_exact)
{
	foreach_ptr(const KeyChange, change, group->changes)
	{
		send_change(missed, change, find_predicate(missed, before), find_predicate(missed, after),
					is_exact);
		MemoryContextReset(missed->row_context);
	}
	*group = (Merge){0};
	MemoryContextReset(missed->group_context);
}

/* Call history_index_select().  As in read_record(), an error is no fault of the filter. */
static Selection
select_records(const Missed *missed, int64 from, int64 to, const LoadItem *before,
			   const LoadItem *after)
{
	bool was_comparing = missed->refresh->is_comparing;
	Selection selection;

	missed->refresh->is_comparing = true;
	selection = history_index_select(missed->table, before, after, from, to,
									 missed->refresh->batch->history_position);
	missed->refresh->is_comparing = was_comparing;
	return selection;
}

/*
 * Send the history between two positions, as one net effect or, if "by_commit", one transaction at
 * a time.  "before" may be NULL for a net effect.  Returns false if the table is known to have no
 * changes there.
 */
static bool
send_selected(Missed *missed, int64 from, int64 to, const LoadItem *before, const LoadItem *after,
			  bool by_commit)
{
	Selection selection = select_records(missed, from, to, before, after);
	MemoryContext caller = MemoryContextSwitchTo(missed->row_context);
	bool gets_each_change = by_commit && template_gets_each_change(before->template) &&
							template_gets_each_change(after->template);
	int64 commit_start = from; /* of the group's transaction; unchanged for a net effect */
	Merge group = {0};
	bool any;

	for (int64 position = from, next; (position = history_index_next(&selection, position)) < to;
		 position = next)
	{
		HistoryRecord *record = read_record(missed, position, &next);

		if (by_commit && record != NULL && group.changes != NIL &&
			(gets_each_change || record->commit_start != commit_start))
		{
			send_group(missed, &group, commit_start == from ? before : after, after, true);
			record = read_record(missed, position, &next);
		}
		if (record != NULL)
		{
			commit_start = by_commit ? record->commit_start : from;
			merge_record(missed, &group, record, position, before, after);
		}
		MemoryContextReset(missed->row_context);
	}
	any = group.changes != NIL || selection.may_skip_changes;
	send_group(missed, &group, commit_start == from ? before : after, after, by_commit);
	MemoryContextSwitchTo(caller);
	return any;
}

/*
 * Send the net effect of the history between two positions.  Returns false if the table is known to
 * have no changes there.
 */
bool
missed_send_net_effect(Missed *missed, int64 from, int64 to, const LoadItem *before,
					   const LoadItem *after)
{
	return send_selected(missed, from, to, before, after, false);
}

/*
 * Send each transaction between two positions by itself, as a feed would have got it.  The
 * predicate has changed, if at all, with the transaction that begins at "from".
 */
void
missed_send_commits(Missed *missed, int64 from, int64 to, const LoadItem *before,
					const LoadItem *after)
{
	(void) send_selected(missed, from, to, before, after, true);
}

/*
 * Send the history between two points under one predicate, but stop soon after a deadline.  Returns
 * the point up to which it has been sent.  That lies between two transactions, unless the filter
 * gets each change and its channel need not store the point.
 */
HistoryPoint
missed_send_stretch(Missed *missed, HistoryPoint from, HistoryPoint to, const LoadItem *item,
					TimestampTz deadline)
{
	MemoryContext caller = MemoryContextSwitchTo(missed->row_context);
	bool is_durable = channel_is_durable(live_query_channel(missed->refresh->query));
	int enough = item->template->initial ? STRETCH_KEYS : 1;
	HistoryRecord last = {.commit_start = -1, .commit_pos = {from.lsn}};
	Merge group = {0};

	for (int64 next; from.position < to.position; MemoryContextReset(missed->row_context))
	{
		HistoryRecord *record = read_record(missed, from.position, &next);
		bool is_between = record != NULL && record->commit_start != last.commit_start;

		if (is_between)
			from.lsn = last.commit_pos.lsn;
		if (record != NULL && list_length(group.changes) >= enough &&
			(is_between || template_gets_each_change(item->template)))
		{
			send_group(missed, &group, item, item, !item->template->initial);
			if ((is_between || !is_durable) && GetCurrentTimestamp() > deadline)
				break;
			continue;
		}
		if (record != NULL)
		{
			last = *record;
			merge_record(missed, &group, record, from.position, item, item);
		}
		from.position = next;
	}
	send_group(missed, &group, item, item, !item->template->initial);
	MemoryContextSwitchTo(caller);
	return from.position < to.position ? from : to;
}

/* Has a row on which the two predicates differ had its events already, because it has changed? */
bool
missed_has_settled(const Missed *missed, const TupleTableSlot *row)
{
	RowDigest128 digest = history_file_key(row, missed->table->key);

	return hash_search(missed->settled, &digest, HASH_FIND, NULL) != NULL;
}

/* Does an item's predicate accept a row? */
bool
missed_accepts(Missed *missed, const LoadItem *item, TupleTableSlot *row)
{
	bool is_accepted;

	if (missed->refresh->is_per_row)
		sandbox_start_filter_clock();
	is_accepted = accepts(missed, find_predicate(missed, item), row);
	if (missed->refresh->is_per_row)
		sandbox_stop_clock();
	return is_accepted;
}
