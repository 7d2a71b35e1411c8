/*
 * window.c
 *	  Describing the part of an ordered node's rows that was read.
 */
#include "postgres.h"

#include <math.h>

#include "access/detoast.h"
#include "access/nbtree.h"
#include "catalog/pg_am.h"
#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

#include "base/compat.h"
#include "base/expr.h"
#include "live/narrow/trace.h"
#include "live/narrow/window.h"
#include "live/sandbox/trust.h"

/* A window ignores the keys after this many, and from the first whose value has more bytes. */
#define MAX_KEYS 4
#define MAX_KEY_SIZE 2048

/* One key of an order, and its value in the last row. */
typedef struct SortKey
{
	Expr *expr;
	Oid family; /* a B-tree operator family, or invalid if none is known */
	Oid type;	/* the input type of its operators */
	Oid collation;
	bool descending;
	bool nulls_first;
	bool isnull;
	Datum value;
} SortKey;

/* Return the last row of a node that was not read to its end, and otherwise NULL. */
static TupleTableSlot *
last_row(const PlanState *state)
{
	const NodeTrace *trace = trace_find(state);

	return trace != NULL && !trace->finished ? trace->last : NULL;
}

static Oid
find_operator(const SortKey *key, bool inclusive)
{
	int16 ascending = inclusive ? BTLessEqualStrategyNumber : BTLessStrategyNumber;

	return get_opfamily_member(key->family, key->type, key->type,
							   key->descending ? BTCommuteStrategyNumber(ascending) : ascending);
}

/* Can the key's value be put in a clause? */
static bool
is_comparable(const SortKey *key)
{
	Oid type = exprType((Node *) key->expr);

	return OidIsValid(find_operator(key, true)) && OidIsValid(find_operator(key, false)) &&
		   get_typtype(type) != TYPTYPE_PSEUDO && !type_is_rowtype(type) &&
		   (key->isnull || get_typlen(type) != -1 ||
			toast_raw_datum_size(key->value) <= MAX_KEY_SIZE);
}

/*
 * Return the clause for the rows that this key puts before the last row, or level if "inclusive".
 */
static Expr *
precedes(const SortKey *key, bool inclusive)
{
	Expr *expr = key->expr;
	Oid type = IsPolymorphicType(key->type) ? getBaseType(exprType((Node *) expr)) : key->type;
	Oid collation = get_typcollation(type);
	int16 typlen;
	bool typbyval;
	Datum value;
	Expr *comparison;

	if (key->isnull && inclusive != key->nulls_first)
		return (Expr *) makeBoolConst(inclusive, false);
	if (key->isnull)
		return expr_null_test(expr, inclusive ? IS_NULL : IS_NOT_NULL);

	if (exprType((Node *) expr) != type)
		expr = (Expr *) makeRelabelType(expr, type, -1, exprCollation((Node *) expr),
										COERCE_IMPLICIT_CAST);
	get_typlenbyval(type, &typlen, &typbyval);
	value = typlen == -1 ? PointerGetDatum(PG_DETOAST_DATUM_COPY(key->value))
						 : datumCopy(key->value, typbyval, typlen);
	comparison =
		make_opclause(find_operator(key, inclusive), BOOLOID, false, expr,
					  (Expr *) makeConst(type, -1, collation, typlen, value, false, typbyval),
					  InvalidOid, key->collation);
	set_opfuncid((OpExpr *) comparison);
	return key->nulls_first
			   ? make_orclause(list_make2(comparison, expr_null_test(key->expr, IS_NULL)))
			   : comparison;
}

/*
 * Return the clauses of a window.  The first is on the first key alone, and gets the guard.  The
 * second breaks its ties.  That one is wrapped in a COALESCE, which no guard looks into, since it
 * would multiply the guard's terms for little gain.
 */
