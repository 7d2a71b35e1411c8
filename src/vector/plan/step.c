/*
 * step.c
 *	  What is common to the plan nodes that we put above the custom scan.
 *
 * The plan's custom_private holds the step's keys, and custom_exprs its arguments.
 */
#include "postgres.h"

#include "executor/executor.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"

#include "base/compat.h"
#include "base/local.h"
#include "vector/plan/step.h"

#define KIND_OF(methods, field)                                                                    \
	((const StepKind *) ((const char *) (methods) -offsetof(StepKind, field)))

/* Return the next row of one of the step's inputs, or NULL at its end. */
TupleTableSlot *
step_read(Step *step, int input)
{
	TupleTableSlot *row;

	CHECK_FOR_INTERRUPTS();
	ResetExprContext(step->common.scan.ss.ps.ps_ExprContext);
	step->common.inputs_used = Max(step->common.inputs_used, input + 1);
	row = ExecProcNode(list_nth(step->common.scan.custom_ps, input));
	return TupIsNull(row) ? NULL : row;
}

/*
 * Return a virtual slot that points to a row's values, and that the step may change.  Columns
 * beyond those of the first input are left out.
 */
TupleTableSlot *
step_hold(Step *step, TupleTableSlot *row)
{
	TupleTableSlot *held = ExecClearTuple(step->common.scan.ss.ss_ScanTupleSlot);
	int count = step_columns(step)->natts;

	slot_getsomeattrs(row, count);
	memcpy(held->tts_values, row->tts_values, count * sizeof(Datum));
	memcpy(held->tts_isnull, row->tts_isnull, count * sizeof(bool));
	return ExecStoreVirtualTuple(held);
}

/* Evaluate an argument, which is a bigint that is never NULL. */
int64
step_argument(Step *step, int n)
{
	bool isnull;

	return DatumGetInt64(ExecEvalExprSwitchContext(
		list_nth(step->arguments, n), step->common.scan.ss.ps.ps_ExprContext, &isnull));
}

/* Return a SortSupport for each of the step's keys, which lasts for this run. */
List *
step_keys(const Step *step)
{
	CustomScan *plan = (CustomScan *) step->common.scan.ss.ps.plan;
	MemoryContext caller = MemoryContextSwitchTo(step->context);
	List *keys = NIL;

	foreach_node(SortGroupClause, clause, plan->custom_private)
	{
		TargetEntry *column = get_sortgroupclause_tle(clause, plan->custom_scan_tlist);
		SortSupport key = palloc0(sizeof(SortSupportData));

		key->ssup_cxt = step->context;
		key->ssup_collation = exprCollation((Node *) column->expr);
		key->ssup_nulls_first = clause->nulls_first;
		key->ssup_attno = column->resno;
		PrepareSortSupportFromOrderingOp(clause->sortop, key);
		keys = lappend(keys, key);
	}
	MemoryContextSwitchTo(caller);
	return keys;
}

static void
begin_sort(Step *step)
{
	CustomScan *plan = (CustomScan *) step->common.scan.ss.ps.plan;
	MemoryContext caller = MemoryContextSwitchTo(step->context);
	List *keys = step_keys(step);
	int count = list_length(keys);
	AttrNumber *columns = palloc(count * sizeof(AttrNumber));
	Oid *operators = palloc(count * sizeof(Oid));
	Oid *collations = palloc(count * sizeof(Oid));
	bool *nulls_first = palloc(count * sizeof(bool));

	foreach_ptr(SortSupportData, key, keys)
	{
		int i = foreach_current_index(key);

		columns[i] = key->ssup_attno;
		operators[i] = list_nth_node(SortGroupClause, plan->custom_private, i)->sortop;
		collations[i] = key->ssup_collation;
		nulls_first[i] = key->ssup_nulls_first;
	}
	step->sorter = tuplesort_begin_heap(step_columns(step), count, columns, operators, collations,
										nulls_first, work_mem, NULL, TUPLESORT_NONE);
	MemoryContextSwitchTo(caller);
}

/* Set a row aside, to be sorted by the step's keys. */
void
step_sort(Step *step, TupleTableSlot *row)
{
	if (step->sorter == NULL)
		begin_sort(step);
	tuplesort_puttupleslot(step->sorter, row);
}

/* Return the next of the rows that were set aside, or NULL at the end.  No more may be added. */
TupleTableSlot *
step_next_sorted(Step *step)
{
	CHECK_FOR_INTERRUPTS();
	if (!step->is_sorted && step->sorter != NULL)
		tuplesort_performsort(step->sorter);
	step->is_sorted = true;
	if (step->sorter == NULL ||
		!tuplesort_gettupleslot(step->sorter, true, false, step->sorted, NULL))
		return NULL;
	return step->sorted;
}

