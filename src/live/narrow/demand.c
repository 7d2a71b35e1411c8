/*
 * demand.c
 *	  Carrying down a finished plan what each node's rows must meet to affect the result.
 *
 * partners.h defines a demand.  Windows and joins add to it.  It passes through a node only if each
 * output row comes from one input row, whatever the other rows are; below any other kind of node,
 * known or not, it starts empty again.
 */
#include "postgres.h"

#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "optimizer/optimizer.h"
#include "utils/lsyscache.h"

#include "base/compat.h"
#include "live/filter/scans.h"
#include "live/narrow/demand.h"
#include "live/narrow/partners.h"
#include "live/narrow/trace.h"
#include "live/narrow/window.h"
#include "vector/type/nearest.h"

/* What is the same throughout one statement. */
typedef struct DemandWalk
{
	QueryDesc *query;
	const Query *parsed;
	bool hides_rows;
	List *scans; /* the ScanDemands so far */
} DemandWalk;

/* A node, and what its ancestors have settled for it. */
typedef struct Visit
{
	DemandWalk *walk;
	PlanState *state;
	List *demand;
	List *params;	/* ParamValues, the innermost first */
	bool rescanned; /* may it have been run more than once, or stepped back? */
	bool in_subplan;
	bool is_shut; /* as in ScanDemand */

	/* For its children.  An inner input has its own demand and Params. */
	List *passed;
	List *inner_passed;
	List *inner_params;
} Visit;

static void visit_node(Visit *visit);

/* Mutator that replaces output columns with their expressions.  The context is the target list. */
static Node *
expand_columns(Node *node, void *context)
{
	if (node != NULL && IsA(node, Var))
		return (Node *) list_nth_node(TargetEntry, context, ((Var *) node)->varattno - 1)->expr;
	return expression_tree_mutator(node, expand_columns, context);
}

/* Restate a node's demand in terms of its input, without clauses that depend on more than a row. */
static List *
expand_demand(const Visit *visit)
{
	List *clauses = NIL;

	foreach_ptr(Node, clause, visit->demand)
	{
		clause = expand_columns(clause, visit->state->plan->targetlist);
		if (!contain_subplans(clause) && !contain_mutable_functions(clause))
			clauses = lappend(clauses, clause);
	}
	return clauses;
}

/* Return the demand for the one input of a node, whose columns have this varno. */
static List *
pass_demand(const Visit *visit, int varno)
{
	List *demand = NIL;

	foreach_ptr(Node, clause, expand_demand(visit))
		if ((clause = partners_as_demand(clause, varno)) != NULL)
			demand = lappend(demand, clause);
	return demand;
}

/*
 * Return the demand for the input of a node that makes one row of each group.  A list of values for
 * a grouping column keeps or drops whole groups, if it compares as the grouping does.
 */
static List *
pass_to_groups(const Visit *visit, int count, const AttrNumber *columns, const Oid *operators,
			   const Oid *collations)
{
	List *demand = NIL;

	foreach_ptr(ScalarArrayOpExpr, any, expand_demand(visit))
	{
		Node *operand = IsA(any, ScalarArrayOpExpr) ? linitial(any->args) : NULL;

		if (operand != NULL && IsA(operand, RelabelType))
			operand = (Node *) ((RelabelType *) operand)->arg;
		for (int i = 0; operand != NULL && IsA(operand, Var) && i < count; i++)
			if (((Var *) operand)->varattno == columns[i] && any->inputcollid == collations[i] &&
				equality_ops_are_compatible(any->opno, operators[i]))
				demand = lappend(demand, any);
	}
	return demand;
}

static void
visit_join(Visit *visit)
{
	JoinInputs inputs = {visit->walk->query, (JoinState *) visit->state, visit->rescanned,
						 visit->walk->hides_rows, .params = visit->params};

	partners_of_join(&inputs, expand_demand(visit));
	visit->passed = inputs.demands[0];
	visit->inner_passed = inputs.demands[1];
	visit->inner_params = inputs.params;
}

/* Return the predicate of a scan's index.  The planner drops the clauses that this implies. */
static List *
index_predicate(const PlanState *state)
{
	Relation index = NULL;

	if (IsA(state, IndexScanState))
		index = ((const IndexScanState *) state)->iss_RelationDesc;
	else if (IsA(state, IndexOnlyScanState))
		index = ((const IndexOnlyScanState *) state)->ioss_RelationDesc;
	return index != NULL ? RelationGetIndexPredicate(index) : NIL;
}

