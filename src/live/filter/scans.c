/*
 * scans.c
 *	  Finding from the plan of a finished statement which rows it could have read.
 */
#include "postgres.h"

#include "access/table.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "nodes/pathnodes.h"
#include "optimizer/clauses.h"
#include "optimizer/optimizer.h"
#include "parser/parsetree.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"

#include "base/compat.h"
#include "live/filter/scans.h"
#include "live/filter/table.h"
#include "live/filter/tree.h"

/* A statement's plan, and the scan whose clauses are being translated. */
typedef struct PlanWalk
{
	QueryDesc *query;
	List *plans;			 /* all its Plan nodes */
	Bitmapset *fixed_params; /* the Params set by subplans that run only once */

	/* These describe the current scan. */
	Oid table;
	Oid scanned;		 /* the table, or a partition of it */
	List *index_columns; /* the indextlist of an index-only scan */
} PlanWalk;

/* Walker for collect_plans(). */
static bool
collect_plan(PlanState *state, void *context)
{
	PlanWalk *walk = context;

	walk->plans = lappend(walk->plans, state->plan);
	foreach_ptr(SubPlanState, init, state->initPlan)
		foreach_int(param,
					bms_is_empty(init->planstate->plan->extParam) ? init->subplan->setParam : NIL)
			walk->fixed_params = bms_add_member(walk->fixed_params, param);
	return planstate_tree_walker(state, collect_plan, context);
}

/*
 * List the plan's nodes and its fixed Params.  The executor has no nodes for the partitions that it
 * pruned at its start, but their clauses are the same as those of the other partitions.
 */
static PlanWalk
collect_plans(QueryDesc *query)
{
	PlanWalk walk = {query};

	(void) collect_plan(query->planstate, &walk);
	return walk;
}

/* Return the executor's Params that have one value throughout the statement. */
Bitmapset *
scans_fixed_params(QueryDesc *query)
{
	return collect_plans(query).fixed_params;
}

/*
 * Return all the clauses that a row must pass in this node. *rtindex is set to the range table
 * entry of the table that the node scans, or to zero if it scans none.
 */
List *
scans_clauses(Plan *plan, Index *rtindex)
{
	List *indexed;

	switch (nodeTag(plan))
	{
		case T_IndexScan:
			indexed = ((IndexScan *) plan)->indexqualorig;
			break;
		case T_IndexOnlyScan:
			indexed = ((IndexOnlyScan *) plan)->recheckqual;
			break;
		case T_BitmapHeapScan:
			indexed = ((BitmapHeapScan *) plan)->bitmapqualorig;
			break;
		case T_SeqScan:
		case T_SampleScan:
		case T_TidScan:
		case T_TidRangeScan:
			indexed = NIL;
			break;
		default:
			*rtindex = 0;
			return plan->qual;
	}
	*rtindex = ((Scan *) plan)->scanrelid;
	return list_concat_copy(indexed, plan->qual);
}

/* Append a node's clauses and output, and the expressions from which it makes rows. */
static List *
add_expressions(List *expressions, Plan *plan)
{
	Index rtindex;

	expressions = lappend(lappend(expressions, scans_clauses(plan, &rtindex)), plan->targetlist);
	if (IsA(plan, Result))
		expressions = lappend(expressions, ((Result *) plan)->resconstantqual);
	else if (IsA(plan, FunctionScan))
		expressions = lappend(expressions, ((FunctionScan *) plan)->functions);
	else if (IsA(plan, ValuesScan))
		expressions = lappend(expressions, ((ValuesScan *) plan)->values_lists);
	else if (IsA(plan, NestLoop) || IsA(plan, HashJoin) || IsA(plan, MergeJoin))
		expressions = lappend(expressions, ((Join *) plan)->joinqual);
	if (IsA(plan, HashJoin))
		expressions = lappend(expressions, ((HashJoin *) plan)->hashclauses);
	return expressions;
}

/* Return a nested List of the expressions that the plan evaluates. */
List *
scans_expressions(QueryDesc *query)
{
	List *expressions = NIL;

	foreach_ptr(Plan, plan, collect_plans(query).plans)
		expressions = add_expressions(expressions, plan);
	return expressions;
}

