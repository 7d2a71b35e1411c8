/*
 * partners.c
 *	  Finding the join values: which rows of one input could be partners of the other's rows.
 *
 * One input "drives": its rows that meet its demand supply the values, whether or not they found a
 * partner.  The other input is then watched only for those values.  The driver must not be narrowed
 * by the other's values in turn, or a new pair of rows would be missed on both sides.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"

#include "base/attempt.h"
#include "base/compat.h"
#include "live/filter/scans.h"
#include "live/narrow/partners.h"
#include "live/narrow/trace.h"
#include "live/sandbox/trust.h"

/* The indexes of JoinInputs.demands. */
#define OUTER 0
#define INNER 1

static const int input_varnos[] = {OUTER_VAR, INNER_VAR};

/* The arguments of read_rows(). */
typedef struct RowReading
{
	PlanState *source;
	List *demand;
	List *exprs;
	List *values; /* the result: a Values for each expression */
} RowReading;

/* The context of rename_columns(). */
typedef struct Renaming
{
	int varno;
	bool failed;
} Renaming;

static Node *
rename_columns(Node *node, void *context)
{
	Renaming *renaming = context;
	const Var *var = (const Var *) node;

	if (node == NULL || !IsA(node, Var))
		return expression_tree_mutator(node, rename_columns, context);
	renaming->failed |= var->varno != renaming->varno || var->varattno <= 0;
	return (Node *) makeVar(OUTER_VAR, var->varattno, var->vartype, var->vartypmod, var->varcollid,
							0);
}

/* Restate an expression for the input that has this varno.  NULL if it needs any other column. */
Node *
partners_as_demand(Node *expr, int varno)
{
	Renaming renaming = {varno};

	expr = rename_columns(expr, &renaming);
	return renaming.failed ? NULL : expr;
}

/* Evaluate the expressions for each traced row that meets the demand. */
static void
read_rows(void *arg)
{
	RowReading *reading = arg;
	ExprContext *econtext = CreateStandaloneExprContext();
	ExprState *demand = ExecInitQual(reading->demand, NULL);
	List *states = ExecInitExprList(reading->exprs, NULL);
	TupleTableSlot *slot =
		MakeSingleTupleTableSlot(ExecGetResultType(reading->source), &TTSOpsMinimalTuple);

	foreach_ptr(Node, expr, reading->exprs)
		reading->values = lappend(reading->values, values_make(exprType(expr)));
	foreach_ptr(MinimalTupleData, row, trace_find(reading->source)->rows)
	{
		CHECK_FOR_INTERRUPTS();
		econtext->ecxt_outertuple = ExecStoreMinimalTuple(row, slot, false);
		foreach_ptr(ExprState, state, ExecQualAndReset(demand, econtext) ? states : NIL)
		{
			bool isnull;
			Datum value = ExecEvalExprSwitchContext(state, econtext, &isnull);

			values_add(list_nth(reading->values, foreach_current_index(state)), value, isnull);
		}
	}
	ExecDropSingleTupleTableSlot(slot);
	FreeExprContext(econtext, true);
}

/*
 * Return a Values for each expression, from the rows of a node that meet a demand, or NIL if they
 * are not known.  The statement may never have evaluated these expressions for these rows, so an
 * error must not end it.
 */
static List *
find_values(PlanState *source, List *demand, List *exprs)
{
	RowReading reading = {source, demand, exprs};
	const NodeTrace *trace = trace_find(source);

	if (exprs == NIL || trace == NULL || !trace->has_rows)
		return NIL;
	if (trust_expression((Node *) list_make2(demand, exprs)) == TRUST_SAFE)
		read_rows(&reading);
	else if (!attempt_quietly(read_rows, &reading))
		return NIL;
	return reading.values;
}

/* Return an expression in the form in which it may be applied to an input's rows, or NULL. */
static Node *
prepare(const JoinInputs *inputs, Node *expr)
{
	if (expr == NULL || IsA(expr, Var))
		return expr;
	if (contain_mutable_functions(expr) || (expr = scans_fold(inputs->query, expr)) == NULL)
		return NULL;
	fix_opfuncids(expr);
	return !inputs->hides_rows || trust_is_discreet(expr) ? expr : NULL;
}

static PlanState *
input_source(const JoinInputs *inputs, int side)
{
	return trace_row_source(side == OUTER ? outerPlanState(inputs->join)
										  : innerPlanState(inputs->join));
}

