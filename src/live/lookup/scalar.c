/*
 * scalar.c
 *	  Restating a test of a correlated scalar subquery as an EXISTS or an ANY.
 *
 * There are two cases.  A count that is compared with zero only asks whether a row exists.  And if
 * a unique index shows that the subquery returns at most one row, then a strict test of its value
 * is true just when some row passes that test.
 */
#include "postgres.h"

#include "access/stratnum.h"
#include "access/table.h"
#include "catalog/pg_am.h"
#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "rewrite/rewriteManip.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

#include "base/compat.h"
#include "base/expr.h"
#include "live/lookup/scalar.h"

/* Is the node a scalar subquery that refers to the row? */
bool
scalar_is_correlated(Node *node)
{
	return IsA(node, SubLink) && ((SubLink *) node)->subLinkType == EXPR_SUBLINK &&
		   contain_vars_of_level(node, 0);
}

/* Does the query have no LIMIT, or a constant one that lets at least one row through? */
bool
scalar_limit_allows_one(const Query *query)
{
	Const *limit = (Const *) eval_const_expressions(NULL, query->limitCount);

	return limit == NULL ||
		   (IsA(limit, Const) && (limit->constisnull || DatumGetInt64(limit->constvalue) > 0));
}

/* Is the query free of all that could drop or add rows after its WHERE, but for aggregates? */
static bool
is_plain(const Query *query)
{
	return !query->hasWindowFuncs && !query->hasTargetSRFs && query->groupClause == NIL &&
		   query->groupingSets == NIL && query->havingQual == NULL &&
		   query->setOperations == NULL && query->limitOffset == NULL &&
		   scalar_limit_allows_one(query);
}

static Node *
first_target(const Query *query)
{
	return (Node *) linitial_node(TargetEntry, query->targetList)->expr;
}

/*
 * If the node is a subquery that is no more than "(SELECT x)", return a copy of x.  Otherwise NULL.
 */
Node *
scalar_unwrap(Node *node)
{
	const Query *query;
	Node *value;

	if (!IsA(node, SubLink) || ((SubLink *) node)->subLinkType != EXPR_SUBLINK)
		return NULL;
	query = castNode(Query, ((SubLink *) node)->subselect);
	if (query->rtable != NIL || query->cteList != NIL || query->jointree->quals != NULL ||
		query->hasAggs || query->limitCount != NULL || !is_plain(query) ||
		list_length(query->targetList) != 1)
		return NULL;
	value = copyObject(first_target(query));
	IncrementVarSublevelsUp(value, -1, 1);
	return value;
}

static Node *
make_sublink(SubLinkType type, Node *test, Query *query)
{
	SubLink *link = makeNode(SubLink);

	link->subLinkType = type;
	link->testexpr = test;
	link->subselect = (Node *) query;
	return (Node *) link;
}

/* Does the comparison ask whether a bigint is above zero?  *negated is set if it asks if not. */
static bool
compares_with_zero(const OpExpr *test, bool *negated)
{
	const Const *bound = list_length(test->args) == 2 ? lsecond(test->args) : NULL;
	Oid function = get_opcode(test->opno);

	if (bound == NULL || !IsA(bound, Const) || bound->consttype != INT4OID || bound->constisnull)
		return false;
	*negated = function == F_INT84EQ;
	if (function == F_INT84GE)
		return DatumGetInt32(bound->constvalue) == 1;
	return (function == F_INT84GT || function == F_INT84NE || function == F_INT84EQ) &&
		   DatumGetInt32(bound->constvalue) == 0;
}

/* Restate a comparison of the query's aggregate "value", if that is a count, or return NULL. */
static Node *
restate_count(Node *comparison, Node *value, const Query *original)
{
	const Aggref *count = (const Aggref *) value;
	bool negated;
	Query *query;
	Node *exists;

	if (!IsA(value, Aggref) || (count->aggfnoid != F_COUNT_ && count->aggfnoid != F_COUNT_ANY) ||
		count->agglevelsup != 0 || count->aggfilter != NULL || count->aggorder != NIL ||
		!is_plain(original) || list_length(original->targetList) != 1 ||
		!compares_with_zero(castNode(OpExpr, comparison), &negated))
		return NULL;

	query = copyObjectImpl(original);
	query->hasAggs = query->hasDistinctOn = false;
	query->targetList = query->sortClause = query->distinctClause = NIL;
	if (count->args != NIL)
	{
		Expr *counted = copyObject(linitial_node(TargetEntry, count->args)->expr);

		query->jointree->quals =
			make_and_qual(query->jointree->quals, (Node *) expr_null_test(counted, IS_NOT_NULL));
	}
	exists = make_sublink(EXISTS_SUBLINK, NULL, query);
	return negated ? (Node *) make_notclause((Expr *) exists) : exists;
}

