/*
 * rows.c
 *	  Running a SELECT, and keeping its distinct rows in memory.
 *
 * The statements run as the current user, under the active snapshot, and within the sandbox.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "optimizer/optimizer.h"
#include "rewrite/rewriteHandler.h"
#include "utils/datum.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "base/compat.h"
#include "base/settings.h"
#include "live/lookup/rows.h"
#include "live/sandbox/sandbox.h"

/* A result becomes an array, which must fit in one allocation with the filter's other constants. */
#define MAX_BYTES (MaxAllocSize / 2)

/* How many rows there is room for at first. */
#define FIRST_CAPACITY 16

/*
 * A scan of a subscription's table runs with these settings, since other values could make it miss
 * rows.  Constraint exclusion could rely on a constraint that has been validated only since the
 * cut.  A printed plan would show the policy's constants, which may come from hidden rows.
 */
static const char *const scan_settings[][2] = {
	{"constraint_exclusion", "off"}, {"debug_print_plan", "off"}, {"gin_fuzzy_search_limit", "0"},
	{"pushidx.exact", "on"},		 {"row_security", "on"},
};

/* An entry of the hash table that finds duplicates. */
typedef struct SeenRow
{
	int start; /* as in Rows.order */
	uint32 hash;
	char status;
} SeenRow;

static uint32 hash_row(const Rows *rows, int start);
static bool rows_are_equal(const Rows *rows, int a, int b);

#define SH_PREFIX seen
#define SH_ELEMENT_TYPE SeenRow
#define SH_KEY_TYPE int
#define SH_KEY start
#define SH_HASH_KEY(table, key) hash_row((table)->private_data, key)
#define SH_EQUAL(table, a, b) rows_are_equal((table)->private_data, a, b)
#define SH_STORE_HASH
#define SH_GET_HASH(table, entry) ((entry)->hash)
#define SH_SCOPE static inline
#define SH_DECLARE
#define SH_DEFINE
#include "lib/simplehash.h"

/* A DestReceiver that fills in a Rows. */
typedef struct Collector
{
	DestReceiver receiver; /* must come first */
	MemoryContext context;
	Rows *rows;
	int capacity; /* in rows */
	Size bytes;	  /* that the values take */
	seen_hash *seen;
} Collector;

/* What rows_select() has last planned.  It is valid only while that statement runs. */
static Query *last_selected;

static uint32
hash_row(const Rows *rows, int start)
{
	uint32 hash = 0;

	for (int i = 0; i < rows->desc->natts; i++)
	{
		Form_pg_attribute column = TupleDescAttr(rows->desc, i);

		if (!rows->nulls[start + i])
			hash = hash_combine(
				hash, datum_image_hash(rows->values[start + i], column->attbyval, column->attlen));
	}
	return hash;
}

static bool
rows_are_equal(const Rows *rows, int a, int b)
{
	for (int i = 0; i < rows->desc->natts; i++)
	{
		Form_pg_attribute column = TupleDescAttr(rows->desc, i);

		if (rows->nulls[a + i] != rows->nulls[b + i] ||
			(!rows->nulls[a + i] && !datum_image_eq(rows->values[a + i], rows->values[b + i],
													column->attbyval, column->attlen)))
			return false;
	}
	return true;
}

/* Raise an error if a filter may not hold values that take this many bytes. */
static void
check_size(Size bytes)
{
	int64 spool = setting_bytes(setting_max_spool);

	if (bytes > MAX_BYTES || (int64) bytes > spool)
		ereport(ERROR,
				(errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
				 errmsg("a filter or policy looks up too many values"),
				 (int64) bytes > spool
					 ? errdetail("They take more than pushidx.max_spool.")
					 : errdetail("They take more than %zu bytes.", (Size) MAX_BYTES),
				 errhint("Narrow the subquery, or the rows that the function is applied to.")));
}

/* Replace the values of the row that begins at "start" with detoasted copies. */
static void
keep_values(Collector *collector, int start)
{
	Rows *rows = collector->rows;

	for (int i = 0; i < rows->desc->natts; i++)
	{
		Form_pg_attribute column = TupleDescAttr(rows->desc, i);
		Datum *value = &rows->values[start + i];

		if (rows->nulls[start + i])
			*value = 0;
		else if (column->attlen == -1)
			*value = PointerGetDatum(PG_DETOAST_DATUM_COPY(*value));
		else
			*value = datumCopy(*value, column->attbyval, column->attlen);
		collector->bytes += sizeof(Datum);
		if (!rows->nulls[start + i] && !column->attbyval)
			collector->bytes += datumGetSize(*value, false, column->attlen);
	}
	check_size(collector->bytes);
}

/* The Collector's receiveSlot callback.  The row goes after the last, and stays there if new. */
static bool
collect_row(TupleTableSlot *slot, DestReceiver *receiver)
{
	Collector *collector = (Collector *) receiver;
	MemoryContext caller = MemoryContextSwitchTo(collector->context);
	Rows *rows = collector->rows;
	int width = rows->desc->natts;
	int start = rows->count * width;
	bool found;

	if (rows->count == collector->capacity)
	{
		Size cells = (Size) (collector->capacity *= 2) * width;

		rows->values = repalloc_huge(rows->values, cells * sizeof(Datum));
		rows->nulls = repalloc_huge(rows->nulls, cells * sizeof(bool));
	}
	slot_getallattrs(slot);
	memcpy(rows->values + start, slot->tts_values, width * sizeof(Datum));
	memcpy(rows->nulls + start, slot->tts_isnull, width * sizeof(bool));
	(void) seen_insert(collector->seen, start, &found);
	if (!found)
	{
		keep_values(collector, start);
		rows->count++;
	}
	MemoryContextSwitchTo(caller);
	return true;
}

