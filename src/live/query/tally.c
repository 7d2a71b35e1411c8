/*
 * tally.c
 *	  Getting a counter's partials from its table or from row changes, and its result from those.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "tcop/tcopprot.h"
#include "utils/datum.h"
#include "utils/numeric.h"
#include "utils/snapmgr.h"
#include "utils/sortsupport.h"

#include "base/compat.h"
#include "base/pack.h"
#include "base/settings.h"
#include "live/narrow/narrow.h"
#include "live/query/tally.h"
#include "live/sandbox/sandbox.h"

/* A query whose partials are larger than this is run again instead. */
#define MAX_TALLY_BYTES (1024 * 1024)

/* So is one that can stop early, if seeding would cost this much and this many times as much. */
#define NOTABLE_COST 1000
#define MAX_COST_RATIO 10

/* A receiver that packs rows into a buffer, or else puts them in an Execution. */
typedef struct Collector
{
	DestReceiver receiver; /* must come first */
	StringInfo packed;
	Execution *execution;
} Collector;

/* The state of tally_seed() and tally_advance(). */
typedef struct Tallying
{
	const Statement *statement;
	const Counter *counter;
	List *texts; /* of the parameters */
	Execution *execution;
	ParamListInfo params;
	SortSupport orders; /* by column, for those that have one */
	StringInfo tally;	/* a Tally with its rows */
} Tallying;

/* A position among packed rows of partials, and the row that was read last. */
typedef struct PartialsReader
{
	const char *next;
	const char *end;
	bool has_row;
	Datum *values;
	bool *isnull;
} PartialsReader;

static void
give_up(const char *reason)
{
	ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
					errmsg("the query cannot follow from row changes, as %s", reason)));
}

static void
append_partials(StringInfo packed, TupleDesc desc, Datum *values, bool *isnull)
{
	pack_row(packed, desc, values, isnull);
	if (packed->len > MAX_TALLY_BYTES)
		give_up("it has too many groups");
}

/* The callback of a Collector. */
static bool
collect(TupleTableSlot *slot, DestReceiver *receiver)
{
	Collector *collector = (Collector *) receiver;

	slot_getallattrs(slot);
	if (collector->packed != NULL)
		append_partials(collector->packed, slot->tts_tupleDescriptor, slot->tts_values,
						slot->tts_isnull);
	else if (collector->execution->nrows++ == setting_max_query_rows)
		give_up("it returns too many rows");
	else
		tuplestore_puttupleslot(collector->execution->rows, slot);
	return true;
}

/* Run a half, and append its rows to "packed".  If that is NULL, they are the query's result. */
static void
run_half(Tallying *tallying, PlannedStmt *plan, QueryEnvironment *environment, StringInfo packed)
{
	Collector collector = {*None_Receiver, packed, tallying->execution};
	QueryDesc *query =
		CreateQueryDesc(plan, tallying->statement->plans->query_string, GetActiveSnapshot(),
						InvalidSnapshot, &collector.receiver, tallying->params, environment, 0);

	collector.receiver.receiveSlot = collect;
	ExecutorStart(query, 0);
	if (packed == NULL)
		tallying->execution->desc = CreateTupleDescCopy(query->tupDesc);
	compat_executor_run(query);
	ExecutorFinish(query);
	ExecutorEnd(query);
	FreeQueryDesc(query);
}

/* Read the parameters, and prepare to compare the partials. */
static void
prepare(Tallying *tallying)
{
	List *partials = tallying->counter->partials;

	tallying->params = statement_read_params(tallying->statement, tallying->texts);
	tallying->orders = palloc0(list_length(partials) * sizeof(SortSupportData));
	foreach_ptr(const Partial, partial, partials)
	{
		SortSupport order = &tallying->orders[foreach_current_index(partial)];

		if (partial->order == NULL)
			continue;
		order->ssup_cxt = CurrentMemoryContext;
		order->ssup_collation = IsA(partial->expr, Aggref) ? ((Aggref *) partial->expr)->inputcollid
														   : exprCollation((Node *) partial->expr);
		order->ssup_nulls_first = partial->order->nulls_first;
		PrepareSortSupportFromOrderingOp(partial->order->sortop, order);
	}
}

/* Return a buffer that holds a Tally with no rows. */
static StringInfo
begin_tally(const Counter *counter)
{
	StringInfo tally = makeStringInfo();

	appendBinaryStringInfo(tally, (const char *) &(Tally){.signature = counter->signature},
						   sizeof(Tally));
	return tally;
}

static void
read_next(const Counter *counter, PartialsReader *reader)
{
	CHECK_FOR_INTERRUPTS();
	if ((reader->has_row = reader->next < reader->end))
	{
		HeapTupleData tuple = pack_next_row(&reader->next);

		heap_deform_tuple(&tuple, counter->desc, reader->values, reader->isnull);
	}
}

