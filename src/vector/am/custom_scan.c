/*
 * custom_scan.c
 *	  Executing the custom scan, which returns a table's rows from near to far.
 */
#include "postgres.h"

#include "access/tableam.h"
#include "commands/explain.h"
#include "common/int.h"
#include "pgstat.h"
#include "utils/lsyscache.h"

#include "base/compat.h"
#include "base/local.h"
#include "base/settings.h"
#include "vector/am/conditions.h"
#include "vector/am/custom_scan.h"
#include "vector/am/ranking.h"

/* The executor's state for the scan. */
typedef struct CustomSearch
{
	CustomScanState scan;
	Relation index;		   /* NULL under a plain EXPLAIN */
	List *exprs;		   /* the ExprStates of custom_exprs */
	MemoryContext context; /* of one search */
	Ranking *ranking;	   /* NULL until the first row is asked for */
	RankingCounts counts;  /* of earlier searches */
	int64 returned;		   /* rows of this search so far */
	int64 page_start;	   /* after this many rows, those up to the end are sorted; or -1 */
	int64 end;			   /* the search ends after this many rows */
	Allowance *allowance;  /* or NULL */
} CustomSearch;

static Oid
private_value(const CustomSearch *state, int n)
{
	return list_nth_oid(((CustomScan *) state->scan.ss.ps.plan)->custom_private, n);
}

static List *
described_conditions(const CustomSearch *state)
{
	return list_copy_tail(((CustomScan *) state->scan.ss.ps.plan)->custom_private,
						  CUSTOM_SCAN_NUM_VALUES);
}

/* BeginCustomScan.  The search itself begins with the first row. */
static void
begin(CustomScanState *node, EState *estate, int eflags)
{
	CustomSearch *state = (CustomSearch *) node;
	CustomScan *plan = (CustomScan *) node->ss.ps.plan;
	Relation heap = node->ss.ss_currentRelation;

	/*
	 * The executor has made ExprStates of the quals and the projection for a virtual slot.  Our
	 * slot is of the table's own kind, so make them again.
	 */
	node->ss.ps.subPlan = NIL;
	ExecInitScanTupleSlot(estate, &node->ss, RelationGetDescr(heap), table_slot_callbacks(heap));
	ExecAssignScanProjectionInfo(&node->ss);
	node->ss.ps.qual = ExecInitQual(plan->scan.plan.qual, &node->ss.ps);

	state->exprs = ExecInitExprList(plan->custom_exprs, &node->ss.ps);
	state->context = CHILD_CONTEXT("pushidx search");
	if (!(eflags & EXEC_FLAG_EXPLAIN_ONLY))
		state->index = index_open(private_value(state, CUSTOM_SCAN_INDEX),
								  exec_rt_fetch(plan->scan.scanrelid, estate)->rellockmode);
}

/* Does the row in the scan's slot pass the plan's quals? */
static bool
passes_filter(void *arg)
{
	ScanState *scan = arg;
	ExprContext *econtext = scan->ps.ps_ExprContext;

	econtext->ecxt_scantuple = scan->ss_ScanTupleSlot;
	if (ExecQualAndReset(scan->ps.qual, econtext))
		return true;
	InstrCountFiltered1(scan, 1);
	return false;
}

static Datum
evaluate(CustomSearch *state, int n, bool *isnull)
{
	return ExecEvalExprSwitchContext(list_nth(state->exprs, n), state->scan.ss.ps.ps_ExprContext,
									 isnull);
}

/* Note where the page of rows begins and ends.  A Limit node above reports negative numbers. */
static void
place_page(CustomSearch *state, int64 count, bool exact)
{
	bool isnull;
	int64 offset = DatumGetInt64(evaluate(state, CUSTOM_SCAN_OFFSET, &isnull));

	/* An exact search returns its rows in order anyway, and so need not collect them first. */
	if (!exact && private_value(state, CUSTOM_SCAN_EXTENT) == EXTENT_PAGE)
		state->page_start = offset;
	if (pg_add_s64_overflow(offset, count, &state->end))
		state->end = PG_INT64_MAX;
}

