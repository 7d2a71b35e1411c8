/*
 * history_index.c
 *	  Finding the records of the history that can concern one filter, without reading the others.
 *
 * Many filters can be behind by many changes, as after a change of policy on a busy table.  If each
 * read them all, catching up would take so long that they fell further behind.  So a worker indexes
 * a part of the history by the hash of a column that predicates compare with constants.  A filter
 * then reads every record of each key that has had one of its values.  No version of any other key
 * can pass its predicate, so the events are the same as if it had read them all.
 *
 * An index is built once the reading that it would have saved has cost about as much.  It stays
 * right for as long as it is kept, since a position is never used twice.
 */
#include "postgres.h"

#include "lib/qunique.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "utils/datum.h"

#include "base/compat.h"
#include "base/local.h"
#include "live/catalog/catalog.h"
#include "live/catchup/history_file.h"
#include "live/catchup/history_index.h"
#include "live/filter/tree.h"
#include "live/guard/clause.h"
#include "live/guard/equality.h"

/* Only a part of the history whose size lies between these is indexed. */
#define MIN_INDEXED_BYTES (INT64CONST(8) * 1024)
#define MAX_INDEXED_BYTES (INT64CONST(128) * 1024 * 1024)

/* No index is built while the others take this much memory, and the next filter discards them. */
#define MAX_MEMORY ((Size) 256 * 1024 * 1024)

/* Building an index costs about as much as reading its records this often. */
#define BUILD_COST 3

/* One version of a row.  compare_hashes() needs the hash to come first. */
typedef struct Entry
{
	uint32 hash; /* by which the entries are sorted: of the column's value, or of the key */
	uint32 key_hash;
	int64 position;
} Entry;

/* An index on one column, for the records from "from" up to "to". */
typedef struct ColumnIndex
{
	Oid relid;
	uint64 table_digest;
	AttrNumber attnum;
	Oid function; /* the extended hash function */
	Oid collation;
	int64 unindexed; /* the bytes that filters have had to read since it was last built */
	int64 from;
	int64 to;
	int count;
	Entry *by_value;
	Entry *by_key;
} ColumnIndex;

/* The entries of an index that have one hash. */
typedef struct Range
{
	const ColumnIndex *index;
	const Entry *first;
	int count;
	int64 to; /* how far the index went then; it may have been built anew since */
} Range;

/* The Ranges that hold every version which a condition accepts, unless it is not "known". */
typedef struct Matches
{
	bool known;
	List *ranges;
	int64 count; /* of their entries */
} Matches;

/* The part of the history that a filter is to read. */
typedef struct Stretch
{
	const TableInfo *table;
	int64 from;
	int64 to;
	int64 cut; /* an index reaches here, so that it serves all the parts of a feed */
} Stretch;

static MemoryContext context;
static List *indexes;	   /* the ColumnIndexes, in that context */
static int64 wanted_until; /* none of them goes beyond this position */

/* Compare two hashes, or two Entries by the hash that each begins with. */
static int
compare_hashes(const void *a, const void *b)
{
	uint32 first = *(const uint32 *) a;
	uint32 second = *(const uint32 *) b;

	return (first > second) - (first < second);
}

/* Return the number of sorted entries whose hash is below a limit. */
static int
count_below(const Entry *entries, int count, uint64 limit)
{
	int low = 0;

	while (low < count)
	{
		int middle = low + (count - low) / 2;

		if (entries[middle].hash < limit)
			low = middle + 1;
		else
			count = middle;
	}
	return low;
}

/* Return the Range for a hash in one of an index's two arrays. */
static Range
find_range(const ColumnIndex *index, const Entry *entries, uint32 hash)
{
	int first = count_below(entries, index->count, hash);

	return (Range){index, entries + first,
				   count_below(entries, index->count, (uint64) hash + 1) - first, index->to};
}

/* Return the entry for a version of a row.  A NULL gets any hash, since no equality accepts it. */
static Entry
make_entry(const ColumnIndex *index, FmgrInfo *function, const TableInfo *table,
		   const TupleTableSlot *row, int64 position)
{
	Entry entry = {.position = position};

	if (!row->tts_isnull[index->attnum - 1])
		entry.hash =
			(uint32) part_hash(function, index->collation, row->tts_values[index->attnum - 1]);
	foreach_column(attnum, table->key)
	{
		Form_pg_attribute column = TupleDescAttr(table->desc, attnum - 1);

		if (!row->tts_isnull[attnum - 1])
			entry.key_hash = (uint32) digest_add(
				entry.key_hash,
				datum_image_hash(row->tts_values[attnum - 1], column->attbyval, column->attlen));
	}
	return entry;
}

/*
 * Append the entries for a stretch's records to a buffer.  Returns false if a record was kept
 * before its table was altered, which the filters must find out by reading it.
 */