/* Append all the expressions of these plans and of the nodes below them.  A plan may be NULL. */
static List *
add_all_expressions(List *expressions, List *plans)
{
	check_stack_depth();
	foreach_ptr(Plan, plan, plans)
	{
		List *more = NIL;
		List *below;

		if (plan == NULL)
			continue;
		below = list_make2(plan->lefttree, plan->righttree);
		if (IsA(plan, Append))
			below = ((Append *) plan)->appendplans;
		else if (IsA(plan, MergeAppend))
			below = ((MergeAppend *) plan)->mergeplans;
		else if (IsA(plan, SubqueryScan))
			below = list_make1(((SubqueryScan *) plan)->subplan);
		else if (IsA(plan, CustomScan))
		{
			below = list_concat(below, ((CustomScan *) plan)->custom_plans);
			more = ((CustomScan *) plan)->custom_exprs;
		}
		else if (IsA(plan, Limit))
			more = list_make2(((Limit *) plan)->limitOffset, ((Limit *) plan)->limitCount);
		else if (IsA(plan, MergeJoin))
			more = ((MergeJoin *) plan)->mergeclauses;
		else if (IsA(plan, TableFuncScan))
			more = list_make1(((TableFuncScan *) plan)->tablefunc);
		else if (IsA(plan, WindowAgg))
			more = list_make3(((WindowAgg *) plan)->startOffset, ((WindowAgg *) plan)->endOffset,
							  ((WindowAgg *) plan)->runConditionOrig);
		expressions = add_all_expressions(lappend(add_expressions(expressions, plan), more), below);
	}
	return expressions;
}

/*
 * Like scans_expressions(), but with every kind of expression, and with the partitions that were
 * pruned.  A live query is given only the claims that it is seen to read, and for want of one it
 * may prune them all.
 */
List *
scans_all_expressions(QueryDesc *query)
{
	return add_all_expressions(
		NIL, lcons(query->plannedstmt->planTree, list_copy(query->plannedstmt->subplans)));
}

/* Does the statement have a TABLESAMPLE? */
bool
scans_any_sample(QueryDesc *query)
{
	foreach_ptr(Plan, plan, collect_plans(query).plans)
		if (IsA(plan, SampleScan))
			return true;
	return false;
}

/* Is range table entry "scanned" the entry "rtindex", or one of its partitions at any depth? */
bool
scans_belongs_to(const PlannedStmt *statement, Index scanned, Index rtindex)
{
	foreach_node(AppendRelInfo, append, scanned != rtindex ? statement->appendRelations : NIL)
		if (append->child_relid == scanned)
			return scans_belongs_to(statement, append->parent_relid, rtindex);
	return scanned == rtindex;
}

/*
 * Return a Param's value as a Const if it had one value throughout the run, and otherwise return a
 * copy of the Param.
 */
static Node *
read_param(Param *param, const PlanWalk *walk)
{
	ParamExecData *data;
	int16 typlen;
	bool typbyval;

	if (param->paramkind != PARAM_EXEC || !bms_is_member(param->paramid, walk->fixed_params) ||
		(data = &walk->query->estate->es_param_exec_vals[param->paramid])->execPlan != NULL)
		return copyObjectImpl(param);
	get_typlenbyval(param->paramtype, &typlen, &typbyval);
	return (Node *) makeConst(param->paramtype, param->paramtypmod, param->paramcollid, typlen,
							  data->isnull ? 0 : datumCopy(data->value, typbyval, typlen),
							  data->isnull, typbyval);
}

/* Mutator that restates a scan's clause with the table's own columns, as range table entry 1. */
static Node *
translate_clause(Node *node, void *context)
{
	const PlanWalk *walk = context;
	Var *var = (Var *) node;

	if (node == NULL)
		return NULL;
	if (IsA(node, Param))
		return read_param((Param *) node, walk);
	if (IsA(node, Var) && var->varno == INDEX_VAR)
		return translate_clause((Node *) get_tle_by_resno(walk->index_columns, var->varattno)->expr,
								context);
	if (IsA(node, Var))
		return (Node *) makeVar(
			1,
			var->varattno > 0
				? get_attnum(walk->table, get_attname(walk->scanned, var->varattno, false))
				: 0,
			var->vartype, var->vartypmod, var->varcollid, 0);

	node = expression_tree_mutator(node, translate_clause, context);

	/*
	 * The executor builds the hash table for an IN list only once.  In a template this list will be
	 * a Param whose value varies, so it must not be hashed.
	 */
	if (IsA(node, ScalarArrayOpExpr))
		((ScalarArrayOpExpr *) node)->hashfuncid = ((ScalarArrayOpExpr *) node)->negfuncid =
			InvalidOid;
	return node;
}

/* Prepare a walk for translating the clauses of one scan. */
static void
enter_scan(PlanWalk *walk, const Scan *scan)
{
	walk->scanned = rt_fetch(scan->scanrelid, walk->query->plannedstmt->rtable)->relid;
	walk->index_columns = IsA(scan, IndexOnlyScan) ? ((IndexOnlyScan *) scan)->indextlist : NIL;
}

