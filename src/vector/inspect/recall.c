/*
 * recall.c
 *	  vector_candidates() and recall(): what a side index answers, and how well.
 */
#include "postgres.h"

#include "access/tableam.h"
#include "catalog/index.h"
#include "catalog/pg_type.h"
#include "common/pg_prng.h"
#include "executor/executor.h"
#include "executor/spi.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/float.h"
#include "utils/fmgrprotos.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/plancache.h"
#include "utils/ruleutils.h"
#include "utils/snapmgr.h"

#include "base/local.h"
#include "base/settings.h"
#include "base/sqlcall.h"
#include "vector/am/am.h"
#include "vector/am/opened.h"
#include "vector/am/ranking.h"

#define MAX_RECALL_ARGUMENT 100000
#define FETCHED_ROWS 1000
#define FILTER_HINT "Give a condition on the table's rows, as after WHERE."

/* A uniform sample of the index's rows. */
typedef struct Reservoir
{
	ItemPointerData *tids;
	int size;
	int64 seen; /* rows that have been offered */
	pg_prng_state random;
} Reservoir;

/* One call of recall().  Neither its caller's SQL nor the owner's code runs as the other role. */
typedef struct Measure
{
	Opened opened;
	RankingSetup setup;
	int k;
	SPIPlanPtr filtered; /* the search under the argument "filter", or NULL */
	ItemPointer passing; /* failing that, the rows that pass "filter", in order */
	Size npassing;
	ExprState *predicate; /* then also the index's predicate, and where to test it */
	ExprContext *econtext;
	MemoryContext context; /* reset after each query */
	int64 wanted;		   /* true neighbours so far */
	int64 hits;
} Measure;

PG_FUNCTION_INFO_V1(pushidx_vector_candidates);
PG_FUNCTION_INFO_V1(pushidx_recall);

/* Return an integer argument, or raise an error if it is out of range. */
static int
count_argument(FunctionCallInfo fcinfo, int n, const char *name, int minimum, int maximum)
{
	if (PG_GETARG_INT32(n) < minimum || PG_GETARG_INT32(n) > maximum)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("argument \"%s\" is out of range", name),
						errhint("Give a number from %d to %d.", minimum, maximum)));
	return PG_GETARG_INT32(n);
}

static RankingSetup
make_setup(Opened opened)
{
	return (RankingSetup){opened.heap, opened.index, GetActiveSnapshot(),
						  table_slot_create(opened.heap, NULL), .describe = opened_describe};
}

/* Cast a query, which may be of any type or an untyped literal, to the index's. */
static Const *
cast_query(Datum value, Oid type, Oid wanted)
{
	Const *query = arg_cast(value, type, wanted, COERCION_EXPLICIT);

	if (query == NULL)
		ereport(ERROR, (errcode(ERRCODE_DATATYPE_MISMATCH),
						errmsg("type %s is not a vector", format_type_be(type)),
						errhint("Pass a value of type %s.", format_type_be(wanted))));
	return query;
}

/*
 * vector_candidates(index, query, k): the TIDs and distances of the k visible rows that a search
 * finds.
 */
Datum
pushidx_vector_candidates(PG_FUNCTION_ARGS)
{
	int k = count_argument(fcinfo, 2, "k", 0, INT_MAX);
	Opened opened = opened_begin(fcinfo);
	RankingSetup setup = make_setup(opened);
	Const *query = cast_query(PG_GETARG_DATUM(1), get_fn_expr_argtype(fcinfo->flinfo, 1),
							  opened.index->rd_opcintype[0]);
	Ranking *ranking;
	double distance;

	InitMaterializedSRF(fcinfo, 0);
	opened_become_owner(&opened);
	ranking = ranking_begin(&setup, query->constvalue, query->constisnull, FIRST_ROUND_PLAIN,
							setting_exact);
	ranking_limit(ranking, k);
	while (ranking_next(ranking, NULL) && ranking_distance(ranking, &distance))
	{
		ResultRow row = {0};

		result_add(&row, PointerGetDatum(&setup.slot->tts_tid));
		result_add(&row, Float8GetDatum(distance));
		result_emit(fcinfo, &row);
	}
	ranking_end(ranking);
	ExecDropSingleTupleTableSlot(setup.slot);
	opened_end(opened);
	return (Datum) 0;
}

/* Offer a node's row to the reservoir. */
static bool
sample_node(SideIndex *side, uint32 slot, const void *data, void *arg)
{
	Reservoir *reservoir = arg;
	const SideNode *node = data;
	int64 place = reservoir->seen;

	if (!node_has_row(node))
		return true;
	if (reservoir->seen++ >= reservoir->size)
		place = (int64) pg_prng_uint64_range(&reservoir->random, 0, place);
	if (place < reservoir->size)
		reservoir->tids[place] = node_tid(node);
	return true;
}

