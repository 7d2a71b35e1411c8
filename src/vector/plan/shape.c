/*
 * shape.c
 *	  Recognizing the queries that want only their nearest few rows.
 *
 * Such a query has a LIMIT, and nothing between its joins and that LIMIT depends on later rows.
 * Locking, DISTINCT and ranking functions qualify; aggregates and other window functions do not.
 */
#include "postgres.h"

#include <math.h>

#include "catalog/pg_operator.h"
#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "optimizer/optimizer.h"
#include "optimizer/paths.h"
#include "optimizer/tlist.h"
#include "parser/parsetree.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

#include "base/compat.h"
#include "vector/plan/shape.h"

/* The guess at a LIMIT whose value is not known yet. */
#define USUAL_PAGE_SIZE 10

/* A constant that a distance is subtracted from may be this large, so that no radius overflows. */
#define MAX_MINUEND 1e9

/* Can a plan evaluate the expression in one more place? */
bool
shape_can_repeat(Node *expr)
{
	return !contain_volatile_functions(expr) && !contain_subplans(expr);
}

static bool
has_volatile_subplan(Node *node, PlannerInfo *root)
{
	if (node == NULL)
		return false;
	if (IsA(node, Query))
		return query_tree_walker((Query *) node, has_volatile_subplan, root, 0);
	if (IsA(node, SubPlan))
	{
		PlannerInfo *subroot = list_nth(root->glob->subroots, ((SubPlan *) node)->plan_id - 1);

		if (shape_is_volatile(root, (Node *) list_make2(subroot->parse, subroot->init_plans)))
			return true;
	}
	return expression_tree_walker(node, has_volatile_subplan, root);
}

/*
 * Does an expression or a query call a volatile function?  The server's test does not look into a
 * subquery that has been planned.
 */
bool
shape_is_volatile(PlannerInfo *root, Node *node)
{
	return contain_volatile_functions(node) || has_volatile_subplan(node, root);
}

/* Return the value of a float8 constant, and NaN for anything else. */
static double
float8_constant(const Node *expr)
{
	const Const *constant = (const Const *) expr;

	return IsA(expr, Const) && !constant->constisnull ? DatumGetFloat8(constant->constvalue) : NAN;
}

/*
 * If the expression is "c - x" for a constant c, return x and set *minuend to c.  "-x" and "x * -1"
 * count as "0 - x".  Otherwise return NULL.
 */
Node *
shape_subtrahend(Node *expr, double *minuend)
{
	List *args = IsA(expr, OpExpr) ? ((OpExpr *) expr)->args : NIL;

	*minuend = 0;
	switch (args != NIL ? get_opcode(((OpExpr *) expr)->opno) : InvalidOid)
	{
		case F_FLOAT8UM:
			return linitial(args);
		case F_FLOAT8MI:
			*minuend = float8_constant(linitial(args));
			return fabs(*minuend) <= MAX_MINUEND ? lsecond(args) : NULL;
		case F_FLOAT8MUL:
			if (float8_constant(linitial(args)) == -1)
				return lsecond(args);
			return float8_constant(lsecond(args)) == -1 ? linitial(args) : NULL;
		default:
			return NULL;
	}
}

/*
 * Is this the subquery with LIMIT 1 that the planner makes for min() or max()?  The user asked for
 * an exact answer, and we would not get to sort that subquery's rows.
 */
static bool
stands_for_aggregate(const PlannerInfo *root)
{
	const TargetEntry *first = linitial(root->processed_tlist);

	return root->parent_root != NULL && root->parent_root->parse->hasAggs &&
		   first->resname != NULL && strcmp(first->resname, "agg_target") == 0;
}

/* Is this a SELECT that neither merges rows into groups nor multiplies them after its joins? */
static bool
is_ungrouped(const PlannerInfo *root)
{
	const Query *query = root->parse;

	return query->commandType == CMD_SELECT && query->setOperations == NULL && !query->hasAggs &&
		   query->groupClause == NIL && query->groupingSets == NIL && !root->hasHavingQual &&
		   !query->hasTargetSRFs && query->limitOption != LIMIT_OPTION_WITH_TIES;
}

/* Is this a call of a window function whose value depends only on the rows up to its own? */
static bool
is_ranking(const Node *expr)
{
	Oid function = IsA(expr, WindowFunc) ? ((const WindowFunc *) expr)->winfnoid : InvalidOid;

	return function == F_ROW_NUMBER || function == F_RANK_ || function == F_DENSE_RANK_;
}