/* BeginCustomScan. */
static void
begin(CustomScanState *node, EState *estate, int eflags)
{
	Step *step = (Step *) node;
	CustomScan *plan = (CustomScan *) node->ss.ps.plan;

	foreach_ptr(Plan, input, plan->custom_plans)
		node->custom_ps = lappend(node->custom_ps, ExecInitNode(input, estate, eflags));
	step->arguments = ExecInitExprList(plan->custom_exprs, &node->ss.ps);
	step->context = CHILD_CONTEXT("pushidx step");
	step->sorted = ExecInitExtraTupleSlot(estate, step_columns(step), &TTSOpsMinimalTuple);
	step->common.inputs_used = 1;
}

/* ExecCustomScan. */
static TupleTableSlot *
execute(CustomScanState *node)
{
	Step *step = (Step *) node;
	ExprContext *econtext = node->ss.ps.ps_ExprContext;
	TupleTableSlot *row;

	ResetExprContext(econtext);
	if ((row = step->kind->next(step)) == NULL)
		return NULL;
	econtext->ecxt_scantuple = step_hold(step, row);
	return node->ss.ps.ps_ProjInfo != NULL ? ExecProject(node->ss.ps.ps_ProjInfo)
										   : econtext->ecxt_scantuple;
}

static void
end_run(Step *step)
{
	ExecClearTuple(step->sorted);
	if (step->sorter != NULL)
		tuplesort_end(step->sorter);
	step->sorter = NULL;
	step->is_sorted = false;
	memset(step + 1, 0, step->kind->size - sizeof(Step));
	MemoryContextReset(step->context);
}

/* ReScanCustomScan.  The executor does not tell a custom scan's children of changed parameters. */
static void
rescan(CustomScanState *node)
{
	end_run((Step *) node);
	foreach_ptr(PlanState, input, node->custom_ps)
	{
		if (node->ss.ps.chgParam != NULL)
			UpdateChangedParamSet(input, node->ss.ps.chgParam);
		if (input->chgParam == NULL)
			ExecReScan(input);
	}
}

/* EndCustomScan. */
static void
end(CustomScanState *node)
{
	end_run((Step *) node);
	foreach_ptr(PlanState, input, node->custom_ps)
		ExecEndNode(input);
}

/* CreateCustomScanState. */
static Node *
create_state(CustomScan *plan)
{
	const StepKind *kind = KIND_OF(plan->methods, scan_methods);
	Step *step = palloc0(kind->size);

	NodeSetTag(step, T_CustomScanState);
	step->common.scan.methods = &kind->exec_methods;
	step->kind = kind;
	return (Node *) step;
}

/* PlanCustomPath. */
static Plan *
make_plan(PlannerInfo *root, RelOptInfo *rel, CustomPath *path, List *tlist, List *clauses,
		  List *children)
{
	CustomScan *scan = makeNode(CustomScan);

	scan->scan.plan.targetlist = tlist;
	scan->flags = path->flags;
	scan->custom_plans = children;
	scan->custom_scan_tlist = copyObject(((Plan *) linitial(children))->targetlist);
	scan->custom_private = linitial(path->custom_private);
	scan->custom_exprs = lsecond(path->custom_private);
	scan->methods = &KIND_OF(path->methods, path_methods)->scan_methods;
	return &scan->scan.plan;
}

/*
 * Return a path for a step, with the columns, order, rows and costs of its first input.  "keys" are
 * SortGroupClauses of that input's columns.
 */
Path *
step_path(const StepKind *kind, RelOptInfo *rel, List *inputs, List *keys, List *arguments)
{
	CustomPath *path = makeNode(CustomPath);
	const Path *first = linitial(inputs);

	path->path = *first;
	path->path.type = T_CustomPath;
	path->path.pathtype = T_CustomScan;
	path->path.parent = rel;
	path->path.parallel_safe = false;
	path->flags = CUSTOMPATH_SUPPORT_PROJECTION;
	path->custom_paths = inputs;
	path->custom_private = list_make2(keys, arguments);
	path->methods = &kind->path_methods;
	return &path->path;
}

/* Give a step's path the order and the costs that a sort of this input would have. */
void
step_cost_as_sort(PlannerInfo *root, Path *path, Path *input, List *pathkeys)
{
	const Path *sort = (Path *) create_sort_path(root, path->parent, input, pathkeys, -1);

	path->pathkeys = sort->pathkeys;
	path->startup_cost = sort->startup_cost;
	path->total_cost = sort->total_cost;
}

/* Make a kind of step known to the server, when the library is loaded. */
void
step_register(StepKind *kind)
{
	kind->path_methods = (CustomPathMethods){kind->name, make_plan};
	kind->scan_methods = (CustomScanMethods){kind->name, create_state};
	kind->exec_methods = (CustomExecMethods){.CustomName = kind->name,
											 .BeginCustomScan = begin,
											 .ExecCustomScan = execute,
											 .EndCustomScan = end,
											 .ReScanCustomScan = rescan};
	RegisterCustomScanMethods(&kind->scan_methods);
}
