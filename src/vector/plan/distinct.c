/*
 * distinct.c
 *	  The plan node "PushidxDistinct", which removes duplicates from rows that are nearly sorted.
 *
 * Unique needs equal rows to be adjacent, which an approximate search does not promise, and
 * HashAggregate reads all its input first.  This node returns each new row at once, and keeps a
 * copy to compare later rows with.  It is planned only under a LIMIT, which bounds its memory.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "executor/executor.h"
#include "lib/rbtree.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "utils/sortsupport.h"

#include "base/compat.h"
#include "base/local.h"
#include "vector/plan/distinct.h"
#include "vector/type/nearest.h"

/* A row that has been returned. */
typedef struct SeenRow
{
	RBTNode node;
	HeapTuple tuple;
} SeenRow;

/* The executor's state for the node. */
typedef struct DistinctState
{
	CustomScanState scan;
	List *keys;			   /* a SortSupport for each column of DISTINCT */
	MemoryContext context; /* of the tree and its rows */
	RBTree *seen;		   /* NULL until the first row */
} DistinctState;

static int
compare_rows(const RBTNode *a, const RBTNode *b, void *arg)
{
	const DistinctState *state = arg;
	TupleDesc desc = state->scan.ss.ss_ScanTupleSlot->tts_tupleDescriptor;
	MemoryContext caller =
		MemoryContextSwitchTo(state->scan.ss.ps.ps_ExprContext->ecxt_per_tuple_memory);
	int order = 0;

	foreach_ptr(SortSupportData, key, state->keys)
	{
		bool a_null;
		bool b_null;
		Datum x = heap_getattr(((const SeenRow *) a)->tuple, key->ssup_attno, desc, &a_null);
		Datum y = heap_getattr(((const SeenRow *) b)->tuple, key->ssup_attno, desc, &b_null);

		if ((order = ApplySortComparator(x, a_null, y, b_null, key)) != 0)
			break;
	}
	MemoryContextSwitchTo(caller);
	return order;
}

/* The tree's combiner, for a row that it has already. */
static void
drop_duplicate(RBTNode *existing, const RBTNode *duplicate, void *arg)
{
	heap_freetuple(((const SeenRow *) duplicate)->tuple);
}

static RBTNode *
allocate_row(void *arg)
{
	return palloc(sizeof(SeenRow));
}

/* Remember a row.  Returns false if an equal one came before. */
static bool
remember(DistinctState *state, TupleTableSlot *slot)
{
	MemoryContext caller = MemoryContextSwitchTo(state->context);
	SeenRow row = {.tuple = ExecCopySlotHeapTuple(slot)};
	bool is_new;

	if (state->seen == NULL)
		state->seen =
			rbt_create(sizeof(SeenRow), compare_rows, drop_duplicate, allocate_row, NULL, state);
	(void) rbt_insert(state->seen, &row.node, &is_new);
	MemoryContextSwitchTo(caller);
	return is_new;
}

/* BeginCustomScan.  The plan's custom_private holds the SortGroupClauses of DISTINCT. */
static void
begin(CustomScanState *node, EState *estate, int eflags)
{
	DistinctState *state = (DistinctState *) node;
	CustomScan *plan = (CustomScan *) node->ss.ps.plan;

	node->custom_ps = list_make1(ExecInitNode(linitial(plan->custom_plans), estate, eflags));
	state->context = CHILD_CONTEXT("pushidx distinct");
	foreach_node(SortGroupClause, clause, plan->custom_private)
	{
		TargetEntry *column = get_sortgroupclause_tle(clause, plan->custom_scan_tlist);
		SortSupport key = palloc0(sizeof(SortSupportData));

		key->ssup_cxt = CurrentMemoryContext;
		key->ssup_collation = exprCollation((Node *) column->expr);
		key->ssup_attno = column->resno;
		PrepareSortSupportFromOrderingOp(clause->sortop, key);
		state->keys = lappend(state->keys, key);
	}
}

/* ExecCustomScan: return the next row that is unlike all earlier ones, or NULL at the end. */
static TupleTableSlot *
execute(CustomScanState *node)
{
	ExprContext *econtext = node->ss.ps.ps_ExprContext;
	TupleTableSlot *slot;

	do
	{
		CHECK_FOR_INTERRUPTS();
		ResetExprContext(econtext);
		slot = ExecProcNode(linitial(node->custom_ps));
		if (TupIsNull(slot))
			return NULL;
	} while (!remember((DistinctState *) node, slot));

	econtext->ecxt_scantuple = ExecCopySlot(node->ss.ss_ScanTupleSlot, slot);
	return node->ss.ps.ps_ProjInfo != NULL ? ExecProject(node->ss.ps.ps_ProjInfo)
										   : econtext->ecxt_scantuple;
}

/* ReScanCustomScan.  The executor does not tell a custom scan's children of changed parameters. */
static void
rescan(CustomScanState *node)
{
	DistinctState *state = (DistinctState *) node;
	PlanState *input = linitial(node->custom_ps);

	MemoryContextReset(state->context);
	state->seen = NULL;
	if (node->ss.ps.chgParam != NULL)
		UpdateChangedParamSet(input, node->ss.ps.chgParam);
	if (input->chgParam == NULL)
		ExecReScan(input);
}

static void
end(CustomScanState *node)
{
	ExecEndNode(linitial(node->custom_ps));
}

static const CustomExecMethods exec_methods = {
	.CustomName = NEAREST_DISTINCT_NAME,
	.BeginCustomScan = begin,
	.ExecCustomScan = execute,
	.EndCustomScan = end,
	.ReScanCustomScan = rescan,
};

static Node *
create_state(CustomScan *plan)
{
	DistinctState *state = palloc0(sizeof(DistinctState));

	NodeSetTag(state, T_CustomScanState);
	state->scan.methods = &exec_methods;
	return (Node *) state;
}

static const CustomScanMethods scan_methods = {NEAREST_DISTINCT_NAME, create_state};

/* PlanCustomPath. */
static Plan *
make_plan(PlannerInfo *root, RelOptInfo *rel, CustomPath *path, List *tlist, List *clauses,
		  List *children)
{
	CustomScan *scan = makeNode(CustomScan);

	scan->scan.plan.targetlist = tlist;
	scan->custom_plans = children;
	scan->custom_scan_tlist = copyObject(((Plan *) linitial(children))->targetlist);
	scan->custom_private = root->parse->distinctClause;
	scan->methods = &scan_methods;
	return &scan->scan.plan;
}

static const CustomPathMethods path_methods = {NEAREST_DISTINCT_NAME, make_plan};

/* Return a path for the query's DISTINCT that keeps the order of its input, and leaves "rows". */
Path *
distinct_path(PlannerInfo *root, RelOptInfo *rel, Path *input, double rows)
{
	CustomPath *path = makeNode(CustomPath);

	path->path.pathtype = T_CustomScan;
	path->path.parent = rel;
	path->path.pathtarget = input->pathtarget;
	path->path.pathkeys = input->pathkeys;
	path->path.rows = rows;
	path->path.startup_cost = input->startup_cost;
	path->path.total_cost = input->total_cost + input->rows * cpu_tuple_cost;
	path->custom_paths = list_make1(input);
	path->methods = &path_methods;
	return &path->path;
}

/* Register the node, when the library is loaded. */
void
distinct_init(void)
{
	RegisterCustomScanMethods(&scan_methods);
}