/* Does an ORDER BY have one key, which is this rank, from the first to the last? */
static bool
sorts_by_rank(List *keys, const Node *expr)
{
	return list_length(keys) == 1 && is_ranking(expr) &&
		   linitial_node(SortGroupClause, keys)->sortop == Int8LessOperator;
}

/*
 * Return the keys of the query's window, if all its window functions rank the whole result in one
 * order, and ORDER BY agrees with that.  Otherwise return NIL.
 */
static List *
ranking_keys(PlannerInfo *root)
{
	Query *query = root->parse;
	WindowClause *window = linitial(query->windowClause);
	WindowFuncLists *calls;

	if (list_length(query->windowClause) > 1 || window->partitionClause != NIL ||
		query->distinctClause != NIL)
		return NIL;
	calls = find_window_functions((Node *) root->processed_tlist, window->winref);
	foreach_ptr(Node, call, calls->windowFuncs[window->winref])
		if (!is_ranking(call))
			return NIL;
	if (pathkeys_contained_in(root->sort_pathkeys, root->window_pathkeys) ||
		sorts_by_rank(query->sortClause,
					  get_sortgroupclause_expr(linitial(query->sortClause), root->processed_tlist)))
		return window->orderClause;
	return NIL;
}

/*
 * Describe the query in *shape.  Returns false unless its first rows, in the order of some float8
 * expression, give the first rows of its result.  This does not ask for a LIMIT.
 */
bool
shape_read(PlannerInfo *root, Shape *shape)
{
	Query *query = root->parse;
	List *keys;
	double minuend;

	if (!is_ungrouped(root) || query->hasDistinctOn || !grouping_is_sortable(query->distinctClause))
		return false;

	/* Our node for DISTINCT would take two equal calls of a volatile function for one. */
	if (query->distinctClause != NIL && contain_volatile_functions((Node *) root->processed_tlist))
		return false;
	shape->ranked = query->hasWindowFuncs;
	shape->pathkeys = shape->ranked ? root->window_pathkeys : root->sort_pathkeys;
	keys = shape->ranked ? ranking_keys(root) : query->sortClause;

	/* If the key were equal to something else, a merge join might rely on its order. */
	if (keys == NIL || list_length(keys) != list_length(shape->pathkeys) ||
		linitial_node(PathKey, shape->pathkeys)->pk_eclass->ec_sources != NIL ||
		stands_for_aggregate(root))
		return false;

	shape->keys = keys;
	shape->key = linitial(keys);
	shape->distance = get_sortgroupclause_expr(shape->key, root->processed_tlist);
	shape->descending = get_opcode(shape->key->sortop) == F_FLOAT8GT;
	if (shape->descending)
		shape->distance = shape_subtrahend(shape->distance, &minuend);
	return shape->descending ? shape->distance != NULL : shape->key->sortop == Float8LessOperator;
}

static bool
has_limit(const Query *query)
{
	const Const *count = (const Const *) query->limitCount;

	return count != NULL && !(IsA(count, Const) && count->constisnull) &&
		   shape_can_repeat(query->limitCount) && shape_can_repeat(query->limitOffset);
}

/*
 * Return the RelOptInfo of this subquery in its parent, if the parent returns one row for each of
 * the subquery's.  Otherwise return NULL.  A parent has no relations yet while its sublinks and
 * CTEs are planned, so one that has only a subquery must be planning that.
 */
static RelOptInfo *
sole_input_of_parent(const PlannerInfo *root)
{
	PlannerInfo *parent = root->parent_root;
	RelOptInfo *rel;
	int relid;

	if (parent == NULL || !is_ungrouped(parent) || parent->parse->hasWindowFuncs ||
		parent->parse->distinctClause != NIL ||
		!bms_get_singleton_member(parent->all_baserels, &relid))
		return NULL;
	rel = parent->simple_rel_array[relid];
	if (rel->rtekind != RTE_SUBQUERY || planner_rt_fetch(relid, parent)->inh)
		return NULL;
	foreach_ptr(RestrictInfo, restriction, rel->baserestrictinfo)
		if (!restriction->pseudoconstant)
			return NULL;
	return rel;
}

