/*
 * diff.c
 *	  Comparing a query's result with what its subscribers hold.
 */
#include "postgres.h"

#include <math.h>

#include "common/hashfn.h"
#include "executor/tuptable.h"
#include "miscadmin.h"
#include "utils/memutils.h"

#include "base/local.h"
#include "live/query/diff.h"
#include "live/query/rank.h"
#include "live/subscription/payload.h"

/* The rows' JSON is kept up to this size.  Later rows are printed again if they have to be sent. */
#define MAX_KEPT_JSON (4 * 1024 * 1024)

/* What is to be sent for a row that has not changed. */
#define NO_EVENT EVENT_READY

/* A row of the new result. */
typedef struct DiffRow
{
	EventText key;
	EventText json; /* NULL if it was not kept */
	RowDigest128 digest;
	const BaselineRow *old; /* the row with the same key that the subscribers hold, if any */
	EventOp op;
} DiffRow;

/* An entry of the hash table of all keys, old and new. */
typedef struct KeyEntry
{
	EventText key;
	const BaselineRow *old;
	int count; /* how many rows of the new result have asked for this key */
	char status;
} KeyEntry;

#define SH_PREFIX keys
#define SH_ELEMENT_TYPE KeyEntry
#define SH_KEY_TYPE EventText
#define SH_KEY key
#define SH_HASH_KEY(table, key) hash_bytes((const unsigned char *) (key).data, (key).length)
#define SH_EQUAL(table, a, b)                                                                      \
	((a).length == (b).length && memcmp((a).data, (b).data, (a).length) == 0)
#define SH_SCOPE static inline
#define SH_DECLARE
#define SH_DEFINE
#include "lib/simplehash.h"

struct Diff
{
	const Statement *statement;
	const Execution *execution;
	const Baseline *old; /* NULL if nobody holds rows */
	Payload *payload;
	TupleTableSlot *slot;
	MemoryContext scratch; /* for printing one row */
	keys_hash *keys;
	DiffRow *rows;
	float8 *ranks; /* by row; NULL unless the query has an order */
	bool all_kept; /* does every row have its JSON? */
};

/* Prepare to print the rows of a result. */
static Payload *
compile_payload(const Statement *statement, TupleDesc desc)
{
	TableInfo result = {
		.desc = desc, .columns = palloc0(desc->natts * sizeof(TableColumn)), .key = statement->key};

	for (int i = 0; i < desc->natts; i++)
		result.columns[i].json_trust = trust_json_output(TupleDescAttr(desc, i)->atttypid);
	return payload_compile(&result, desc->natts > 0 ? bms_add_range(NULL, 1, desc->natts) : NULL);
}

/* Print the next row of the result.  The texts last until the next call. */
static RowJson
print_next(Diff *diff)
{
	MemoryContext caller;
	RowJson json;

	CHECK_FOR_INTERRUPTS();
	if (!tuplestore_gettupleslot(diff->execution->rows, true, false, diff->slot))
		elog(ERROR, "a row of a query's result is missing");
	slot_getallattrs(diff->slot);
	MemoryContextReset(diff->scratch);
	caller = MemoryContextSwitchTo(diff->scratch);
	json = payload_encode(diff->payload, diff->slot->tts_values, diff->slot->tts_isnull, NULL);
	MemoryContextSwitchTo(caller);
	return json;
}

static EventText
copy_text(EventText text)
{
	return (EventText){memcpy(palloc(text.length), text.data, text.length), text.length};
}

/* Return a key's entry, after adding it if need be.  The pointer is valid until the next call. */
static KeyEntry *
enter_key(Diff *diff, EventText key)
{
	bool found;
	KeyEntry *entry = keys_insert(diff->keys, key, &found);

	if (!found)
	{
		entry->old = NULL;
		entry->count = 0;
	}
	return entry;
}

/* The key of a row that has none of its own: its digest, and how many equal rows precede it. */
static EventText
opaque_key(RowDigest128 digest, int copy)
{
	return event_text(psprintf("{\"row\":\"%016llx%016llx-%d\"}",
							   (unsigned long long) digest.halves[0],
							   (unsigned long long) digest.halves[1], copy));
}

/*
 * The key of a row whose derived key is printed like that of "copy" earlier rows.  Values that SQL
 * tells apart can have one JSON text, as NULL and 'null'::jsonb do.
 */
static EventText
numbered_key(EventText key, int copy)
{
	return event_text(psprintf("%.*s%s\"pushidx.copy\":%d}", (int) key.length - 1, key.data,
							   key.length > strlen("{}") ? "," : "", copy));
}

/* Give a row its key, and find the old row with that key.  A named key must not be taken. */
static void
identify_row(Diff *diff, DiffRow *row, EventText key)
{
	KeyEntry *entry;

	row->key = diff->statement->is_keyed ? copy_text(key) : opaque_key(row->digest, 0);
	if ((entry = enter_key(diff, row->key))->count++ > 0)
	{
		if (diff->statement->key_is_named)
			ereport(ERROR, (errcode(ERRCODE_UNIQUE_VIOLATION),
							errmsg("the key is not unique: two rows have %.*s", (int) key.length,
								   key.data),
							errhint("Name more columns in argument \"key\", or leave it out.")));
		row->key = diff->statement->is_keyed ? numbered_key(key, entry->count - 1)
											 : opaque_key(row->digest, entry->count - 1);
		entry = enter_key(diff, row->key);
		entry->count++;
	}
	row->old = entry->old;
}

