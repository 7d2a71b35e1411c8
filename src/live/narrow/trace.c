/*
 * trace.c
 *	  Noting, while a statement runs, how far its nodes are read and which rows they return.
 *
 * The nodes of interest get trace_node() in place of their ExecProcNode method.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "lib/ilist.h"
#include "nodes/extensible.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "utils/float.h"
#include "utils/memutils.h"

#include "base/compat.h"
#include "live/narrow/trace.h"
#include "vector/type/nearest.h"

/* A statement keeps at most this many bytes of its joins' input rows. */
#define MAX_ROW_BYTES (INT64CONST(16) * 1024 * 1024)

/* The traces of one statement. */
typedef struct StatementTrace
{
	dlist_node link;
	EState *estate;
	List *nodes; /* by plan_node_id, a NodeTrace or NULL */
	int64 row_bytes;
	MemoryContextCallback at_end;
} StatementTrace;

/* A stand-in for the projection that computes what a hashed subplan is asked for. */
typedef struct Probing
{
	ProjectionInfo projection; /* a copy of the real one, but for its evalfunc */
	ExprState *real;
	Values *probes;
} Probing;

/* The columns of one input that some expressions use. */
typedef struct ColumnSearch
{
	int varno;
	Bitmapset *columns;
} ColumnSearch;

/* The statements that are being traced, the latest first. */
static dlist_head statements = DLIST_STATIC_INIT(statements);

static StatementTrace *
find_statement(const EState *estate)
{
	dlist_iter iter;

	dlist_foreach(iter, &statements)
	{
		StatementTrace *statement = dlist_container(StatementTrace, link, iter.cur);

		if (statement->estate == estate)
			return statement;
	}
	return NULL;
}

/* Return a node's trace, or NULL if it has none. */
NodeTrace *
trace_find(const PlanState *state)
{
	const StatementTrace *statement = find_statement(state->state);
	int id = state->plan->plan_node_id;

	return statement != NULL && id < list_length(statement->nodes) ? list_nth(statement->nodes, id)
																   : NULL;
}

/* Keep a copy of a row, or give up all of the node's rows if the statement has kept too much. */
static void
note_row(StatementTrace *statement, NodeTrace *trace, TupleTableSlot *slot)
{
	TupleTableSlot *scratch = ExecClearTuple(trace->scratch);
	MinimalTuple row;

	for (int column = 0; (column = bms_next_member(trace->columns, column)) > 0;)
		scratch->tts_values[column - 1] =
			slot_getattr(slot, column, &scratch->tts_isnull[column - 1]);
	row = ExecCopySlotMinimalTuple(ExecStoreVirtualTuple(scratch));
	trace->rows = lappend(trace->rows, row);
	statement->row_bytes += row->t_len;
	if (statement->row_bytes <= MAX_ROW_BYTES)
		return;
	foreach_ptr(MinimalTupleData, kept, trace->rows)
		statement->row_bytes -= kept->t_len;
	list_free_deep(trace->rows);
	trace->rows = NIL;
	trace->has_rows = false;
}

/*
 * Note the distance of a scan's current row.  An approximate scan's last need not be its greatest.
 */
static void
note_distance(NodeTrace *trace, ScanState *scan)
{
	ExprContext *econtext = scan->ps.ps_ExprContext;
	bool isnull;
	Datum distance;

	econtext->ecxt_scantuple = scan->ss_ScanTupleSlot;
	distance = ExecEvalExprSwitchContext(trace->distance_state, econtext, &isnull);
	if (isnull)
		trace->met_null = true;
	else if (trace->descending)
		trace->farthest = float8_min(trace->farthest, DatumGetFloat8(distance));
	else
		trace->farthest = float8_max(trace->farthest, DatumGetFloat8(distance));
}