static bool
read_entries(const ColumnIndex *index, const Stretch *stretch, StringInfo entries)
{
	const TableInfo *table = stretch->table;
	HistoryReader *reader = history_file_open();
	TupleTableSlot *slot =
		ExecStoreAllNullTuple(MakeSingleTupleTableSlot(table->desc, &TTSOpsVirtual));
	MemoryContext scratch = CHILD_CONTEXT("pushidx history record");
	MemoryContext caller;
	FmgrInfo function;
	bool fits = true;

	fmgr_info(index->function, &function);
	caller = MemoryContextSwitchTo(scratch);
	for (int64 position = stretch->from, next; fits && position < stretch->cut; position = next)
	{
		HistoryRecord *record = history_file_read(reader, position, table->relid, &next);

		CHECK_FOR_INTERRUPTS();
		fits = record == NULL ||
			   (history_file_fits(record, table->desc) && record->natts >= index->attnum);
		for (Version version = 0; fits && version < NUM_VERSIONS; version++)
		{
			Entry entry;

			if (history_file_row(record, version, slot) == NULL)
				continue;
			entry = make_entry(index, &function, table, slot, position);
			appendBinaryStringInfo(entries, (const char *) &entry, sizeof(entry));
		}
		MemoryContextReset(scratch);
	}
	MemoryContextSwitchTo(caller);
	return fits;
}

/*
 * Make an index cover a stretch.  An error leaves the index as it was.  Its old entries are not
 * freed, since Ranges may point to them.
 */
static void
build_index(ColumnIndex *index, const Stretch *stretch)
{
	StringInfo entries = makeStringInfo();
	Entry *sorted;
	int count;

	index->unindexed = 0;
	if (!read_entries(index, stretch, entries))
		return;
	count = entries->len / (int) sizeof(Entry);
	sorted =
		memcpy(MemoryContextAlloc(context, 2 * (Size) entries->len), entries->data, entries->len);
	pfree(entries->data);
	for (int i = 0; i < count; i++)
		sorted[count + i] = (Entry){sorted[i].key_hash, sorted[i].key_hash, sorted[i].position};
	qsort(sorted, count, sizeof(Entry), compare_hashes);
	qsort(sorted + count, count, sizeof(Entry), compare_hashes);

	index->from = stretch->from;
	index->to = stretch->cut;
	index->count = count;
	index->by_value = sorted;
	index->by_key = sorted + count;
}

/* Return the ColumnIndex for a column and a way to hash it, which is empty if it is new. */
static ColumnIndex *
find_index(const TableInfo *table, AttrNumber attnum, Oid function, Oid collation)
{
	uint64 digest = digest_add(table->storage_digest, table->key_index);
	MemoryContext caller;
	ColumnIndex *index;

	foreach_ptr(ColumnIndex, known, indexes)
		if (known->relid == table->relid && known->table_digest == digest &&
			known->attnum == attnum && known->function == function && known->collation == collation)
			return known;
	if (context == NULL)
		context = TOP_CONTEXT("pushidx history indexes");
	caller = MemoryContextSwitchTo(context);
	index = palloc(sizeof(ColumnIndex));
	*index = (ColumnIndex){table->relid, digest, attnum, function, collation};
	indexes = lappend(indexes, index);
	MemoryContextSwitchTo(caller);
	return index;
}

static bool
covers_start(const ColumnIndex *index, const Stretch *stretch)
{
	return index->from <= stretch->from && stretch->from < index->to;
}

/* Build an index anew if that is due, and return whether it covers the start of a stretch. */
static bool
prepare_index(ColumnIndex *index, const Stretch *stretch)
{
	int64 size = stretch->cut - stretch->from;

	index->unindexed +=
		Max(stretch->to - (covers_start(index, stretch) ? index->to : stretch->from), 0);
	if (index->unindexed > BUILD_COST * size && size <= MAX_INDEXED_BYTES &&
		MemoryContextMemAllocated(context, false) < MAX_MEMORY)
		build_index(index, stretch);
	return covers_start(index, stretch);
}

/*
 * Return the matches of "column = constant" or "column = ANY (constant)".  Only the server's own
 * hash functions are used, because they are applied to hidden rows too.
 */
static Matches
match_equality(Node *clause, const Stretch *stretch)
{
	bool is_any = IsA(clause, ScalarArrayOpExpr);
	Matches matches = {0};
	Oid functions[2];
	ColumnIndex *index;
	Operands operands;
	uint64 *hashes;
	Call call;

	if (is_any ? !clause_read_any(clause, &call) || call.side != 0 || call.constant->constisnull
			   : !IsA(clause, OpExpr) || !clause_read_call(clause, &call))
		return matches;
	while (IsA(call.expr, RelabelType))
		call.expr = (Node *) ((RelabelType *) call.expr)->arg;
	operands = is_any ? clause_elements(call.constant) : clause_operand(call.constant);
	if (!IsA(call.expr, Var) || ((Var *) call.expr)->varattno <= 0 ||
		!catalog_is_builtin(call.operator) || !equality_find_hashes(call.operator, functions) ||
		trust_expression(clause) != TRUST_SAFE ||
		!part_can_hash(exprType(call.expr), call.collation) ||
		!part_can_hash(operands.type, call.collation))
		return matches;

	index = find_index(stretch->table, ((Var *) call.expr)->varattno, functions[call.side],
					   call.collation);
	if (!(matches.known = prepare_index(index, stretch)))
		return matches;
	hashes = clause_hashes(&operands, functions[1 - call.side], call.collation);
	for (int i = 0; i < operands.count; i++)
	{
		Range range = find_range(index, index->by_value, (uint32) hashes[i]);

		/* The first Range is kept even if it is empty, since it tells how far the index goes. */
		if (range.count > 0 || i == 0)
			matches.ranges =
				lappend(matches.ranges, memcpy(palloc(sizeof(range)), &range, sizeof(range)));
		matches.count += range.count;
	}
	return matches;
}