/* Print and identify all rows of the result. */
static void
read_rows(Diff *diff)
{
	int64 kept = 0;

	for (int i = 0; i < diff->execution->nrows; i++)
	{
		DiffRow *row = &diff->rows[i];
		RowJson json = print_next(diff);

		row->digest = baseline_digest(json.row.data, json.row.length);
		row->json =
			(kept += json.row.length) <= MAX_KEPT_JSON ? copy_text(json.row) : (EventText){NULL};
		identify_row(diff, row, json.key);
	}
	diff->all_kept = kept <= MAX_KEPT_JSON;
}

/* Give the rows their ranks.  A row whose rank changes is due an edit. */
static void
rank_rows(Diff *diff)
{
	int count = diff->execution->nrows;
	bool *edited = palloc(count * sizeof(bool));

	diff->ranks = palloc_extended(count * sizeof(float8), MCXT_ALLOC_HUGE);
	for (int i = 0; i < count; i++)
	{
		diff->ranks[i] = diff->rows[i].old != NULL ? diff->rows[i].old->rank : NAN;
		edited[i] = diff->rows[i].op == EVENT_EDIT;
	}
	rank_assign(diff->ranks, edited, count);
	for (int i = 0; i < count; i++)
		if (diff->rows[i].op == NO_EVENT && diff->ranks[i] != diff->rows[i].old->rank)
			diff->rows[i].op = EVENT_EDIT;
}

/* Compare a result with a baseline, which may be NULL.  Both must outlast the Diff. */
Diff *
diff_compute(const Statement *statement, const Execution *execution, const Baseline *old)
{
	Diff *diff = palloc(sizeof(Diff));
	int count = execution->nrows;
	const BaselineRow *held = old != NULL ? baseline_first(old) : NULL;

	*diff = (Diff){statement,
				   execution,
				   old,
				   compile_payload(statement, execution->desc),
				   MakeSingleTupleTableSlot(execution->desc, &TTSOpsMinimalTuple),
				   CHILD_CONTEXT("pushidx query row"),
				   keys_create(CurrentMemoryContext, count + 8, NULL),
				   palloc_extended(count * sizeof(DiffRow), MCXT_ALLOC_HUGE)};
	for (int64 i = 0; old != NULL && i < old->nrows; i++, held = baseline_next(held))
		enter_key(diff, (EventText){held->key, held->key_length})->old = held;
	read_rows(diff);

	for (DiffRow *row = diff->rows; row < diff->rows + count; row++)
	{
		if (row->old == NULL)
			row->op = EVENT_ADD;
		else
			row->op = memcmp(&row->digest, &row->old->digest, sizeof(row->digest)) != 0 ? EVENT_EDIT
																						: NO_EVENT;
	}
	if (statement->query->sortClause != NIL)
		rank_rows(diff);
	return diff;
}

/* Return the Baseline of the new result in a buffer, or NULL if it is the same as the old. */
StringInfo
diff_baseline(const Diff *diff)
{
	int count = diff->execution->nrows;
	bool changed = diff->old == NULL || diff->old->nrows != count;
	StringInfo baseline;

	for (int i = 0; i < count && !changed; i++)
		changed = diff->rows[i].op != NO_EVENT;
	if (!changed)
		return NULL;
	baseline = baseline_begin(diff->statement->shape);
	for (int i = 0; i < count; i++)
		baseline_add(baseline, diff->rows[i].key.data, diff->rows[i].key.length,
					 diff->rows[i].digest, diff->ranks != NULL ? diff->ranks[i] : 0);
	return baseline;
}

/* Send the rows that are due this op, in the query's order.  With CAUSE_LOAD, all are due. */
static void
send_rows(Diff *diff, EventOp op, EventCause cause, DiffSink sink, void *arg)
{
	tuplestore_rescan(diff->execution->rows);
	for (int i = 0; i < diff->execution->nrows; i++)
	{
		const DiffRow *row = &diff->rows[i];
		Event event = {op, cause, .texts = {[FIELD_KEY] = row->key, [FIELD_NEW] = row->json}};
		bool is_due = cause == CAUSE_LOAD || row->op == op;

		if (is_due && row->json.data == NULL)
			event.texts[FIELD_NEW] = print_next(diff).row;
		else if (!diff->all_kept)
			(void) tuplestore_advance(diff->execution->rows, true);
		if (diff->ranks != NULL)
			event.texts[FIELD_RANK] = (EventText){(const char *) &diff->ranks[i], sizeof(float8)};
		if (is_due)
			sink(&event, arg);
	}
}

/* Send the events that turn the old baseline into the new result. */
void
diff_send_changes(Diff *diff, DiffSink sink, void *arg)
{
	const BaselineRow *held = baseline_first(diff->old);

	for (int64 i = 0; i < diff->old->nrows; i++, held = baseline_next(held))
	{
		EventText key = {held->key, held->key_length};

		if (keys_lookup(diff->keys, key)->count == 0)
			sink(&(Event){EVENT_REMOVE, CAUSE_REFRESH, .texts = {[FIELD_KEY] = key}}, arg);
	}
	send_rows(diff, EVENT_EDIT, CAUSE_REFRESH, sink, arg);
	send_rows(diff, EVENT_ADD, CAUSE_REFRESH, sink, arg);
}

/* Send the whole result, for subscribers who hold nothing. */
void
diff_send_rows(Diff *diff, DiffSink sink, void *arg)
{
	send_rows(diff, EVENT_ADD, CAUSE_LOAD, sink, arg);
}