/* The ExecProcNode method of a traced node. */
static TupleTableSlot *
trace_node(PlanState *state)
{
	StatementTrace *statement = find_statement(state->state);
	NodeTrace *trace = list_nth(statement->nodes, state->plan->plan_node_id);
	TupleTableSlot *slot = trace->next(state);
	MemoryContext caller = MemoryContextSwitchTo(state->state->es_query_cxt);

	foreach_int(id, trace->params)
	{
		const ParamExecData *param = &state->state->es_param_exec_vals[id];

		values_add(list_nth(trace->param_values, foreach_current_index(id)), param->value,
				   param->isnull);
	}
	trace->last = TupIsNull(slot) ? NULL : slot;
	trace->finished |= trace->last == NULL;
	if (trace->last != NULL && trace->has_rows)
		note_row(statement, trace, slot);
	if (trace->last != NULL && trace->distance != NULL)
		note_distance(trace, (ScanState *) state);
	MemoryContextSwitchTo(caller);
	return slot;
}

/* Begin to trace a node, unless that has been done, and return its trace. */
static NodeTrace *
attach(StatementTrace *statement, PlanState *state)
{
	ListCell *cell;

	while (list_length(statement->nodes) <= state->plan->plan_node_id)
		statement->nodes = lappend(statement->nodes, NULL);
	cell = list_nth_cell(statement->nodes, state->plan->plan_node_id);
	if (lfirst(cell) == NULL)
	{
		NodeTrace *trace = palloc0(sizeof(NodeTrace));

		trace->next = state->ExecProcNodeReal;
		ExecSetExecProcNode(state, trace_node);
		lfirst(cell) = trace;
	}
	return lfirst(cell);
}

/* Return the node whose trace has the rows of a join's input.  These two only store their rows. */
PlanState *
trace_row_source(PlanState *state)
{
	return IsA(state, HashState) || IsA(state, MaterialState) ? outerPlanState(state) : state;
}

/* Return the clauses of a join among which its join values are sought. */
List *
trace_join_clauses(const Join *join)
{
	if (IsA(join, HashJoin))
		return ((const HashJoin *) join)->hashclauses;
	return IsA(join, MergeJoin) ? ((const MergeJoin *) join)->mergeclauses : join->joinqual;
}

/* Return the distance by which a scan orders its rows, or NULL if there is none. */
static Expr *
find_distance(Plan *plan)
{
	Node *distance = NULL;

	if (IsA(plan, IndexScan) && ((IndexScan *) plan)->indexorderbyorig != NIL)
		distance = linitial(((IndexScan *) plan)->indexorderbyorig);
	else if (nearest_is_scan(plan))
		distance = list_nth(((CustomScan *) plan)->custom_exprs, NEAREST_SCAN_KEY);
	return distance != NULL && exprType(distance) == FLOAT8OID && !contain_subplans(distance)
			   ? (Expr *) distance
			   : NULL;
}

/* Walker that adds to a ColumnSearch. */
static bool
find_columns(Node *node, void *context)
{
	ColumnSearch *search = context;

	if (node == NULL)
		return false;
	if (IsA(node, NestLoopParam))
		node = (Node *) ((NestLoopParam *) node)->paramval;
	if (IsA(node, Var) && ((Var *) node)->varno == search->varno)
		search->columns = bms_add_member(search->columns, ((Var *) node)->varattno);
	return expression_tree_walker(node, find_columns, context);
}

/* Have a node keep these columns of its rows.  A scan often returns all of its table's. */
static void
keep_rows(StatementTrace *statement, PlanState *state, Bitmapset *columns)
{
	NodeTrace *trace = attach(statement, state);

	trace->has_rows = true;
	trace->columns = columns;
	trace->scratch = ExecStoreAllNullTuple(
		ExecInitExtraTupleSlot(state->state, ExecGetResultType(state), &TTSOpsVirtual));
}

/* Keep the rows of a join's input, with the columns that its demand or join values could use. */
static void
keep_input(StatementTrace *statement, const Join *join, PlanState *input, int varno)
{
	ColumnSearch search = {varno};

	(void) find_columns(
		(Node *) list_make3(join->plan.targetlist, trace_join_clauses(join),
							IsA(join, NestLoop) ? ((NestLoop *) join)->nestParams : NIL),
		&search);
	keep_rows(statement, trace_row_source(input), search.columns);
}

/* Trace a join, and the rows of those of its inputs that could supply join values. */
static void
attach_join(StatementTrace *statement, PlanState *state)
{
	PlanState *inner = innerPlanState(state);

	(void) attach(statement, state);
	keep_input(statement, (Join *) state->plan, outerPlanState(state), OUTER_VAR);
	if (!IsA(state, NestLoopState) || IsA(inner, MaterialState))
		keep_input(statement, (Join *) state->plan, inner, INNER_VAR);
}