/* Apply find_values() to one input of a join. */
static List *
input_values(const JoinInputs *inputs, int side, List *exprs)
{
	List *demand = NIL;

	foreach_ptr(Node, clause, exprs != NIL ? inputs->demands[side] : NIL)
		if ((clause = prepare(inputs, clause)) != NULL)
			demand = lappend(demand, clause);
	return find_values(input_source(inputs, side), demand, exprs);
}

/* Does the join return this input's rows only as they are, and never NULLs in their place? */
static bool
keeps_columns(JoinType type, int side)
{
	if (type == JOIN_INNER)
		return true;
	return side == OUTER ? type == JOIN_LEFT || type == JOIN_SEMI || type == JOIN_ANTI
						 : compat_join_is_right(type);
}

/*
 * May this input drive?  The other's rows must matter only as partners, and the trace must have all
 * rows that could find one.  A hash or merge join may skip the rest of one input because the other
 * is exhausted, so an input that was not read whole will do only if the join's reader stopped it.
 */
static bool
can_drive(const JoinInputs *inputs, int side)
{
	const PlanState *join = &inputs->join->ps;
	const NodeTrace *trace = trace_find(input_source(inputs, side));
	JoinType type = inputs->join->jointype;

	if (trace == NULL || !(keeps_columns(type, side) || type == JOIN_SEMI))
		return false;
	if (IsA(join, NestLoopState) && side == OUTER)
		return true;
	if (inputs->rescanned || (IsA(join, NestLoopState) && ((NestLoop *) join->plan)->nestParams))
		return false;
	return trace->finished || (side == OUTER && !trace_find(join)->finished);
}

/*
 * Return what this input could demand of the other.  *count is set to the number of values in the
 * shortest list.
 */
static List *
drive(const JoinInputs *inputs, int side, int *count)
{
	List *equalities = NIL;
	List *exprs = NIL;
	List *demand = NIL;

	*count = PG_INT32_MAX;
	if (!can_drive(inputs, side))
		return NIL;
	foreach_ptr(Node, clause, trace_join_clauses((Join *) inputs->join->ps.plan))
	{
		for (int commute = 0; commute < 2; commute++)
		{
			Equality *equality = palloc(sizeof(Equality));
			Node *expr;

			if (!values_read_equality(clause, commute, equality) ||
				!(equality->left = partners_as_demand(equality->left, input_varnos[!side])) ||
				!(expr = prepare(inputs, partners_as_demand(equality->right, input_varnos[side]))))
				continue;
			equalities = lappend(equalities, equality);
			exprs = lappend(exprs, expr);
		}
	}
	foreach_ptr(Values, values, input_values(inputs, side, exprs))
	{
		Node *clause = values_clause(values, list_nth(equalities, foreach_current_index(values)));

		if (clause == NULL)
			continue;
		demand = lappend(demand, clause);
		*count = Min(*count, list_length(values->datums));
	}
	return demand;
}

static List *
add_param(List *params, int id, Values *values)
{
	ParamValues *param = palloc(sizeof(ParamValues));

	*param = (ParamValues){id, values};
	return lcons(param, list_copy(params));
}

/* Add the values of the Params that a nested loop sets. */
static void
add_loop_params(JoinInputs *inputs, List *loop_params)
{
	List *exprs = NIL;
	List *found;

	foreach_node(NestLoopParam, param, loop_params)
		exprs = lappend(exprs, param->paramval);
	found = input_values(inputs, OUTER, exprs);
	foreach_node(NestLoopParam, param, loop_params)
		inputs->params =
			add_param(inputs->params, param->paramno,
					  found != NIL ? list_nth(found, foreach_current_index(param)) : NULL);
}

/*
 * Set the demands of a join's inputs, and add to the Params.  "clauses" is the join's own demand,
 * in terms of its inputs.  If either input could drive, the one with fewer values does.
 */
void
partners_of_join(JoinInputs *inputs, List *clauses)
{
	const Plan *plan = inputs->join->ps.plan;
	List *offers[2];
	int counts[2];
	int driver;

	for (int side = OUTER; side <= INNER; side++)
	{
		foreach_ptr(Node, clause, keeps_columns(inputs->join->jointype, side) ? clauses : NIL)
			if ((clause = partners_as_demand(clause, input_varnos[side])) != NULL)
				inputs->demands[side] = lappend(inputs->demands[side], clause);
		offers[side] = drive(inputs, side, &counts[side]);
	}
	if (IsA(plan, NestLoop))
		add_loop_params(inputs, ((const NestLoop *) plan)->nestParams);
	driver = counts[INNER] < counts[OUTER] ? INNER : OUTER;
	inputs->demands[!driver] = list_concat(inputs->demands[!driver], offers[driver]);
}