/* Confine the search to its conditions and balls.  A NULL ball holds nothing. */
static void
confine_search(CustomSearch *state)
{
	int nconditions = conditions_apply(described_conditions(state),
									   list_copy_tail(state->exprs, CUSTOM_SCAN_CONDITIONS),
									   &state->scan.ss, &ranking_search(state->ranking)->selection);

	for (int i = CUSTOM_SCAN_CONDITIONS + nconditions; i < list_length(state->exprs); i++)
	{
		bool isnull;
		Datum ball = evaluate(state, i, &isnull);

		if (isnull)
			state->end = 0;
		else
			search_add_radius(ranking_search(state->ranking), vector_read_ball(ball));
	}
}

/* Begin the ranking.  The search is exact if pushidx.exact is on or the LIMIT is NULL. */
static void
start_search(CustomSearch *state)
{
	ScanState *scan = &state->scan.ss;
	RankingSetup setup = {scan->ss_currentRelation,
						  state->index,
						  scan->ps.state->es_snapshot,
						  scan->ss_ScanTupleSlot,
						  scan->ps.qual != NULL ? passes_filter : NULL,
						  scan,
						  .may_ask_again = !private_value(state, CUSTOM_SCAN_IS_VOLATILE)};
	bool no_query;
	bool no_count;
	Datum query = evaluate(state, CUSTOM_SCAN_QUERY, &no_query);
	Datum count = evaluate(state, CUSTOM_SCAN_COUNT, &no_count);
	bool exact = setting_exact || no_count;
	MemoryContext caller = MemoryContextSwitchTo(state->context);

	pgstat_count_index_scan(state->index);
	state->ranking = ranking_begin(&setup, query, no_query,
								   private_value(state, CUSTOM_SCAN_FIRST_ROUND), exact);
	state->returned = 0;
	state->page_start = -1;
	state->end = PG_INT64_MAX;
	if (private_value(state, CUSTOM_SCAN_EXTENT) != EXTENT_ALL && !no_count)
		place_page(state, DatumGetInt64(count), exact);
	confine_search(state);

	/* NaN is the greatest number, so in descending order it comes before the others. */
	search_lead_with(ranking_search(state->ranking), private_value(state, NEAREST_SCAN_NULLS_FIRST),
					 private_value(state, NEAREST_SCAN_DESCENDING));
	MemoryContextSwitchTo(caller);
}

/* Put the next row that passes the quals in the scan's slot, which is left empty at the end. */
static TupleTableSlot *
next_row(ScanState *scan)
{
	CustomSearch *state = (CustomSearch *) scan;

	if (state->allowance != NULL && state->allowance->rows-- <= 0)
	{
		state->allowance->ran_out = true;
		return ExecClearTuple(scan->ss_ScanTupleSlot);
	}
	if (state->ranking == NULL)
		start_search(state);
	if (state->returned == state->page_start)
		ranking_limit(state->ranking, state->end - state->page_start);
	if (state->returned >= state->end || !ranking_next(state->ranking, NULL))
		return ExecClearTuple(scan->ss_ScanTupleSlot);
	state->returned++;
	pgstat_count_index_tuples(state->index, 1);
	pgstat_count_heap_fetch(state->index);
	return scan->ss_ScanTupleSlot;
}

/* From now on, count the scan's rows against an allowance. */
void
custom_scan_limit(PlanState *scan, Allowance *allowance)
{
	((CustomSearch *) scan)->allowance = allowance;
}

/*
 * Return how many rows the current search has returned.  A Result may lie above the scan, or an
 * Append that has just returned one of its rows.
 */
int64
custom_scan_returned(const PlanState *scan)
{
	while (!nearest_is_scan(scan->plan))
	{
		const AppendState *parts = (const AppendState *) scan;

		scan =
			IsA(scan, AppendState) ? parts->appendplans[parts->as_whichplan] : outerPlanState(scan);
	}
	return ((const CustomSearch *) scan)->returned;
}