/* The evalfunc of a Probing. */
static Datum
note_probe(ExprState *state, ExprContext *econtext, bool *isnull)
{
	const Probing *probing = state->evalfunc_private;
	Datum result = probing->real->evalfunc(probing->real, econtext, isnull);
	MemoryContext caller = MemoryContextSwitchTo(GetMemoryChunkContext(probing->probes));

	values_add(probing->probes, state->resultslot->tts_values[0], state->resultslot->tts_isnull[0]);
	MemoryContextSwitchTo(caller);
	return result;
}

/* Note the values that are looked up in a hashed subplan.  Several nodes may share the subplan. */
static void
attach_probes(NodeTrace *trace, SubPlanState *state)
{
	Probing *probing = palloc(sizeof(Probing));
	TupleDesc desc = state->projLeft->pi_state.resultslot->tts_tupleDescriptor;

	if (trace->probes == NULL)
		trace->probes = values_make(TupleDescAttr(desc, 0)->atttypid);
	*probing = (Probing){*state->projLeft, &state->projLeft->pi_state, trace->probes};
	probing->projection.pi_state.evalfunc = note_probe;
	probing->projection.pi_state.evalfunc_private = probing;
	state->projLeft = &probing->projection;
}

/* Trace the parameters of a subplan, or its rows if they go into a hash table. */
static void
attach_subplan(StatementTrace *statement, SubPlanState *state)
{
	NodeTrace *trace = attach(statement, state->planstate);

	if (state->subplan->useHashTable)
	{
		keep_rows(statement, state->planstate, bms_make_singleton(1));
		attach_probes(trace, state);
	}
	trace->params = state->subplan->parParam;
	trace->param_values = NIL;
	foreach_ptr(Node, arg, state->subplan->args)
		trace->param_values = lappend(trace->param_values, values_make(exprType(arg)));
}

/* Walker that traces all that window.c and partners.c will ask about. */
static bool
attach_all(PlanState *state, void *context)
{
	Expr *distance = find_distance(state->plan);

	switch (nodeTag(state))
	{
		case T_SortState:
		case T_IncrementalSortState:
		case T_MergeAppendState:
		case T_IndexScanState:
		case T_IndexOnlyScanState:
			(void) attach(context, state);
			break;
		case T_LimitState:
			(void) attach(context, outerPlanState(state));
			break;
		case T_NestLoopState:
		case T_HashJoinState:
		case T_MergeJoinState:
			attach_join(context, state);
			break;
		default:
			break;
	}
	if (distance != NULL)
	{
		NodeTrace *trace = attach(context, state);

		trace->distance = distance;
		trace->distance_state = ExecInitExpr(distance, NULL);
		if (nearest_is_scan(state->plan))
		{
			List *flags = ((CustomScan *) state->plan)->custom_private;

			trace->descending = list_nth_oid(flags, NEAREST_SCAN_DESCENDING);
			trace->nulls_first = list_nth_oid(flags, NEAREST_SCAN_NULLS_FIRST);
		}
		trace->farthest = trace->descending ? get_float8_nan() : -get_float8_infinity();
	}
	foreach_node(SubPlanState, subplan, state->subPlan)
		attach_subplan(context, subplan);
	return planstate_tree_walker(state, attach_all, context);
}

static void
forget_statement(void *arg)
{
	dlist_delete(&((StatementTrace *) arg)->link);
}

/* Trace a statement that has been started, and that will only be read forwards. */
void
trace_start(QueryDesc *query)
{
	MemoryContext caller = MemoryContextSwitchTo(query->estate->es_query_cxt);
	StatementTrace *statement = palloc0(sizeof(StatementTrace));

	statement->estate = query->estate;
	statement->at_end = (MemoryContextCallback){forget_statement, statement};
	MemoryContextRegisterResetCallback(CurrentMemoryContext, &statement->at_end);
	dlist_push_head(&statements, &statement->link);
	(void) attach_all(query->planstate, statement);
	MemoryContextSwitchTo(caller);
}