/* Return a reader that is at the first row of a Tally of this size. */
static PartialsReader
read_first(const Counter *counter, const void *tally, Size size)
{
	int natts = counter->desc->natts;
	PartialsReader reader = {(const char *) tally + sizeof(Tally), (const char *) tally + size,
							 false, palloc(natts * sizeof(Datum)), palloc(natts * sizeof(bool))};

	read_next(counter, &reader);
	return reader;
}

/* Compare two rows by the keys and scales among their first "ncolumns" columns. */
static int
compare_rows(const Tallying *tallying, const PartialsReader *a, const PartialsReader *b,
			 int ncolumns)
{
	int result = 0;

	for (int i = 0; i < ncolumns && result == 0; i++)
	{
		const Partial *partial = list_nth(tallying->counter->partials, i);

		if (partial->kind == PARTIAL_KEY || partial->kind == PARTIAL_SCALE)
			result = ApplySortComparator(a->values[i], a->isnull[i], b->values[i], b->isnull[i],
										 &tallying->orders[i]);
	}
	return result;
}

/* Give up unless two equal values of a column also print the same, as 1.0 and 1.00 do not. */
static void
require_same_image(const Tallying *tallying, int column, Datum a, Datum b)
{
	Form_pg_attribute attribute = TupleDescAttr(tallying->counter->desc, column);

	if (!datum_image_eq(a, b, attribute->attbyval, attribute->attlen))
		give_up("equal values print differently");
}

/* Apply a value to a sum or an extreme, neither being NULL.  The rest is as for combine_rows(). */
static bool
combine_value(const Tallying *tallying, int column, Datum *into, Datum value, bool adds)
{
	const Partial *partial = list_nth(tallying->counter->partials, column);
	int order;

	if (partial->kind == PARTIAL_SUM)
	{
		if (!adds && partial->rule->type == NUMERICOID &&
			(numeric_is_nan(DatumGetNumeric(value)) || numeric_is_inf(DatumGetNumeric(value))))
			return false;
		*into =
			DirectFunctionCall2(adds ? partial->rule->add : partial->rule->subtract, *into, value);
		return true;
	}
	order = ApplySortComparator(value, false, *into, false, &tallying->orders[column]);
	if (adds && order == 0)
		require_same_image(tallying, column, *into, value);
	if (adds && order < 0)
		*into = value;
	return adds || order > 0;
}

/*
 * Add the partials of some rows to those of others with equal keys, or take them out.  Returns
 * false if the outcome depends on values that the partials do not tell, as when an extreme leaves.
 */
static bool
combine_rows(const Tallying *tallying, PartialsReader *into, const PartialsReader *from, bool adds)
{
	foreach_ptr(const Partial, partial, tallying->counter->partials)
	{
		int i = foreach_current_index(partial);

		if (from->isnull[i] || partial->kind == PARTIAL_SCALE)
			continue;
		if (partial->kind == PARTIAL_KEY)
			require_same_image(tallying, i, into->values[i], from->values[i]);
		else if (partial->kind == PARTIAL_COUNT)
		{
			into->values[i] = Int64GetDatum(DatumGetInt64(into->values[i]) +
											(adds ? 1 : -1) * DatumGetInt64(from->values[i]));
			if (DatumGetInt64(into->values[i]) < 0)
				return false;
		}
		else if (into->isnull[i] || DatumGetInt64(into->values[partial->count]) == 0)
		{
			into->values[i] = from->values[i];
			into->isnull[i] = !adds;
		}
		else if (!combine_value(tallying, i, &into->values[i], from->values[i], adds))
			return false;
	}
	return true;
}

/* Return a tally with the partials of another added or taken out, or NULL; see combine_rows(). */
static StringInfo
merge(const Tallying *tallying, StringInfo tally, StringInfo other, bool adds)
{
	const Counter *counter = tallying->counter;
	StringInfo merged = begin_tally(counter);
	PartialsReader ours = read_first(counter, tally->data, tally->len);
	PartialsReader theirs = read_first(counter, other->data, other->len);

	while (ours.has_row || theirs.has_row)
	{
		int order = ours.has_row && theirs.has_row
						? compare_rows(tallying, &ours, &theirs, counter->desc->natts)
						: theirs.has_row - ours.has_row;
		PartialsReader *first = order <= 0 ? &ours : &theirs;

		if (order == 0 && !combine_rows(tallying, &ours, &theirs, adds))
			return NULL;
		if (DatumGetInt64(first->values[counter->nkeys]) > 0)
		{
			if (order > 0 && !adds)
				return NULL;
			append_partials(merged, counter->desc, first->values, first->isnull);
		}
		if (order <= 0)
			read_next(counter, &ours);
		if (order >= 0)
			read_next(counter, &theirs);
	}
	return merged;
}