/* Is the executor testing one row of our table again, after a concurrent update? */
static bool
is_rechecking(const ScanState *scan)
{
	const EPQState *recheck = scan->ps.state->es_epq_active;
	Index i = ((const Scan *) scan->ps.plan)->scanrelid - 1;

	return recheck != NULL &&
		   (recheck->relsubs_slot[i] != NULL || recheck->relsubs_rowmark[i] != NULL);
}

/* For ExecScan(), which tests the quals itself.  The scan has no other conditions. */
static bool
recheck_row(ScanState *scan, TupleTableSlot *slot)
{
	return true;
}

/* ExecCustomScan: return the next row that passes the quals, or NULL at the end. */
static TupleTableSlot *
execute(CustomScanState *node)
{
	ExprContext *econtext = node->ss.ps.ps_ExprContext;

	if (is_rechecking(&node->ss))
		return ExecScan(&node->ss, next_row, recheck_row);
	ResetExprContext(econtext);
	econtext->ecxt_scantuple = next_row(&node->ss);
	if (TTS_EMPTY(econtext->ecxt_scantuple))
		return NULL;
	return node->ss.ps.ps_ProjInfo != NULL ? ExecProject(node->ss.ps.ps_ProjInfo)
										   : econtext->ecxt_scantuple;
}

/* End the current search, if there is one, keeping its counts for EXPLAIN. */
static void
end_search(CustomSearch *state)
{
	if (state->ranking != NULL)
	{
		ranking_count(state->ranking, &state->counts);
		ranking_end(state->ranking);
	}
	state->ranking = NULL;
	MemoryContextReset(state->context);
}

static void
rescan(CustomScanState *node)
{
	ExecScanReScan(&node->ss);
	end_search((CustomSearch *) node);
}

static void
end(CustomScanState *node)
{
	CustomSearch *state = (CustomSearch *) node;

	ExecClearTuple(node->ss.ss_ScanTupleSlot);
	end_search(state);
	if (state->index != NULL)
		index_close(state->index, NoLock);
}

/* ExplainCustomScan: show the index, and under ANALYZE the work of all searches so far. */
static void
explain(CustomScanState *node, List *ancestors, ExplainState *es)
{
	CustomSearch *state = (CustomSearch *) node;
	RankingCounts counts = state->counts;

	ExplainPropertyText("Index Name", get_rel_name(private_value(state, CUSTOM_SCAN_INDEX)), es);
	conditions_explain(described_conditions(state), private_value(state, CUSTOM_SCAN_INDEX), es);
	if (!es->analyze)
		return;
	if (state->ranking != NULL)
		ranking_count(state->ranking, &counts);
	ExplainPropertyInteger("Search Rounds", NULL, counts.rounds, es);
	ExplainPropertyInteger("Exact Sweeps", NULL, counts.sweeps, es);
	if (counts.table_scans > 0 || es->format != EXPLAIN_FORMAT_TEXT)
		ExplainPropertyInteger("Table Scans", NULL, counts.table_scans, es);
	ExplainPropertyInteger("Codes Compared", NULL, counts.comparisons, es);
	if (counts.guesses > 0 || es->format != EXPLAIN_FORMAT_TEXT)
		ExplainPropertyInteger("Sketches Compared", NULL, counts.guesses, es);
	ExplainPropertyInteger("Distances Rechecked", NULL, counts.rechecks, es);
}

static const CustomExecMethods exec_methods = {
	.CustomName = NEAREST_SCAN_NAME,
	.BeginCustomScan = begin,
	.ExecCustomScan = execute,
	.EndCustomScan = end,
	.ReScanCustomScan = rescan,
	.ExplainCustomScan = explain,
};

static Node *
create_state(CustomScan *plan)
{
	CustomSearch *state = palloc0(sizeof(CustomSearch));

	NodeSetTag(state, T_CustomScanState);
	state->scan.methods = &exec_methods;
	return (Node *) state;
}

const CustomScanMethods custom_scan_methods = {NEAREST_SCAN_NAME, create_state};