/*
 * Put the row that is indexed under this TID in the slot, and set *vector to a copy of its vector.
 * Returns false if the row is invisible or the vector is NULL.
 */
static bool
fetch_vector(const RankingSetup *setup, ItemPointerData tid, Datum *vector)
{
	IndexFetchTableData *fetch = table_index_fetch_begin(setup->heap);
	EState *estate = CreateExecutorState();
	bool again = false;
	bool isnull = true;

	GetPerTupleExprContext(estate)->ecxt_scantuple = setup->slot;
	if (table_index_fetch_tuple(fetch, &tid, setup->snapshot, setup->slot, &again, NULL))
		FormIndexDatum(am_vector_only(opened_describe(setup->index)), setup->slot, estate, vector,
					   &isnull);
	if (!isnull)
		*vector = PointerGetDatum(PG_DETOAST_DATUM_COPY(*vector));
	FreeExecutorState(estate);
	table_index_fetch_end(fetch);
	return !isnull;
}

/* Prepare a statement that holds the caller's text, which must be one query of so many columns. */
static SPIPlanPtr
prepare_select(const char *sql, int nargs, Oid *types, int columns, const char *argument,
			   const char *hint)
{
	SPIPlanPtr plan = SPI_prepare(sql, nargs, types);

	if (plan == NULL || !SPI_is_cursor_plan(plan) ||
		((CachedPlanSource *) linitial(SPI_plan_get_plan_sources(plan)))->resultDesc->natts !=
			columns)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("argument \"%s\" is not valid", argument), errhint("%s", hint)));
	return plan;
}

static char *
qualified_name(Relation heap)
{
	return quote_qualified_identifier(get_namespace_name(RelationGetNamespace(heap)),
									  RelationGetRelationName(heap));
}

/* Would a search in SQL run another role's code, namely the index's expression or predicate? */
static bool
has_foreign_code(Opened opened)
{
	return GetUserId() != opened.heap->rd_rel->relowner &&
		   (opened.index->rd_index->indkey.values[0] == 0 ||
			am_stored_tree(RelationGetRelid(opened.index), Anum_pg_index_indpred) != NULL);
}

static int
compare_tids(const void *a, const void *b)
{
	return ItemPointerCompare((ItemPointer) a, (ItemPointer) b);
}

/* RankingSetup.accepts, after list_passing().  A search may try rows that are not in the index. */
static bool
is_passing(void *arg)
{
	const Measure *measure = arg;

	measure->econtext->ecxt_scantuple = measure->setup.slot;
	return bsearch(&measure->setup.slot->tts_tid, measure->passing, measure->npassing,
				   sizeof(ItemPointerData), compare_tids) != NULL &&
		   ExecQualAndReset(measure->predicate, measure->econtext);
}

/* Add a row to those that pass.  *room is how many there is space for. */
static void
add_passing(Measure *measure, ItemPointerData tid, Size *room)
{
	Size most = (Size) maintenance_work_mem * 1024 / sizeof(tid);

	if (measure->npassing == most)
		ereport(ERROR, (errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
						errmsg("more than %zu rows pass argument \"filter\"", most),
						errhint("Raise \"maintenance_work_mem\", or call as the table's owner.")));
	if (measure->npassing == *room)
	{
		*room = Min(*room * 2, most);
		measure->passing = repalloc_huge(measure->passing, *room * sizeof(tid));
	}
	measure->passing[measure->npassing++] = tid;
}

/* Run the filter by itself, and confine the searches, which run as the owner, to its rows. */
static void
list_passing(Measure *measure, const char *filter)
{
	SPIPlanPtr plan = prepare_select(psprintf("SELECT ctid FROM ONLY %s WHERE (%s\n)",
											  qualified_name(measure->opened.heap), filter),
									 0, NULL, 1, "filter", FILTER_HINT);
	Portal portal = SPI_cursor_open(NULL, plan, NULL, NULL, true);
	EState *estate = CreateExecutorState();
	Size room = FETCHED_ROWS;

	measure->passing = palloc(room * sizeof(ItemPointerData));
	for (SPI_cursor_fetch(portal, true, FETCHED_ROWS); SPI_processed > 0;
		 SPI_cursor_fetch(portal, true, FETCHED_ROWS))
	{
		if (SPI_gettypeid(SPI_tuptable->tupdesc, 1) != TIDOID)
			elog(ERROR, "the search under a filter has an unexpected result");
		for (uint64 i = 0; i < SPI_processed; i++)
		{
			bool isnull;
			Datum tid = SPI_getbinval(SPI_tuptable->vals[i], SPI_tuptable->tupdesc, 1, &isnull);

			if (!isnull)
				add_passing(measure, *(ItemPointer) DatumGetPointer(tid), &room);
		}
		SPI_freetuptable(SPI_tuptable);
	}
	SPI_cursor_close(portal);
	qsort(measure->passing, measure->npassing, sizeof(ItemPointerData), compare_tids);

	opened_become_owner(&measure->opened);
	measure->predicate =
		ExecPrepareQual(opened_describe(measure->opened.index)->ii_Predicate, estate);
	opened_become_caller(&measure->opened);
	measure->econtext = GetPerTupleExprContext(estate);
	measure->setup.accepts = is_passing;
	measure->setup.arg = measure;
	measure->setup.may_ask_again = true;
}