/* Add a ScanDemand if the node scans a table.  It has no clauses if the kind of scan is unknown. */
static void
visit_scan(const Visit *visit)
{
	Plan *plan = visit->state->plan;
	ScanDemand *found;
	Index rtindex;
	List *clauses = scans_clauses(plan, &rtindex);

	if (rtindex == 0 && !IsA(plan, CustomScan) && !IsA(plan, ForeignScan))
		return;
	found = palloc(sizeof(ScanDemand));
	*found = (ScanDemand){(Scan *) plan, visit->in_subplan, visit->is_shut};
	visit->walk->scans = lappend(visit->walk->scans, found);
	if (rtindex == 0 && !nearest_is_scan(plan))
		return;

	foreach_ptr(Node, clause, clauses)
		found->own = lappend(found->own, partners_restate(clause, visit->state, visit->params));
	found->is_in_order = rtindex != 0 && index_predicate(visit->state) == NIL;
	found->derived = list_concat(expand_demand(visit), index_predicate(visit->state));
	if (!visit->rescanned)
		found->derived = list_concat(found->derived, window_of_scan((ScanState *) visit->state));
}

static const SubPlanState *
find_subplan(List *subplans, const PlanState *state)
{
	foreach_node(SubPlanState, subplan, subplans)
		if (subplan->planstate == state)
			return subplan;
	return NULL;
}

/* Has a node with an input a one-time filter that has failed, or that has not been tested? */
static bool
is_shut(const PlanState *state)
{
	const ResultState *result = (const ResultState *) state;

	return IsA(state, ResultState) && (result->rs_done || result->rs_checkqual);
}

/* Callback for planstate_tree_walker().  The context is the parent's Visit. */
static bool
visit_child(PlanState *state, void *context)
{
	const Visit *parent = context;
	const SubPlanState *subplan = find_subplan(parent->state->subPlan, state);
	Visit visit = {parent->walk, state, NIL, parent->params, parent->rescanned, parent->in_subplan};

	if (nearest_is_unused(parent->state, state))
		return false;

	visit.is_shut =
		parent->is_shut || (state == outerPlanState(parent->state) && is_shut(parent->state));
	if (subplan != NULL)
	{
		visit.demand = partners_of_probes(subplan);
		visit.params = partners_of_subplan(subplan, parent->params);
		visit.rescanned = !subplan->subplan->useHashTable || !bms_is_empty(state->plan->extParam);
		visit.in_subplan = true;
	}
	else if (find_subplan(parent->state->initPlan, state) != NULL)
	{
		visit.rescanned = !bms_is_empty(state->plan->extParam);
		visit.in_subplan = true;
	}
	else if (state == innerPlanState(parent->state))
	{
		visit.demand = parent->inner_passed;
		visit.params = parent->inner_params;
		visit.rescanned |= !IsA(parent->state, HashJoinState);
	}
	else
		visit.demand = parent->passed;
	visit_node(&visit);
	return false;
}

static void
visit_node(Visit *visit)
{
	Plan *plan = visit->state->plan;
	const Agg *agg = (const Agg *) plan;
	const Unique *unique = (const Unique *) plan;

	if (!visit->rescanned)
		visit->demand = list_concat_unique(list_copy(visit->demand), window_of_sort(visit->state));
	visit->inner_params = visit->params;
	switch (nodeTag(plan))
	{
		case T_Append:
		case T_Gather:
		case T_GatherMerge:
		case T_Hash:
		case T_IncrementalSort:
		case T_Material:
		case T_Memoize:
		case T_MergeAppend:
		case T_Result:
		case T_Sort:
			visit->passed = pass_demand(visit, OUTER_VAR);
			break;
		case T_SubqueryScan:
			visit->passed = pass_demand(visit, (int) ((Scan *) plan)->scanrelid);
			break;
		case T_Agg:
			if (agg->groupingSets == NIL)
				visit->passed = pass_to_groups(visit, agg->numCols, agg->grpColIdx,
											   agg->grpOperators, agg->grpCollations);
			break;
		case T_Unique:
			visit->passed = pass_to_groups(visit, unique->numCols, unique->uniqColIdx,
										   unique->uniqOperators, unique->uniqCollations);
			break;
		case T_Limit:
			if (visit->walk->parsed != NULL && visit->state == visit->walk->query->planstate)
				visit->passed = window_of_query(outerPlanState(visit->state), visit->walk->parsed);
			break;
		case T_HashJoin:
		case T_MergeJoin:
		case T_NestLoop:
			visit_join(visit);
			break;
		case T_CustomScan:
		case T_ForeignScan:
			if (nearest_is_step(plan))
				break;
			visit_scan(visit);
			visit->rescanned = true;
			break;
		default:
			visit_scan(visit);
			break;
	}
	(void) planstate_tree_walker(visit->state, visit_child, visit);
}

/*
 * Return a ScanDemand for each scan of a statement that is ending.  "parsed" is the statement's
 * Query if that is known, and "hides_rows" is as in JoinInputs.
 */
List *
demand_find(QueryDesc *query, const Query *parsed, bool hides_rows)
{
	DemandWalk walk = {query, parsed, hides_rows};
	Visit top = {&walk, query->planstate};

	visit_node(&top);
	return walk.scans;
}