/* Does the clause fix a column of a unique index to one value, in the index's own sense? */
static bool
fixes_column(Node *clause, Relation index, int column)
{
	const OpExpr *op = (const OpExpr *) clause;
	Oid collation = index->rd_indcollation[column];

	if (is_andclause(clause))
	{
		foreach_ptr(Node, arg, ((BoolExpr *) clause)->args)
			if (fixes_column(arg, index, column))
				return true;
		return false;
	}
	if (clause == NULL || !IsA(clause, OpExpr) ||
		get_op_opfamily_strategy(op->opno, index->rd_opfamily[column]) != BTEqualStrategyNumber ||
		(OidIsValid(collation) && collation != op->inputcollid))
		return false;
	for (int side = 0; side < 2; side++)
	{
		const Var *var = list_nth(op->args, side);
		Node *other = list_nth(op->args, 1 - side);

		if (IsA(var, RelabelType))
			var = (const Var *) ((const RelabelType *) var)->arg;
		if (IsA(var, Var) && var->varlevelsup == 0 && var->varattno > 0 &&
			var->varattno == index->rd_index->indkey.values[column] &&
			!contain_vars_of_level(other, 0))
			return true;
	}
	return false;
}

/* Does the query read one table, and fix all the columns of one of its unique indexes? */
static bool
returns_one_row(const Query *query)
{
	const RangeTblEntry *entry = list_length(query->rtable) == 1 ? linitial(query->rtable) : NULL;
	bool found = false;
	Relation rel;

	if (entry == NULL || entry->rtekind != RTE_RELATION)
		return false;
	rel = table_open(entry->relid, AccessShareLock);
	foreach_oid(indexid, RelationGetIndexList(rel))
	{
		Relation index = index_open(indexid, AccessShareLock);
		bool fixed = index->rd_index->indisunique && index->rd_index->indimmediate &&
					 index->rd_index->indisvalid && index->rd_rel->relam == BTREE_AM_OID &&
					 RelationGetIndexPredicate(index) == NIL;

		for (int i = 0; fixed && i < index->rd_index->indnkeyatts; i++)
			fixed = fixes_column(query->jointree->quals, index, i);
		index_close(index, NoLock);
		found |= fixed;
	}
	table_close(rel, NoLock);
	return found;
}

/*
 * Restate a strict test of a subquery's value as an ANY, or return NULL.  "position" says which of
 * the operator's arguments the subquery is, and is -1 if the subquery is the whole test.
 */
static Node *
restate_lookup(Node *test, int position, const SubLink *link)
{
	Query *query = copyObject(castNode(Query, link->subselect));
	Param *param;
	List *args;

	if (query->hasAggs || !is_plain(query) || !returns_one_row(query))
		return NULL;
	query->limitCount = NULL;
	param = expr_param(PARAM_SUBLINK, 1, first_target(query));
	if (position < 0)
		return make_sublink(ANY_SUBLINK, (Node *) param, query);

	test = copyObject(test);
	args = IsA(test, OpExpr) ? ((OpExpr *) test)->args : castNode(ScalarArrayOpExpr, test)->args;
	lfirst(list_nth_cell(args, position)) = param;
	return make_sublink(ANY_SUBLINK, test, query);
}

/*
 * If the test is a correlated scalar subquery, or an operator or IN list that is applied to one,
 * try to return the same condition without such a subquery.  Otherwise return NULL.  With
 * "is_qual", the result may be false where the test is NULL.
 */
Node *
scalar_restate(Node *test, bool is_qual)
{
	const OpExpr *op = (const OpExpr *) test;
	const ScalarArrayOpExpr *in = (const ScalarArrayOpExpr *) test;

	if (is_qual && IsA(test, ScalarArrayOpExpr) && in->useOr && op_strict(in->opno) &&
		scalar_is_correlated(linitial(in->args)) && !checkExprHasSubLink(lsecond(in->args)))
		return restate_lookup(test, 0, linitial(in->args));
	if (scalar_is_correlated(test))
	{
		const Query *query = castNode(Query, ((SubLink *) test)->subselect);
		Node *value = first_target(query);

		if (query->hasAggs)
			return IsA(value, OpExpr)
					   ? restate_count(value, linitial(((OpExpr *) value)->args), query)
					   : NULL;
		return is_qual ? restate_lookup(test, -1, (SubLink *) test) : NULL;
	}
	for (int side = 0; IsA(test, OpExpr) && list_length(op->args) == 2 && side < 2; side++)
	{
		const SubLink *link = list_nth(op->args, side);
		Node *other = list_nth(op->args, 1 - side);
		const Query *query;

		if (!scalar_is_correlated((Node *) link) ||
			(checkExprHasSubLink(other) && contain_vars_of_level(other, 0)))
			continue;
		query = castNode(Query, link->subselect);
		if (query->hasAggs)
			return side == 0 ? restate_count(test, first_target(query), query) : NULL;
		return is_qual && op_strict(op->opno) ? restate_lookup(test, side, link) : NULL;
	}
	return NULL;
}