static List *
make_window(const SortKey *keys, int nkeys)
{
	CoalesceExpr *wrapped = makeNode(CoalesceExpr);
	Expr *ties = NULL;
	int usable = 0;

	while (usable < nkeys && is_comparable(&keys[usable]))
		usable++;
	if (usable <= 1)
		return usable == 1 ? list_make1(precedes(keys, true)) : NIL;

	for (int i = usable - 1; i > 0; i--)
	{
		Expr *within = precedes(&keys[i], true);

		if (ties != NULL)
			within = make_andclause(list_make2(within, ties));
		ties = make_orclause(list_make2(precedes(&keys[i - 1], false), within));
	}
	wrapped->coalescetype = BOOLOID;
	wrapped->args = list_make2(ties, makeBoolConst(false, false));
	wrapped->location = -1;
	return list_make2(precedes(keys, true), wrapped);
}

/* Make the key for an output column of a node, which is sorted by this operator. */
static SortKey
output_key(const PlanState *state, AttrNumber column, Oid sortop, Oid collation, bool nulls_first)
{
	TargetEntry *target = list_nth(state->plan->targetlist, column - 1);
	SortKey key = {(Expr *) makeVarFromTargetEntry(OUTER_VAR, target), .collation = collation,
				   .nulls_first = nulls_first};
	Oid equality = get_equality_op_for_ordering_op(sortop, &key.descending);

	op_input_types(sortop, &key.type, &key.type);
	foreach_oid(family, get_mergejoin_opfamilies(equality))
		if (op_in_opfamily(sortop, family))
			key.family = family;
	key.value = slot_getattr(last_row(state), column, &key.isnull);
	return key;
}

/* Return the window of a node that sorts or merges, as clauses on its output columns. */
List *
window_of_sort(PlanState *state)
{
	const Sort *sort = (const Sort *) state->plan;
	const MergeAppend *merge = (const MergeAppend *) state->plan;
	SortKey keys[MAX_KEYS];
	int nkeys = 0;

	if (last_row(state) == NULL)
		return NIL;
	if (IsA(state, SortState) || IsA(state, IncrementalSortState))
		for (; nkeys < Min(sort->numCols, MAX_KEYS); nkeys++)
			keys[nkeys] = output_key(state, sort->sortColIdx[nkeys], sort->sortOperators[nkeys],
									 sort->collations[nkeys], sort->nullsFirst[nkeys]);
	else if (IsA(state, MergeAppendState))
		for (; nkeys < Min(merge->numCols, MAX_KEYS); nkeys++)
			keys[nkeys] = output_key(state, merge->sortColIdx[nkeys], merge->sortOperators[nkeys],
									 merge->collations[nkeys], merge->nullsFirst[nkeys]);
	return make_window(keys, nkeys);
}

/*
 * Likewise for the input of the Limit at the top of this query's plan, which is in the order of the
 * query's ORDER BY whatever kind of node it is.
 */
List *
window_of_query(PlanState *state, const Query *query)
{
	SortKey keys[MAX_KEYS];
	int nkeys = 0;

	foreach_node(SortGroupClause, clause, last_row(state) != NULL ? query->sortClause : NIL)
	{
		const TargetEntry *wanted = get_sortgroupclause_tle(clause, query->targetList);
		const TargetEntry *planned = wanted->resno <= list_length(state->plan->targetlist)
										 ? list_nth(state->plan->targetlist, wanted->resno - 1)
										 : NULL;

		/* The vector index's scan returns a constant for a distance that only it needs. */
		if (nkeys == MAX_KEYS || planned == NULL || IsA(planned->expr, Const) ||
			exprType((Node *) planned->expr) != exprType((Node *) wanted->expr))
			break;
		keys[nkeys++] = output_key(state, wanted->resno, clause->sortop,
								   exprCollation((Node *) wanted->expr), clause->nulls_first);
	}
	return make_window(keys, nkeys);
}

/* Do a B-tree scan's conditions give this column, counted from zero, one value for all its rows? */
static bool
is_fixed(Relation index, List *quals, int column)
{
	foreach_ptr(Node, qual, quals)
	{
		Node *operand = IsA(qual, OpExpr) ? strip_implicit_coercions(get_leftop(qual)) : NULL;

		if (operand != NULL && IsA(operand, Var) && ((Var *) operand)->varattno == column + 1 &&
			get_op_opfamily_strategy(((OpExpr *) qual)->opno, index->rd_opfamily[column]) ==
				BTEqualStrategyNumber)
			return true;
	}
	return false;
}