/*
 * Prepare the search for the rows nearest to $1 under a filter.  It is SQL, as the way in which a
 * filter is applied is up to the planner, and is part of what is to be measured.
 */
static SPIPlanPtr
prepare_filtered(const Measure *measure, const char *filter, int rows)
{
	Relation heap = measure->opened.heap;
	Relation index = measure->opened.index;
	Oid oid = RelationGetRelid(index);
	Oid type = index->rd_opcintype[0];
	Oid operator=
		get_opfamily_member(index->rd_opfamily[0], type, type, measure->opened.side->space.metric);
	Node *predicate = am_stored_tree(oid, Anum_pg_index_indpred);
	List *context = deparse_context_for(RelationGetRelationName(heap), RelationGetRelid(heap));
	Datum column = DirectFunctionCall3(pg_get_indexdef_ext, ObjectIdGetDatum(oid), Int32GetDatum(1),
									   BoolGetDatum(false));
	StringInfoData sql;

	initStringInfo(&sql);
	appendStringInfoString(&sql, "SELECT ctid, ");
	generate_operator_clause(&sql, TextDatumGetCString(column), type, operator, "$1", type);
	appendStringInfo(
		&sql, " FROM ONLY %s WHERE %s AND (%s\n) ORDER BY 2 LIMIT %d", qualified_name(heap),
		predicate != NULL ? deparse_expression(predicate, context, false, false) : "true", filter,
		rows);
	return prepare_select(sql.data, 1, &type, 2, "filter", FILTER_HINT);
}

/* Like search_index(), for a call that has a filter. */
static int
search_filtered(Measure *measure, Datum query, ItemPointerData own, bool exact, double *distances)
{
	int level = NewGUCNestLevel();
	int count = 0;

	if (exact)
		(void) set_config_option("pushidx.exact", "on", PGC_USERSET, PGC_S_SESSION, GUC_ACTION_SAVE,
								 true, 0, false);
	if (SPI_execute_plan(measure->filtered, &query, NULL, true, measure->k + 1) != SPI_OK_SELECT ||
		SPI_gettypeid(SPI_tuptable->tupdesc, 1) != TIDOID ||
		SPI_gettypeid(SPI_tuptable->tupdesc, 2) != FLOAT8OID)
		elog(ERROR, "the search under a filter has an unexpected result");
	AtEOXact_GUC(false, level);

	for (uint64 i = 0; i < SPI_processed && count < measure->k; i++)
	{
		Datum values[2];
		bool nulls[2];

		heap_deform_tuple(SPI_tuptable->vals[i], SPI_tuptable->tupdesc, values, nulls);
		if (!nulls[0] && !nulls[1] &&
			ItemPointerCompare(&own, (ItemPointer) DatumGetPointer(values[0])) != 0)
			distances[count++] = DatumGetFloat8(values[1]);
	}
	SPI_freetuptable(SPI_tuptable);
	return count;
}

/*
 * Write the distances of up to k rows nearest to the query, and return their number.  The row
 * "own", which the query came from, is left out as too easy to find.
 */
static int
search_index(Measure *measure, Datum query, ItemPointerData own, bool exact, double *distances)
{
	int rows = measure->k + ItemPointerIsValid(&own);
	int count = 0;
	Ranking *ranking;

	opened_become_owner(&measure->opened);
	ranking = ranking_begin(&measure->setup, query, false,
							exact ? rows : FIRST_ROUND_PLAIN + ItemPointerIsValid(&own),
							exact || setting_exact);
	ranking_limit(ranking, rows);
	while (count < measure->k && ranking_next(ranking, NULL) &&
		   ranking_distance(ranking, &distances[count]))
		count += ItemPointerCompare(&own, &measure->setup.slot->tts_tid) != 0;
	ranking_end(ranking);
	opened_become_caller(&measure->opened);
	return count;
}

