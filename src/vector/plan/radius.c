/*
 * radius.c
 *	  Matching a query's bounds on distance to a pushidx index.
 *
 * The planner does not match "distance < radius" to an index, since its top operator is an ordinary
 * float8 one.  Nor does it match similar() under row-level security, since that is not leakproof.
 * But the index only compares codes with a ball, which calls no function and raises no error that
 * depends on a row; and the query's own condition stays among the filters, after the policies.
 */
#include "postgres.h"

#include <math.h>

#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "nodes/supportnodes.h"
#include "optimizer/pathnode.h"
#include "optimizer/paths.h"
#include "optimizer/restrictinfo.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

#include "base/compat.h"
#include "base/expr.h"
#include "vector/am/conditions.h"
#include "vector/plan/radius.h"
#include "vector/plan/shape.h"
#include "vector/type/ball.h"

/* More than the rounding error of "c - distance", as a share of c. */
#define SUBTRACTION_ERROR 1e-15

/*
 * If the expression is the index's distance between its column and something else, return that
 * other operand and set *column.  Otherwise return NULL.
 */
Node *
radius_match_distance(IndexOptInfo *index, Node *expr, Node **column)
{
	OpExpr *op = (OpExpr *) expr;

	if (expr == NULL || !IsA(expr, OpExpr) || list_length(op->args) != 2 ||
		!OidIsValid(get_op_opfamily_sortfamily(op->opno, index->opfamily[0])))
		return NULL;
	for (int side = 0; side < 2; side++)
		if (match_index_to_operand(*column = list_nth(op->args, side), 0, index))
			return list_nth(op->args, 1 - side);
	return NULL;
}

static Node *
call_float8(Oid function, List *args)
{
	return (Node *) makeFuncExpr(function, FLOAT8OID, args, InvalidOid, InvalidOid,
								 COERCE_EXPLICIT_CALL);
}

static Node *
as_float8(Node *expr)
{
	return exprType(expr) == FLOAT4OID ? call_float8(F_FLOAT8_FLOAT4, list_make1(expr)) : expr;
}

/* Return the index condition that "distance < r" or "c - distance > s" implies, or NULL. */
static Expr *
match_bound(PlannerInfo *root, IndexOptInfo *index, Expr *clause)
{
	Inequality inequality;
	double minuend;
	Node *column;
	Node *centre;
	Const *most;

	if (!expr_read_inequality((Node *) clause, &inequality))
		return NULL;
	centre = radius_match_distance(index, inequality.lesser, &column);
	if (centre != NULL)
		return ball_condition(root, index, column, centre, as_float8(inequality.greater));

	centre = radius_match_distance(index, shape_subtrahend(inequality.greater, &minuend), &column);
	if (centre == NULL)
		return NULL;
	most = makeConst(FLOAT8OID, -1, InvalidOid, sizeof(float8),
					 Float8GetDatum(minuend + fabs(minuend) * SUBTRACTION_ERROR), false,
					 FLOAT8PASSBYVAL);
	return ball_condition(root, index, column, centre,
						  call_float8(F_FLOAT8MI, list_make2(most, as_float8(inequality.lesser))));
}

/* Return the index condition of a call of similar(), as its support function gives it, or NULL. */
static Expr *
match_similar(PlannerInfo *root, IndexOptInfo *index, Expr *clause)
{
	FuncExpr *call = (FuncExpr *) clause;
	Oid support = IsA(clause, FuncExpr) ? get_func_support(call->funcid) : InvalidOid;

	foreach_ptr(Node, arg, OidIsValid(support) ? call->args : NIL)
	{
		SupportRequestIndexCondition request = {.type = T_SupportRequestIndexCondition,
												.root = root,
												.funcid = call->funcid,
												.node = (Node *) call,
												.indexarg = foreach_current_index(arg),
												.index = index,
												.opfamily = index->opfamily[0]};
		List *conditions;

		if (!match_index_to_operand(arg, 0, index))
			continue;
		conditions = (List *) DatumGetPointer(OidFunctionCall1(support, PointerGetDatum(&request)));
		if (conditions != NIL)
			return linitial(conditions);
	}
	return NULL;
}

/* Is one of the restrictions a call of similar() that the index can answer? */
bool
radius_has_similar(PlannerInfo *root, IndexOptInfo *index, List *restrictions)
{
	foreach_ptr(RestrictInfo, restriction, restrictions)
		if (match_similar(root, index, restriction->clause) != NULL)
			return true;
	return false;
}

/* Return an expression for the ball of each restriction that is a bound on the distance. */
List *
radius_list_balls(PlannerInfo *root, IndexOptInfo *index, List *restrictions)
{
	List *balls = NIL;

	foreach_ptr(RestrictInfo, restriction, restrictions)
	{
		Expr *condition = match_bound(root, index, restriction->clause);

		if (condition != NULL && shape_can_repeat(get_rightop(condition)))
			balls = lappend(balls, get_rightop(condition));
	}
	return balls;
}

/* Return the IndexClause for a restriction that bounds the distance, or NULL. */
static IndexClause *
match_restriction(PlannerInfo *root, IndexOptInfo *index, RestrictInfo *restriction)
{
	Expr *condition = match_bound(root, index, restriction->clause);
	IndexClause *clause;

	if (condition == NULL && (condition = match_similar(root, index, restriction->clause)) == NULL)
		return NULL;
	clause = makeNode(IndexClause);
	clause->indexquals = list_make1(make_simple_restrictinfo(root, condition));
	clause->lossy = true;

	/* A bitmap scan tests "rinfo" before its filters, and so on rows that a policy hides. */
	clause->rinfo = restriction_is_securely_promotable(restriction, index->rel)
						? restriction
						: linitial(clause->indexquals);
	return clause;
}

/*
 * Add index and bitmap paths, which are exact, for the restrictions that bound the distance.
 * Returns the lesser of their costs, or infinity if there are no such restrictions.
 */
Cost
radius_add_paths(PlannerInfo *root, IndexOptInfo *index)
{
	RelOptInfo *rel = index->rel;
	List *clauses = NIL;
	Path *plain;
	Cost cost;

	foreach_ptr(RestrictInfo, restriction, index->indrestrictinfo)
	{
		IndexClause *clause = match_restriction(root, index, restriction);

		if (clause != NULL)
			clauses = lappend(clauses, clause);
	}
	if (clauses == NIL)
		return INFINITY;
	clauses = list_concat(clauses, conditions_index_clauses(root, index));

	/* add_path() never frees an index path, as a bitmap path may be using it. */
	plain = (Path *) create_index_path(root, index, clauses, NIL, NIL, NIL, ForwardScanDirection,
									   false, NULL, 1, false);
	cost = plain->total_cost;

	/*
	 * A lossy bitmap computes the index's expression for all the rows of a page, before any policy.
	 * That may fail for a row that is not in the index, and the error could show a hidden value.
	 */
	if (index->indpred == NIL || root->qual_security_level == 0)
	{
		Path *bitmap = (Path *) create_bitmap_heap_path(root, rel, plain, NULL, 1, 0);

		cost = Min(cost, bitmap->total_cost);
		add_path(rel, bitmap);
	}
	add_path(rel, plain);
	return cost;
}