/* Return the matches of a condition: those of every argument of an OR, or the fewest of an AND. */
static Matches
match_condition(Node *condition, const Stretch *stretch)
{
	bool is_or = is_orclause(condition);
	Matches matches = {is_or};

	check_stack_depth();
	CHECK_FOR_INTERRUPTS();
	if (IsA(condition, Const))
		return (Matches){((Const *) condition)->constisnull ||
						 !DatumGetBool(((Const *) condition)->constvalue)};
	if (!is_or && !is_andclause(condition))
		return match_equality(condition, stretch);
	foreach_ptr(Node, argument, ((BoolExpr *) condition)->args)
	{
		Matches part = match_condition(argument, stretch);

		if (is_or)
			matches =
				(Matches){matches.known && part.known, list_concat(matches.ranges, part.ranges),
						  matches.count + part.count};
		else if (part.known && (!matches.known || part.count < matches.count))
			matches = part;
	}
	return matches;
}

/* Return what a guard could use of an item's predicate.  No item accepts no row. */
static Node *
read_condition(const LoadItem *item)
{
	List *trees;

	if (item == NULL)
		return makeBoolConst(false, false);
	trees = (List *) tree_lower_constants(
		(Node *) list_make2(template_policy(item->template), template_tree(item->template)),
		item->constants, item->template->nconstants);
	if (linitial(trees) == NULL)
		return lsecond(trees);
	return make_and_qual(linitial(trees), trust_discreet_part(lsecond(trees)));
}

/* Append the positions of all the records in a stretch whose keys are those of a Range. */
static void
list_positions(const Range *range, const Stretch *stretch, StringInfo positions)
{
	uint32 *keys = palloc(range->count * sizeof(uint32));
	size_t count = 0;

	for (const Entry *entry = range->first; entry < range->first + range->count; entry++)
		if (entry->position >= stretch->from && entry->position < stretch->to)
			keys[count++] = entry->key_hash;
	qsort(keys, count, sizeof(uint32), compare_hashes);
	count = qunique(keys, count, sizeof(uint32), compare_hashes);
	for (size_t i = 0; i < count; i++)
	{
		Range records = find_range(range->index, range->index->by_key, keys[i]);

		CHECK_FOR_INTERRUPTS();
		for (int j = 0; j < records.count; j++)
			appendBinaryStringInfo(positions, (const char *) &records.first[j].position,
								   sizeof(int64));
	}
}

/*
 * Select among the records between two positions those that can matter to a filter whose predicate
 * is one of two items.  Both positions are at the start of a transaction, and no later than the
 * cut.
 */
Selection
history_index_select(const TableInfo *table, const LoadItem *before, const LoadItem *after,
					 int64 from, int64 to, int64 cut)
{
	Stretch stretch = {table, from, to, cut};
	Selection selection = {.until = from};
	StringInfo positions;
	List *conditions;
	Matches matches;

	if (indexes != NIL && from < to &&
		(from >= wanted_until || MemoryContextMemAllocated(context, false) >= MAX_MEMORY))
	{
		indexes = NIL;
		MemoryContextReset(context);
	}
	if (to - from < MIN_INDEXED_BYTES)
		return selection;
	wanted_until = indexes != NIL ? Max(wanted_until, cut) : cut;

	conditions = list_make1(read_condition(before));
	if (after != before)
		conditions = lappend(conditions, read_condition(after));
	matches = match_condition((Node *) make_orclause(conditions), &stretch);

	/* A record takes over 64 bytes, so with more matches than this it is quicker to read all. */
	if (!matches.known || matches.count > (to - from) / 64)
		return selection;

	positions = makeStringInfo();
	selection.until = to;
	selection.may_skip_changes = matches.ranges == NIL;
	foreach_ptr(const Range, range, matches.ranges)
	{
		selection.until = Min(selection.until, range->to);
		selection.may_skip_changes |= range->index->count > 0;
		list_positions(range, &stretch, positions);
		if (positions->len > to - from)
			return (Selection){.until = from};
	}
	selection.count = event_sort_ids(positions);
	selection.positions = (int64 *) positions->data;
	return selection;
}

/* Return the position of the first selected record from a position on.  Positions must ascend. */
int64
history_index_next(Selection *selection, int64 position)
{
	for (; selection->count > 0 && *selection->positions < position; selection->count--)
		selection->positions++;
	if (position >= selection->until)
		return position;
	return selection->count > 0 ? Min(*selection->positions, selection->until) : selection->until;
}