/* Count a query's true neighbours, and those that a search finds.  A tie with the last is a hit. */
static void
measure_query(Measure *measure, Datum query, ItemPointerData own)
{
	int (*search)(Measure *, Datum, ItemPointerData, bool, double *) =
		measure->filtered != NULL ? search_filtered : search_index;
	double *truth = MemoryContextAlloc(measure->context, 2 * sizeof(double) * measure->k);
	double *found = truth + measure->k;
	int count = search(measure, query, own, true, truth);

	for (int i = search(measure, query, own, false, found); i-- > 0 && count > 0;)
		measure->hits += float8_le(found[i], truth[count - 1]);
	measure->wanted += count;
}

/* Measure with a sample of the index's own vectors as queries. */
static void
measure_own_vectors(Measure *measure, int samples)
{
	Reservoir reservoir = {palloc(samples * sizeof(ItemPointerData)), samples};

	pg_prng_seed(&reservoir.random, measure->opened.side->space.seed);
	side_walk(measure->opened.side, AREA_NODES, 0, 1, sample_node, &reservoir);
	for (int i = 0; i < Min(reservoir.seen, samples); i++)
	{
		MemoryContext caller = MemoryContextSwitchTo(measure->context);
		Datum query;
		bool found;

		opened_become_owner(&measure->opened);
		found = fetch_vector(&measure->setup, reservoir.tids[i], &query);
		opened_become_caller(&measure->opened);
		if (found)
			measure_query(measure, query, measure->setup.slot->tts_tid);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(measure->context);
	}
}

/* Measure with the first rows of a SELECT as queries. */
static void
measure_given_vectors(Measure *measure, const char *select, int samples)
{
	SPIPlanPtr plan = prepare_select(select, 0, NULL, 1, "queries",
									 "Give one SELECT whose only column is a vector.");
	Portal portal = SPI_cursor_open(NULL, plan, NULL, NULL, true);
	ItemPointerData none;

	ItemPointerSetInvalid(&none);
	for (int i = 0; i < samples; i++)
	{
		SPITupleTable *row;
		MemoryContext caller;
		Datum value;
		bool isnull;

		SPI_cursor_fetch(portal, true, 1);
		if (SPI_processed == 0)
			break;
		row = SPI_tuptable;
		value = SPI_getbinval(row->vals[0], row->tupdesc, 1, &isnull);
		caller = MemoryContextSwitchTo(measure->context);
		if (!isnull)
		{
			Const *query = cast_query(value, SPI_gettypeid(row->tupdesc, 1),
									  measure->opened.index->rd_opcintype[0]);

			if (!query->constisnull)
				measure_query(measure, query->constvalue, none);
		}
		MemoryContextSwitchTo(caller);
		MemoryContextReset(measure->context);
		SPI_freetuptable(row);
	}
	SPI_cursor_close(portal);
}

/* Return a text argument, or NULL.  Until the extension is updated, recall() has only three. */
static const char *
optional_text(FunctionCallInfo fcinfo, int n)
{
	return n < PG_NARGS() && !PG_ARGISNULL(n) ? text_to_cstring(PG_GETARG_TEXT_PP(n)) : NULL;
}

/*
 * recall(index, k, samples, queries, filter): the share of the true k nearest rows that searches
 * find.  NULL if there is nothing to find.
 */
Datum
pushidx_recall(PG_FUNCTION_ARGS)
{
	const char *queries = optional_text(fcinfo, 3);
	const char *filter = optional_text(fcinfo, 4);
	Measure measure = {0};
	int samples;

	if (PG_ARGISNULL(0) || PG_ARGISNULL(1) || PG_ARGISNULL(2))
		PG_RETURN_NULL();
	measure.k = count_argument(fcinfo, 1, "k", 1, MAX_RECALL_ARGUMENT);
	samples = count_argument(fcinfo, 2, "samples", 1, MAX_RECALL_ARGUMENT);
	measure.opened = opened_begin(fcinfo);
	measure.setup = make_setup(measure.opened);

	SPI_connect();
	measure.context = CHILD_CONTEXT("pushidx recall");
	if (filter != NULL && has_foreign_code(measure.opened))
		list_passing(&measure, filter);
	else if (filter != NULL)
		measure.filtered = prepare_filtered(&measure, filter, measure.k + (queries == NULL));
	if (queries != NULL)
		measure_given_vectors(&measure, queries, samples);
	else
		measure_own_vectors(&measure, samples);
	if (measure.econtext != NULL)
		FreeExecutorState(measure.econtext->ecxt_estate);
	ExecDropSingleTupleTableSlot(measure.setup.slot);
	SPI_finish();

	opened_end(measure.opened);
	if (measure.wanted == 0)
		PG_RETURN_NULL();
	PG_RETURN_FLOAT8((double) measure.hits / (double) measure.wanted);
}