/* Are the rows of this subquery, which is "rel", in the order of its parent's ORDER BY if any? */
static bool
parent_keeps_order(PlannerInfo *root, const RelOptInfo *rel, bool ranked)
{
	Query *query = root->parse;
	Query *outer = root->parent_root->parse;

	foreach_node(SortGroupClause, key, outer->sortClause)
	{
		const Var *column = (const Var *) get_sortgroupclause_expr(key, outer->targetList);
		int position = foreach_current_index(key);
		const SortGroupClause *own;
		const TargetEntry *target;

		if (!IsA(column, Var) || column->varno != (int) rel->relid ||
			(target = get_tle_by_resno(query->targetList, column->varattno)) == NULL)
			return false;
		if (ranked && sorts_by_rank(outer->sortClause, (Node *) target->expr))
			return true;
		if (position >= list_length(query->sortClause))
			return false;
		own = list_nth(query->sortClause, position);
		if (own->tleSortGroupRef != target->ressortgroupref || own->sortop != key->sortop ||
			own->nulls_first != key->nulls_first)
			return false;
	}
	return true;
}

/*
 * Give a subquery the LIMIT and OFFSET of the queries around it, if it has none and they only pass
 * its rows on.  That is right whatever plan is chosen.  Returns true if the query now has a LIMIT.
 */
static bool
inherit_limit(PlannerInfo *root, bool ranked)
{
	Query *query = root->parse;
	RelOptInfo *rel;
	Query *outer;

	if (query->limitCount != NULL || query->limitOffset != NULL)
		return has_limit(query);
	if ((rel = sole_input_of_parent(root)) == NULL || !parent_keeps_order(root, rel, ranked) ||
		!inherit_limit(root->parent_root, false))
		return false;
	outer = root->parent_root->parse;
	query->limitOption = LIMIT_OPTION_COUNT;
	query->limitCount = copyObject(outer->limitCount);
	query->limitOffset = outer->limitOffset;
	outer->limitOffset = NULL;

	/* The planner has already decided whether paths that start quickly are worth keeping. */
	root->tuple_fraction = (double) shape_page_size(root);
	for (int i = 1; i < root->simple_rel_array_size; i++)
		if (root->simple_rel_array[i] != NULL)
			root->simple_rel_array[i]->consider_startup = true;
	return true;
}

/* Has a query of this shape a LIMIT?  One that is outside it is moved in. */
bool
shape_find_limit(PlannerInfo *root, const Shape *shape)
{
	return inherit_limit(root, shape->ranked);
}

static Node *
int8_constant(int64 value)
{
	return (Node *) makeConst(INT8OID, -1, InvalidOid, sizeof(int64), Int64GetDatum(value), false,
							  FLOAT8PASSBYVAL);
}

static Node *
call_int8(Oid function, Node *a, Node *b)
{
	return (Node *) makeFuncExpr(function, INT8OID, list_make2(a, b), InvalidOid, InvalidOid,
								 COERCE_EXPLICIT_CALL);
}

/* Return an expression for OFFSET, whose value is never NULL. */
Node *
shape_offset(PlannerInfo *root)
{
	CoalesceExpr *offset = makeNode(CoalesceExpr);

	if (root->parse->limitOffset == NULL)
		return int8_constant(0);
	offset->coalescetype = INT8OID;
	offset->args = list_make2(root->parse->limitOffset, int8_constant(0));
	return eval_const_expressions(root, (Node *) offset);
}

/* Return an expression for LIMIT plus OFFSET, whose value is NULL if there is no limit. */
Node *
shape_rows_needed(PlannerInfo *root)
{
	Node *half = int8_constant(PG_INT64_MAX / 2);

	return eval_const_expressions(
		root, call_int8(F_INT8PL, call_int8(F_INT8SMALLER, root->parse->limitCount, half),
						call_int8(F_INT8SMALLER, shape_offset(root), half)));
}

/* Estimate the LIMIT.  Plans are costed without the OFFSET, so that all pages get the same one. */
int64
shape_page_size(PlannerInfo *root)
{
	Const *count = (Const *) estimate_expression_value(root, root->parse->limitCount);

	if (!IsA(count, Const))
		return USUAL_PAGE_SIZE;
	return count->constisnull ? PG_INT32_MAX : Max(DatumGetInt64(count->constvalue), 1);
}
