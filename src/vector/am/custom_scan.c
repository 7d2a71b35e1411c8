/*
 * custom_scan.c
 *	  Executing the custom scan, which returns a table's rows from near to far.
 */
#include "postgres.h"

#include "access/tableam.h"
#include "commands/explain.h"
#include "pgstat.h"
#include "utils/lsyscache.h"

#include "base/compat.h"
#include "base/local.h"
#include "base/settings.h"
#include "vector/am/custom_scan.h"
#include "vector/am/ranking.h"
#include "vector/type/nearest.h"

/* The executor's state for the scan. */
typedef struct CustomSearch
{
	CustomScanState scan;
	Relation index;		   /* NULL under a plain EXPLAIN */
	List *exprs;		   /* the ExprStates of custom_exprs */
	MemoryContext context; /* of one search */
	Ranking *ranking;	   /* NULL until the first row is asked for */
	RankingCounts counts;  /* of earlier searches */
} CustomSearch;

static Oid
private_value(const CustomSearch *state, int n)
{
	return list_nth_oid(((CustomScan *) state->scan.ss.ps.plan)->custom_private, n);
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

/*
 * Evaluate the query vector and the row count, and begin the ranking.  The search is exact if
 * pushidx.exact is on or the count is NULL.
 */
static void
start_search(CustomSearch *state)
{
	ScanState *scan = &state->scan.ss;
	ExprContext *econtext = scan->ps.ps_ExprContext;
	RankingSetup setup = {scan->ss_currentRelation,
						  state->index,
						  scan->ps.state->es_snapshot,
						  scan->ss_ScanTupleSlot,
						  scan->ps.qual != NULL ? passes_filter : NULL,
						  scan};
	bool no_query;
	bool no_count;
	Datum query =
		ExecEvalExprSwitchContext(list_nth(state->exprs, CUSTOM_SCAN_QUERY), econtext, &no_query);
	Datum limit =
		ExecEvalExprSwitchContext(list_nth(state->exprs, CUSTOM_SCAN_COUNT), econtext, &no_count);
	int64 count = no_count ? PG_INT64_MAX : DatumGetInt64(limit);
	MemoryContext caller = MemoryContextSwitchTo(state->context);

	pgstat_count_index_scan(state->index);
	state->ranking =
		ranking_begin(&setup, query, no_query,
					  Min(count, PG_INT32_MAX) * private_value(state, CUSTOM_SCAN_ROWS_PER_RESULT),
					  setting_exact || no_count);

	/* An exact search returns its rows in order anyway, and so need not collect them first. */
	if (private_value(state, CUSTOM_SCAN_IS_FINAL) && !setting_exact && !no_count)
		ranking_limit(state->ranking, count);
	MemoryContextSwitchTo(caller);
}

/* ExecCustomScan: return the next row that passes the quals, or NULL at the end. */
static TupleTableSlot *
execute(CustomScanState *node)
{
	CustomSearch *state = (CustomSearch *) node;
	ExprContext *econtext = node->ss.ps.ps_ExprContext;

	ResetExprContext(econtext);
	if (state->ranking == NULL)
		start_search(state);
	if (!ranking_next(state->ranking, NULL))
		return NULL;
	pgstat_count_index_tuples(state->index, 1);
	pgstat_count_heap_fetch(state->index);
	econtext->ecxt_scantuple = node->ss.ss_ScanTupleSlot;
	return node->ss.ps.ps_ProjInfo != NULL ? ExecProject(node->ss.ps.ps_ProjInfo)
										   : econtext->ecxt_scantuple;
}

/* ReScanCustomScan: end the current search, keeping its counts for EXPLAIN. */
static void
rescan(CustomScanState *node)
{
	CustomSearch *state = (CustomSearch *) node;

	ExecClearTuple(node->ss.ss_ScanTupleSlot);
	if (state->ranking != NULL)
	{
		ranking_count(state->ranking, &state->counts);
		ranking_end(state->ranking);
	}
	state->ranking = NULL;
	MemoryContextReset(state->context);
}

static void
end(CustomScanState *node)
{
	CustomSearch *state = (CustomSearch *) node;

	rescan(node);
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
	if (!es->analyze)
		return;
	if (state->ranking != NULL)
		ranking_count(state->ranking, &counts);
	ExplainPropertyInteger("Search Rounds", NULL, counts.rounds, es);
	ExplainPropertyInteger("Exact Sweeps", NULL, counts.sweeps, es);
	ExplainPropertyInteger("Codes Compared", NULL, counts.comparisons, es);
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
