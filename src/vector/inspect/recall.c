/*
 * recall.c
 *	  vector_candidates() and recall(): what a side index answers, and how well.
 */
#include "postgres.h"

#include "access/tableam.h"
#include "catalog/index.h"
#include "common/pg_prng.h"
#include "executor/executor.h"
#include "funcapi.h"
#include "utils/builtins.h"
#include "utils/float.h"
#include "utils/snapmgr.h"

#include "base/local.h"
#include "base/settings.h"
#include "base/sqlcall.h"
#include "vector/am/am.h"
#include "vector/am/opened.h"
#include "vector/am/ranking.h"

#define MAX_RECALL_ARGUMENT 100000

/* A uniform sample of the index's rows. */
typedef struct Reservoir
{
	ItemPointerData *tids;
	int size;
	int64 seen; /* rows that have been offered */
	pg_prng_state random;
} Reservoir;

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

/* Cast the argument, which may be of any type or an untyped literal, to the index's. */
static Const *
read_query(FunctionCallInfo fcinfo, Oid wanted)
{
	Oid type = get_fn_expr_argtype(fcinfo->flinfo, 1);
	Const *query = arg_cast(PG_GETARG_DATUM(1), type, wanted, COERCION_EXPLICIT);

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
	Const *query = read_query(fcinfo, opened.index->rd_opcintype[0]);
	Ranking *ranking;
	double distance;

	InitMaterializedSRF(fcinfo, 0);
	opened_become_owner(&opened);
	ranking = ranking_begin(&setup, query->constvalue, query->constisnull, k, setting_exact);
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

	if (!ItemPointerIsValid(&node->tid))
		return true;
	if (reservoir->seen++ >= reservoir->size)
		place = (int64) pg_prng_uint64_range(&reservoir->random, 0, place);
	if (place < reservoir->size)
		reservoir->tids[place] = node->tid;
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

/*
 * Write the distances of up to k rows nearest to the query, and return their number.  The row
 * "own", which the query came from, is left out as too easy to find.
 */
static int
search_distances(const RankingSetup *setup, Datum query, ItemPointerData own, int k, bool exact,
				 double *distances)
{
	Ranking *ranking = ranking_begin(setup, query, false, k + 1, exact);
	int count = 0;

	ranking_limit(ranking, k + 1);
	while (count < k && ranking_next(ranking, NULL) && ranking_distance(ranking, &distances[count]))
		count += !ItemPointerEquals(&own, &setup->slot->tts_tid);
	ranking_end(ranking);
	return count;
}

/*
 * recall(index, k, samples): the share of the true k nearest rows that searches find, with a sample
 * of the index's own vectors as queries.  NULL if there is nothing to find.
 */
Datum
pushidx_recall(PG_FUNCTION_ARGS)
{
	int k = count_argument(fcinfo, 1, "k", 1, MAX_RECALL_ARGUMENT);
	int samples = count_argument(fcinfo, 2, "samples", 1, MAX_RECALL_ARGUMENT);
	Opened opened = opened_begin(fcinfo);
	RankingSetup setup = make_setup(opened);
	Reservoir reservoir = {palloc(samples * sizeof(ItemPointerData)), samples};
	double *truth = palloc(k * sizeof(double));
	double *found = palloc(k * sizeof(double));
	MemoryContext context = CHILD_CONTEXT("pushidx recall");
	MemoryContext caller = MemoryContextSwitchTo(context);
	int64 wanted = 0;
	int64 hits = 0;

	opened_become_owner(&opened);
	pg_prng_seed(&reservoir.random, opened.side->space.seed);
	side_walk(opened.side, AREA_NODES, 0, 1, sample_node, &reservoir);
	for (int i = 0; i < Min(reservoir.seen, samples); i++)
	{
		Datum query;

		if (fetch_vector(&setup, reservoir.tids[i], &query))
		{
			ItemPointerData own = setup.slot->tts_tid;
			int count = search_distances(&setup, query, own, k, true, truth);

			/* A row that ties with the last true neighbour counts as a hit. */
			for (int j = search_distances(&setup, query, own, k, setting_exact, found);
				 j-- > 0 && count > 0;)
				hits += float8_le(found[j], truth[count - 1]);
			wanted += count;
		}
		MemoryContextReset(context);
	}
	MemoryContextSwitchTo(caller);
	ExecDropSingleTupleTableSlot(setup.slot);
	opened_end(opened);
	if (wanted == 0)
		PG_RETURN_NULL();
	PG_RETURN_FLOAT8((double) hits / (double) wanted);
}