/* Return the expression for an index's column, counted from zero, in the scan's own terms. */
static Expr *
index_column(const ScanState *state, Relation index, int column)
{
	AttrNumber attnum = index->rd_index->indkey.values[column];
	Form_pg_attribute attribute;
	int position = 0;

	if (IsA(state, IndexOnlyScanState))
		return (Expr *) makeVarFromTargetEntry(
			INDEX_VAR, list_nth(((IndexOnlyScan *) state->ps.plan)->indextlist, column));
	for (int i = 0; i < column; i++)
		position += index->rd_index->indkey.values[i] == 0;
	if (attnum == 0)
		return list_nth(RelationGetIndexExpressions(index), position);
	attribute = TupleDescAttr(RelationGetDescr(state->ss_currentRelation), attnum - 1);
	return (Expr *) makeVar(1, attnum, attribute->atttypid, attribute->atttypmod,
							attribute->attcollation, 0);
}

/* Return the window of a scan of this index.  With a list of values it need not be in order. */
static List *
window_of_btree(ScanState *state, Relation index, List *quals, ScanDirection direction)
{
	bool backward = ScanDirectionIsBackward(direction);
	SortKey keys[MAX_KEYS];
	int nkeys = 0;

	if (index->rd_rel->relam != BTREE_AM_OID)
		return NIL;
	foreach_ptr(Node, qual, quals)
		if (IsA(qual, ScalarArrayOpExpr))
			return NIL;

	for (int i = 0; i < IndexRelationGetNumberOfKeyAttributes(index) && nkeys < MAX_KEYS; i++)
	{
		SortKey *key = &keys[nkeys];

		if (is_fixed(index, quals, i))
			continue;
		*key = (SortKey){index_column(state, index, i),
						 index->rd_opfamily[i],
						 index->rd_opcintype[i],
						 index->rd_indcollation[i],
						 ((index->rd_indoption[i] & INDOPTION_DESC) != 0) != backward,
						 ((index->rd_indoption[i] & INDOPTION_NULLS_FIRST) != 0) != backward};

		/* No dependency may call users' code, and the subscriber need have no right to. */
		if (trust_expression((Node *) key->expr) == TRUST_PROCEDURAL)
			break;

		/* An index may store a column as another type, as it does for "name". */
		if (IsA(state, IndexOnlyScanState) &&
			TupleDescAttr(RelationGetDescr(index), i)->atttypid != exprType((Node *) key->expr))
			break;
		state->ps.ps_ExprContext->ecxt_scantuple = state->ss_ScanTupleSlot;
		key->value =
			ExecEvalExpr(ExecInitExpr(key->expr, NULL), state->ps.ps_ExprContext, &key->isnull);
		nkeys++;
	}
	return make_window(keys, nkeys);
}

/* Return the window of a table's scan, as clauses like those of the scan itself. */
List *
window_of_scan(ScanState *state)
{
	const NodeTrace *trace = trace_find(&state->ps);
	const IndexScan *plain = (const IndexScan *) state->ps.plan;
	const IndexOnlyScan *only = (const IndexOnlyScan *) state->ps.plan;

	if (last_row(&state->ps) == NULL)
		return NIL;
	if (trace->distance != NULL)
	{
		SortKey key = {trace->distance,
					   lookup_type_cache(FLOAT8OID, TYPECACHE_BTREE_OPFAMILY)->btree_opf,
					   FLOAT8OID,
					   .descending = trace->descending,
					   .nulls_first = trace->nulls_first,
					   .value = Float8GetDatum(trace->farthest)};

		return trace->met_null || isnan(trace->farthest) ? NIL : make_window(&key, 1);
	}
	if (IsA(state, IndexScanState))
		return window_of_btree(state, ((IndexScanState *) state)->iss_RelationDesc,
							   plain->indexqual, plain->indexorderdir);
	if (IsA(state, IndexOnlyScanState))
		return window_of_btree(state, ((IndexOnlyScanState *) state)->ioss_RelationDesc,
							   only->indexqual, only->indexorderdir);
	return NIL;
}