/* Return the tally of some packed rows of the table. */
static StringInfo
tally_rows(Tallying *tallying, SharedBytes packed)
{
	const Counter *counter = tallying->counter;
	StringInfo tally = begin_tally(counter);
	Tuplestorestate *rows = tuplestore_begin_heap(false, false, work_mem);
	const char *start = shmem_address(packed.data);

	for (const char *next = start; next < start + packed.size;)
	{
		HeapTupleData tuple = pack_next_row(&next);

		CHECK_FOR_INTERRUPTS();
		tuplestore_puttuple(rows, &tuple);
	}
	run_half(tallying, counter->lower_plan, counter_environment(counter->table_desc, rows), tally);
	tuplestore_end(rows);
	return tally;
}

/* Put together the rows of each group that differ in their scales, and run the upper half. */
static void
make_result(Tallying *tallying)
{
	const Counter *counter = tallying->counter;
	int natts = counter->desc->natts;
	Tuplestorestate *groups = tuplestore_begin_heap(false, false, work_mem);
	PartialsReader reader = read_first(counter, tallying->tally->data, tallying->tally->len);
	PartialsReader group = {.values = palloc(natts * sizeof(Datum)), palloc(natts * sizeof(bool))};

	/* Without GROUP BY, there is a group even if there are no rows. */
	if (!reader.has_row && counter->nkeys == 0)
	{
		foreach_ptr(const Partial, partial, counter->partials)
		{
			group.values[foreach_current_index(partial)] = Int64GetDatum(0);
			group.isnull[foreach_current_index(partial)] = partial->kind != PARTIAL_COUNT;
		}
		tuplestore_putvalues(groups, counter->desc, group.values, group.isnull);
	}
	while (reader.has_row)
	{
		memcpy(group.values, reader.values, natts * sizeof(Datum));
		memcpy(group.isnull, reader.isnull, natts * sizeof(bool));
		for (read_next(counter, &reader);
			 reader.has_row && compare_rows(tallying, &group, &reader, counter->nkeys) == 0;
			 read_next(counter, &reader))
			(void) combine_rows(tallying, &group, &reader, true);
		tuplestore_putvalues(groups, counter->desc, group.values, group.isnull);
	}
	run_half(tallying, counter->upper_plan, counter_environment(counter->desc, groups), NULL);
	tuplestore_end(groups);
}

static PlannedStmt *
plan_with_params(const Tallying *tallying, const Query *query)
{
	return pg_plan_query(copyObjectImpl(query), tallying->statement->plans->query_string, 0,
						 tallying->params);
}

/* The body that tally_seed() records. */
static void
seed(void *arg)
{
	Tallying *tallying = arg;
	PlannedStmt *plan;
	Cost cost;

	prepare(tallying);
	plan = plan_with_params(tallying, tallying->counter->lower);
	if ((cost = plan->planTree->total_cost) > NOTABLE_COST &&
		cost > MAX_COST_RATIO *
				   plan_with_params(tallying, tallying->statement->query)->planTree->total_cost)
		give_up("it needs few of its rows");
	tallying->tally = begin_tally(tallying->counter);
	run_half(tallying, plan, NULL, tallying->tally);
	make_result(tallying);
}

/*
 * Do what statement_execute() does for a statement that has a Counter, and return its Tally in a
 * buffer.  The recorded conditions accept every row that the partials count.
 */
StringInfo
tally_seed(const Statement *statement, List *params, Execution *execution)
{
	Tallying tallying = {statement, statement->counter, params, execution};

	statement_begin(statement, params, execution);
	narrow_enable(&execution->recording, statement->counter->lower);
	sandbox_allow_tables(true);
	reads_record(&execution->recording, seed, &tallying);
	sandbox_allow_tables(false);
	if (calls_read_clock(&execution->recording.calls, true))
		give_up("it reads the clock");
	return tallying.tally;
}

/*
 * Likewise, but from an earlier Tally and the versions of rows that have left and entered since.
 * No reads are recorded.  Returns NULL, and leaves the Execution alone, if the table is needed.
 */
StringInfo
tally_advance(const Statement *statement, List *params, const Tally *tally,
			  const SharedBytes rows[NUM_VERSIONS], Execution *execution)
{
	Tallying tallying = {statement, statement->counter, params, execution};

	if (tally->signature != statement->counter->signature)
		return NULL;
	prepare(&tallying);
	tallying.tally = makeStringInfo();
	appendBinaryStringInfo(tallying.tally, (const char *) tally, (int) tally->size);

	/* New versions come first, since some of them may be among the old ones too. */
	sandbox_allow_tables(true);
	for (int version = VERSION_NEW; version >= VERSION_OLD && tallying.tally != NULL; version--)
		if (rows[version].size > 0)
			tallying.tally = merge(&tallying, tallying.tally, tally_rows(&tallying, rows[version]),
								   version == VERSION_NEW);
	if (tallying.tally != NULL)
	{
		statement_begin(statement, params, execution);
		make_result(&tallying);
	}
	sandbox_allow_tables(false);
	return tallying.tally;
}