/* Return a List of ParamValues with those that a correlated subplan was given added. */
List *
partners_of_subplan(const SubPlanState *subplan, List *params)
{
	const NodeTrace *trace = trace_find(subplan->planstate);

	foreach_int(id, trace != NULL ? trace->params : NIL)
		params = add_param(params, id, list_nth(trace->param_values, foreach_current_index(id)));
	return params;
}

/* If the expression is just one of the executor's Params, return its id, and otherwise -1. */
static int
param_id(Node *expr)
{
	while (IsA(expr, RelabelType))
		expr = (Node *) ((RelabelType *) expr)->arg;
	return IsA(expr, Param) && ((Param *) expr)->paramkind == PARAM_EXEC ? ((Param *) expr)->paramid
																		 : -1;
}

static Node *
first_column(const PlanState *state)
{
	return (Node *) makeVarFromTargetEntry(OUTER_VAR, linitial(state->plan->targetlist));
}

/* Read the test of a subplan that was run once and hashed, as "x = its only column". */
static bool
read_hashed_test(const SubPlan *subplan, const PlanState *source, Equality *equality)
{
	const NodeTrace *trace = trace_find(source);

	return subplan->useHashTable && bms_is_empty(source->plan->extParam) && trace != NULL &&
		   trace->finished && values_read_equality(subplan->testexpr, false, equality) &&
		   param_id(equality->right) == linitial_int(subplan->paramIds);
}

/*
 * Return the demand for a hashed subplan, which has the values that were looked up in it.  Nothing
 * is looked up in an empty hash table, and under NOT IN a NULL matters too.  A subplan that is a
 * whole clause of a scan drives that scan instead; see restate_subplan().
 */
List *
partners_of_probes(const SubPlanState *subplan)
{
	Node *column;
	Equality equality;
	Node *clause;

	if (!subplan->subplan->unknownEqFalse || !subplan->havehashrows ||
		!read_hashed_test(subplan->subplan, subplan->planstate, &equality) ||
		!values_read_equality(subplan->subplan->testexpr, true, &equality))
		return NIL;
	foreach_ptr(const SubPlan, qual, subplan->parent->plan->qual)
		if (IsA(qual, SubPlan) && qual->plan_id == subplan->subplan->plan_id)
			return NIL;

	column = first_column(subplan->planstate);
	if (exprType(column) != exprType(equality.left))
		column = (Node *) makeRelabelType((Expr *) column, exprType(equality.left), -1,
										  exprCollation(column), COERCE_IMPLICIT_CAST);
	equality.left = column;
	clause = values_clause(trace_find(subplan->planstate)->probes, &equality);
	return clause != NULL ? list_make1(clause) : NIL;
}

/* Restate "x IN (SELECT ...)" with the subquery's values, if it was run once and hashed. */
static Node *
restate_subplan(const SubPlan *subplan, const PlanState *scan)
{
	PlanState *source = list_nth(scan->state->es_subplanstates, subplan->plan_id - 1);
	Equality equality;
	List *found = read_hashed_test(subplan, source, &equality)
					  ? find_values(source, NIL, list_make1(first_column(source)))
					  : NIL;

	return found != NIL ? values_clause(linitial(found), &equality) : NULL;
}

/*
 * If a scan's clause compares with a Param or a subquery whose values are known, return a clause
 * that lists those values.  Otherwise return the clause as it is.
 */
Node *
partners_restate(Node *clause, const PlanState *scan, List *params)
{
	Node *restated = IsA(clause, SubPlan) ? restate_subplan((SubPlan *) clause, scan) : NULL;
	Equality equality;

	for (int commute = 0; params != NIL && restated == NULL && commute < 2; commute++)
	{
		foreach_ptr(ParamValues, param,
					values_read_equality(clause, commute, &equality) ? params : NIL)
		{
			if (param->id != param_id(equality.right))
				continue;
			restated = param->values != NULL ? values_clause(param->values, &equality) : NULL;
			break;
		}
	}
	return restated != NULL ? restated : clause;
}