/*
 * Restate a clause of a scan of this table, or of one of its partitions, with the table's own
 * columns.  Returns NULL if the clause has a subquery.
 */
Node *
scans_translate(QueryDesc *query, Bitmapset *fixed_params, const Scan *scan, Oid table,
				Node *clause)
{
	PlanWalk walk = {.query = query, .fixed_params = fixed_params, .table = table};

	enter_scan(&walk, scan);
	return contain_subplans(clause) ? NULL : translate_clause(clause, &walk);
}

/* Walker that finds what a template's tree cannot hold. */
static bool
is_unusable(Node *node, void *context)
{
	if (node == NULL)
		return false;
	return IsA(node, Param) || IsA(node, SubPlan) || tree_node_fixes_row_layout(node) ||
		   (IsA(node, Var) && ((Var *) node)->varattno <= 0) ||
		   expression_tree_walker(node, is_unusable, context);
}

/*
 * Can the clause be part of a dependency's filter?  That filter runs on every row, including those
 * that a policy hides, so it must not contain users' code.
 */
static bool
is_usable(Node *clause)
{
	return !is_unusable(clause, NULL) && !contain_mutable_functions(clause) &&
		   trust_expression(clause) < TRUST_PROCEDURAL;
}

/*
 * Simplify an expression, giving parameters and stable functions their present values.  "query" may
 * be NULL if there are no parameters.
 */
Node *
scans_simplify(QueryDesc *query, Node *expr)
{
	PlannerInfo *root = makeNode(PlannerInfo);

	root->glob = makeNode(PlannerGlobal);
	root->glob->boundParams = query != NULL ? query->params : NULL;
	root->parse = makeNode(Query);
	return estimate_expression_value(root, expr);
}

/* Likewise, but return NULL unless the result can be part of a dependency's filter. */
Node *
scans_fold(QueryDesc *query, Node *expr)
{
	return !contain_subplans(expr) && is_usable(expr = scans_simplify(query, expr)) ? expr : NULL;
}

/* Return the AND of the usable clauses. *complete is cleared if any clause is left out. */
static Node *
make_condition(List *clauses, PlanWalk *walk, bool *complete)
{
	List *kept = NIL;

	foreach_ptr(Node, clause, clauses)
	{
		if (!contain_subplans(clause) &&
			(clause = scans_fold(walk->query, translate_clause(clause, walk))) != NULL)
			kept = lappend(kept, copyObject(clause));
		else
			*complete = false;
	}
	return (Node *) make_ands_explicit(kept);
}

/*
 * Does the node keep rows out by a condition that is in no scan's clauses?  A partial index's
 * predicate and a one-time filter do.
 */
static bool
hides_condition(Plan *plan)
{
	Oid index = InvalidOid;

	if (IsA(plan, IndexScan))
		index = ((IndexScan *) plan)->indexid;
	else if (IsA(plan, IndexOnlyScan))
		index = ((IndexOnlyScan *) plan)->indexid;
	if (OidIsValid(index))
	{
		Relation rel = index_open(index, NoLock);
		bool partial = RelationGetIndexPredicate(rel) != NIL;

		index_close(rel, NoLock);
		return partial;
	}
	return IsA(plan, Result) && ((Result *) plan)->resconstantqual != NULL;
}

/*
 * Return immutable conditions on the columns of a range table entry, such that every row that
 * mattered met one of them.  NIL means that nothing is known. *complete is set to whether the
 * conditions include every clause that kept rows out.
 */
List *
scans_conditions(QueryDesc *query, Index rtindex, bool *complete)
{
	PlannedStmt *statement = query->plannedstmt;
	PlanWalk walk = collect_plans(query);
	List *conditions = NIL;

	*complete = true;
	walk.table = rt_fetch(rtindex, statement->rtable)->relid;
	foreach_ptr(Plan, plan, walk.plans)
	{
		Index scanned;
		List *clauses = scans_clauses(plan, &scanned);

		*complete &= !hides_condition(plan);
		if (scanned == 0 || !scans_belongs_to(statement, scanned, rtindex))
			continue;
		enter_scan(&walk, (Scan *) plan);
		conditions = list_append_unique(conditions, make_condition(clauses, &walk, complete));
	}
	return conditions;
}

/* Like scans_conditions(), but from the current user's policies on the table and nothing else. */
List *
scans_policy_conditions(QueryDesc *query, Oid relid)
{
	Relation rel = table_open(relid, NoLock);
	List *quals = table_security_quals(rel);
	PlanWalk walk = {.query = query, .table = relid, .scanned = relid};
	bool complete;

	table_close(rel, NoLock);
	return list_make1(
		make_condition(make_ands_implicit(make_ands_explicit(quals)), &walk, &complete));
}
