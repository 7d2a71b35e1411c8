/*
 * row_compare.c
 *	  Restating a comparison of two rows as comparisons of their columns, which can have guards.
 */
#include "postgres.h"

#include "access/stratnum.h"
#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

#include "live/catalog/catalog.h"
#include "live/guard/row_compare.h"

/* What is asked of one pair of columns, in the direction of the whole comparison. */
typedef enum Outcome
{
	OUTCOME_AS_WRITTEN,
	OUTCOME_BEYOND,
	OUTCOME_LEVEL,
	OUTCOME_LEVEL_OR_BEYOND
} Outcome;

static bool
is_null_constant(const Node *node)
{
	return IsA(node, Const) && ((const Const *) node)->constisnull;
}

/* Return the B-tree strategy that tests for an outcome, given that of the operator as written. */
static int16
choose_strategy(int written, Outcome outcome)
{
	bool is_less = written < BTEqualStrategyNumber;

	if (outcome == OUTCOME_BEYOND)
		return is_less ? BTLessStrategyNumber : BTGreaterStrategyNumber;
	if (outcome == OUTCOME_LEVEL_OR_BEYOND)
		return is_less ? BTLessEqualStrategyNumber : BTGreaterEqualStrategyNumber;
	return outcome == OUTCOME_LEVEL ? BTEqualStrategyNumber : written;
}

/* Return a clause that holds if a pair of columns has this outcome.  It may be just "true". */
static Node *
compare_column(const RowCompareExpr *rows, int column, Outcome outcome)
{
	Expr *left = list_nth(rows->largs, column);
	Expr *right = list_nth(rows->rargs, column);
	Oid opno = list_nth_oid(rows->opnos, column);
	Oid family = list_nth_oid(rows->opfamilies, column);
	Oid type = getBaseType(exprType((Node *) left));
	Oid types[2];

	/* The server's own comparisons are strict. */
	if (is_null_constant((Node *) left) || is_null_constant((Node *) right))
		return makeBoolConst(!catalog_is_builtin(opno), false);
	if (IsA(left, Const) == IsA(right, Const) ||
		family != lookup_type_cache(type, TYPECACHE_BTREE_OPFAMILY)->btree_opf)
		return makeBoolConst(true, false);

	op_input_types(opno, &types[0], &types[1]);
	opno = get_opfamily_member(family, types[0], types[1],
							   choose_strategy(get_op_opfamily_strategy(opno, family), outcome));
	if (!OidIsValid(opno))
		return makeBoolConst(true, false);
	return (Node *) make_opclause(opno, BOOLOID, false, left, right, InvalidOid,
								  list_nth_oid(rows->inputcollids, column));
}

/*
 * Return a condition that a row comparison implies.  For "(a, b) > (1, 2)" that is "a > 1 OR a = 1
 * AND b > 2", which also holds where b is NULL and a decides.  Each column would add a term to the
 * guard, so those after the second are left out, and the second may then be level.
 */
Node *
row_compare_expand(const RowCompareExpr *rows)
{
	int ncolumns = list_length(rows->opnos);
	Node *second;

	Assert(ncolumns >= 2);
	second = compare_column(rows, 1, ncolumns > 2 ? OUTCOME_LEVEL_OR_BEYOND : OUTCOME_AS_WRITTEN);
	return (Node *) make_orclause(
		list_make2(compare_column(rows, 0, OUTCOME_BEYOND),
				   make_andclause(list_make2(compare_column(rows, 0, OUTCOME_LEVEL), second))));
}