/* The Collector's rStartup callback. */
static void
begin_collecting(DestReceiver *receiver, int operation, TupleDesc desc)
{
	Collector *collector = (Collector *) receiver;
	MemoryContext caller = MemoryContextSwitchTo(collector->context);
	Rows *rows = collector->rows = palloc0(sizeof(Rows));

	rows->desc = CreateTupleDescCopy(desc);
	rows->values = palloc(sizeof(Datum) * FIRST_CAPACITY * desc->natts);
	rows->nulls = palloc(sizeof(bool) * FIRST_CAPACITY * desc->natts);
	collector->capacity = FIRST_CAPACITY;
	collector->seen = seen_create(collector->context, FIRST_CAPACITY, rows);
	MemoryContextSwitchTo(caller);
}

/* Compare two detoasted values of one type by their images.  Shorter values come first. */
int
rows_compare_values(Datum a, Datum b, bool typbyval, int typlen)
{
	Size a_size;
	Size b_size;

	if (typbyval)
		return (a > b) - (a < b);
	a_size = datumGetSize(a, false, typlen);
	b_size = datumGetSize(b, false, typlen);
	if (a_size != b_size)
		return a_size < b_size ? -1 : 1;
	return memcmp(DatumGetPointer(a), DatumGetPointer(b), a_size);
}

/* Sort comparator for the entries of Rows.order. */
static int
compare_rows(const void *x, const void *y, void *context)
{
	const Rows *rows = context;
	int a = *(const int *) x;
	int b = *(const int *) y;
	int result = 0;

	for (int i = 0; i < rows->desc->natts && result == 0; i++, a++, b++)
	{
		Form_pg_attribute column = TupleDescAttr(rows->desc, i);

		if (rows->nulls[a] || rows->nulls[b])
			result = rows->nulls[a] - rows->nulls[b];
		else
			result = rows_compare_values(rows->values[a], rows->values[b], column->attbyval,
										 column->attlen);
	}
	return result;
}

/* Run a plan and collect its rows.  Without "functions_read", its functions may read no table. */
static Rows *
run_plan(PlannedStmt *plan, bool functions_read)
{
	Collector collector = {*None_Receiver, CurrentMemoryContext};
	QueryDesc *running;
	Rows *rows;

	collector.receiver.rStartup = begin_collecting;
	collector.receiver.receiveSlot = collect_row;
	running = CreateQueryDesc(plan, SUBQUERY_TEXT, GetActiveSnapshot(), InvalidSnapshot,
							  &collector.receiver, NULL, NULL, 0);
	sandbox_allow_tables(true);
	ExecutorStart(running, 0);
	sandbox_allow_tables(functions_read);
	compat_executor_run(running);
	ExecutorFinish(running);
	ExecutorEnd(running);
	FreeQueryDesc(running);
	seen_destroy(collector.seen);

	rows = collector.rows;
	rows->order = palloc(rows->count * sizeof(int));
	for (int i = 0; i < rows->count; i++)
		rows->order[i] = i * rows->desc->natts;
	qsort_interruptible(rows->order, rows->count, sizeof(int), compare_rows, rows);
	return rows;
}

/* Run a copy of the query, with views expanded and policies applied.  Tables are allowed. */
Rows *
rows_select(Query *query, PlanTerms terms)
{
	query = copyObject(query);
	query->querySource = QSRC_ORIGINAL;
	query->canSetTag = true;
	AcquireRewriteLocks(query, true, false);
	last_selected = linitial_node(Query, QueryRewrite(query));
	return run_plan(plans_get(last_selected, SUBQUERY_TEXT, terms), true);
}

/*
 * Return the rewritten form of the statement that is running with this source text, or NULL unless
 * rows_select() runs it.
 */
Query *
rows_running_query(const char *source_text)
{
	return source_text != NULL && strcmp(source_text, SUBQUERY_TEXT) == 0 ? last_selected : NULL;
}

/* Put scan_settings in force, until the end of the present nesting level of settings. */
void
rows_pin_scan_settings(void)
{
	for (size_t i = 0; i < lengthof(scan_settings); i++)
		(void) set_config_option(scan_settings[i][0], scan_settings[i][1], PGC_USERSET,
								 PGC_S_SESSION, GUC_ACTION_SAVE, true, 0, false);
}

/*
 * Run a query of a subscription's table, which the caller has locked.  The query is not rewritten,
 * so no policy applies but those in its security quals, and it is not copied.  Its functions may
 * read no table.
 */
Rows *
rows_scan(Query *query)
{
	int level = NewGUCNestLevel();
	Rows *rows;

	last_selected = NULL;
	rows_pin_scan_settings();
	query->canSetTag = true;
	rows = run_plan(planner(query, SUBQUERY_TEXT, 0, NULL), false);
	AtEOXact_GUC(false, level);
	return rows;
}

/* Return a row as a List of Consts, which point into the Rows. */
List *
rows_constants(const Rows *rows, int row)
{
	List *constants = NIL;

	for (int i = 0; i < rows->desc->natts; i++)
	{
		Form_pg_attribute column = TupleDescAttr(rows->desc, i);

		constants =
			lappend(constants, makeConst(column->atttypid, column->atttypmod, column->attcollation,
										 column->attlen, rows_value(rows, row, i),
										 rows_is_null(rows, row, i), column->attbyval));
	}
	return constants;
}
