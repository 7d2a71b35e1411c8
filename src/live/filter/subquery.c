/*
 * subquery.c
 *	  Replacing a subquery with its result.
 *
 * A subquery that refers to the row is run only once.  The equalities that tie it to the row are
 * removed, and their inner sides are selected as further columns.  Each row of the result then
 * gives a condition, or "term", and the terms are ORed (ANDed for ALL).  For example, EXISTS
 * (SELECT FROM m WHERE m.room = t.room) becomes t.room = ANY ('{7,9}').
 */
#include "postgres.h"

#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "rewrite/rewriteManip.h"
#include "utils/array.h"
#include "utils/lsyscache.h"

#include "base/compat.h"
#include "base/expr.h"
#include "base/local.h"
#include "live/filter/subquery.h"
#include "live/filter/tree.h"
#include "live/lookup/rows.h"
#include "live/lookup/scalar.h"

/* The most terms that may be left outside an array, since each such term lengthens the filter. */
#define MAX_TERMS 1000

/* What ties a subquery to the row.  Columns of the subquery appear as PARAM_SUBLINK. */
typedef struct Correlation
{
	Query *query;
	int first_key;	  /* the index of the first column that was added for an equality */
	List *equalities; /* each has the outer side on its left */
	List *conditions; /* on the row alone; none is ever NULL */
	bool failed;	  /* does it refer to the row in a way that cannot be moved here? */
} Correlation;

/* The terms of a subquery's rows so far. */
typedef struct Terms
{
	OpExpr *model;			 /* the first term of the form "expression operator constant" */
	ArrayBuildState *values; /* the constants of the terms that are like the model */
	List *others;
} Terms;

/* Make the query "SELECT expr". */
static Query *
select_expression(Node *expr)
{
	Query *query = makeNode(Query);

	query->commandType = CMD_SELECT;
	query->hasSubLinks = checkExprHasSubLink(expr);
	query->jointree = makeFromExpr(NIL, NULL);
	query->targetList = list_make1(makeTargetEntry((Expr *) expr, 1, NULL, false));
	return query;
}

/* Return "(SELECT expr)", for an expression that does not refer to the row. */
Node *
subquery_wrap(Node *expr)
{
	SubLink *link = makeNode(SubLink);

	link->subLinkType = EXPR_SUBLINK;
	link->subselect = (Node *) select_expression(expr);
	return (Node *) link;
}

/*
 * Return as a Const the value of an expression that has subqueries and does not refer to the row.
 */
Node *
subquery_evaluate(Node *expr, PlanTerms plan_terms)
{
	return linitial(rows_constants(rows_select(select_expression(expr), plan_terms), 0));
}

/* Return a copy of an expression of the subquery, adjusted for use one level further out. */
static Node *
move_outward(Node *expr)
{
	expr = copyObject(expr);
	IncrementVarSublevelsUp(expr, -1, 1);
	return expr;
}

/* Does an expression of the subquery refer to the row, and not to the subquery's own tables? */
static bool
is_outer(Node *expr)
{
	return contain_vars_of_level(expr, 1) && !contain_vars_of_level(expr, 0);
}

/*
 * Move a comparison between the row and the subquery into the Correlation: add its inner side to
 * the subquery's target list, and keep the comparison for the terms.  The comparison must be a
 * strict equality.  A NULL on the row's side then matches nothing, which an IS NOT NULL among the
 * conditions preserves.
 */
static void
add_equality(Correlation *correlation, OpExpr *clause)
{
	Query *query = correlation->query;
	bool commute = is_outer(lsecond(clause->args));
	Node *outer = list_nth(clause->args, commute);
	Node *inner = list_nth(clause->args, !commute);
	Oid operator= commute ? get_commutator(clause->opno) : clause->opno;
	Param *param;

	if (!is_outer(outer) || !OidIsValid(operator) || !op_strict(operator) ||
		!(op_mergejoinable(operator, exprType(outer)) ||
		  op_hashjoinable(operator, exprType(outer))))
	{
		correlation->failed = true;
		return;
	}

	param = expr_param(PARAM_SUBLINK, list_length(query->targetList) + 1, inner);
	query->targetList =
		lappend(query->targetList, makeTargetEntry((Expr *) inner, param->paramid, NULL, false));

	outer = move_outward(outer);
	correlation->conditions =
		lappend(correlation->conditions, expr_null_test((Expr *) outer, IS_NOT_NULL));
	correlation->equalities = lappend(
		correlation->equalities, make_opclause(operator, BOOLOID, false, (Expr *) outer,
											   (Expr *) param, InvalidOid, clause->inputcollid));
}

/*
 * Move the parts of a clause that refer to the row into the Correlation, and return what is left.
 */
static Node *
decorrelate_clause(Correlation *correlation, Node *clause)
{
	ListCell *cell;

	check_stack_depth();
	if (!contain_vars_of_level(clause, 1))
		return clause;
	if (is_andclause(clause))
	{
		foreach(cell, ((BoolExpr *) clause)->args)
			lfirst(cell) = decorrelate_clause(correlation, lfirst(cell));
		return clause;
	}

	/* The clause is about to be moved away from a WITH that its subqueries may refer to. */
	if (correlation->query->cteList != NIL && checkExprHasSubLink(clause))
	{
		correlation->failed = true;
		return makeBoolConst(true, false);
	}
	if (is_outer(clause))
		correlation->conditions = lappend(
			correlation->conditions, expr_boolean_test((Expr *) move_outward(clause), IS_TRUE));
	else if (IsA(clause, OpExpr) && list_length(((OpExpr *) clause)->args) == 2)
		add_equality(correlation, (OpExpr *) clause);
	else
		correlation->failed = true;
	return makeBoolConst(true, false);
}

/*
 * Apply decorrelate_clause() to the ON clauses of inner joins.  An outer join's clauses cannot be
 * moved.
 */
static void
decorrelate_joins(Correlation *correlation, Node *node)
{
	JoinExpr *join = (JoinExpr *) node;

	check_stack_depth();
	if (!IsA(node, JoinExpr) || join->jointype != JOIN_INNER)
		return;
	join->quals = decorrelate_clause(correlation, join->quals);
	decorrelate_joins(correlation, join->larg);
	decorrelate_joins(correlation, join->rarg);
}

/*
 * Make a copy of the subquery that does not refer to the row.  That fails for grouping, limits and
 * the like, since they would apply to the matches of all rows together.
 */
static Correlation
decorrelate(SubLink *link)
{
	Query *query = copyObject(castNode(Query, link->subselect));
	Correlation correlation = {query, list_length(query->targetList)};
	bool exists = link->subLinkType == EXISTS_SUBLINK;
	List *selected = NIL;

	if (!contain_vars_of_level((Node *) query, 1))
		return correlation;
	if (query->hasAggs || query->hasWindowFuncs || query->hasTargetSRFs || query->hasDistinctOn ||
		query->groupClause != NIL || query->groupingSets != NIL || query->havingQual != NULL ||
		query->setOperations != NULL || query->limitOffset != NULL ||
		(query->limitCount != NULL && !(exists && scalar_limit_allows_one(query))))
		return (Correlation){.failed = true};

	query->limitCount = NULL;
	query->sortClause = query->distinctClause = NIL;
	foreach_node(TargetEntry, target, exists ? NIL : query->targetList)
		if (!target->resjunk)
			selected = lappend(selected, target);
	query->targetList = selected;
	correlation.first_key = list_length(selected);

	query->jointree->quals = decorrelate_clause(&correlation, query->jointree->quals);
	foreach_ptr(Node, item, query->jointree->fromlist)
		decorrelate_joins(&correlation, item);
	correlation.failed |= contain_vars_of_level((Node *) query, 1);
	return correlation;
}

/* Mutator that replaces each PARAM_SUBLINK with that column of a result row. */
static Node *
supply_row(Node *node, void *row)
{
	if (node == NULL)
		return NULL;
	if (IsA(node, Param) && ((Param *) node)->paramkind == PARAM_SUBLINK)
		return list_nth(row, ((Param *) node)->paramid - 1);

	/* The Params within another SubLink belong to that SubLink. */
	if (IsA(node, SubLink))
		return node;
	return expression_tree_mutator(node, supply_row, row);
}

/*
 * Restate a correlated ANY whose test does not need the row, such as "uid() IN (SELECT who ...)",
 * as an EXISTS with the test in its WHERE.  That reads only the rows that pass the test.  The
 * result is false where the ANY is NULL.  Any other SubLink is returned as it is.
 */
SubLink *
subquery_absorb_test(SubLink *link)
{
	Query *query = castNode(Query, link->subselect);
	List *columns = NIL;
	Node *test;

	if (link->subLinkType != ANY_SUBLINK || contain_vars_of_level(link->testexpr, 0) ||
		!contain_vars_of_level((Node *) query, 1) || query->limitCount != NULL)
		return link;
	link = copyObject(link);
	query = castNode(Query, link->subselect);
	foreach_node(TargetEntry, target, query->targetList)
		columns = lappend(columns, target->expr);
	test = supply_row(link->testexpr, columns);

	/* A query for which this is not valid, such as one with aggregates, fails in decorrelate(). */
	query->jointree->quals = make_and_qual(query->jointree->quals, test);
	query->hasSubLinks |= checkExprHasSubLink(test);
	link->subLinkType = EXISTS_SUBLINK;
	link->testexpr = NULL;
	link->operName = NIL;
	return link;
}

/* Does a result row have a NULL in a column added for an equality?  Then it matches nothing. */
static bool
has_null_key(const Rows *rows, int row, int first_key)
{
	for (int i = first_key; i < rows->desc->natts; i++)
		if (rows_is_null(rows, row, i))
			return true;
	return false;
}

/*
 * If the term is "expression operator constant", and differs from the model only in its constant,
 * return the constant.  Otherwise return NULL.  With no model, any term of that form will do.
 */
static Const *
term_value(Node *term, const OpExpr *model)
{
	OpExpr *clause = (OpExpr *) term;
	Const *value;

	if (!IsA(term, OpExpr) || list_length(clause->args) != 2)
		return NULL;
	value = lsecond(clause->args);
	if (!IsA(value, Const) || !OidIsValid(get_array_type(value->consttype)))
		return NULL;
	if (model != NULL &&
		(clause->opno != model->opno || !equal(linitial(clause->args), linitial(model->args))))
		return NULL;
	return value;
}

/* Add the term for one row of the result.  The work is done in "scratch", which is then reset. */
static void
add_term(Terms *terms, Node *pattern, const Rows *rows, int row, MemoryContext scratch)
{
	MemoryContext caller = MemoryContextSwitchTo(scratch);
	Node *term = tree_simplify(supply_row(pattern, rows_constants(rows, row)), false);
	const Const *value = term_value(term, terms->model);

	MemoryContextSwitchTo(caller);
	if (value == NULL)
		terms->others = lappend(terms->others, copyObject(term));
	else
		terms->values = accumArrayResult(terms->values, value->constvalue, value->constisnull,
										 value->consttype, CurrentMemoryContext);
	if (value != NULL && terms->model == NULL)
		terms->model = (OpExpr *) copyObject(term);
	MemoryContextReset(scratch);
}

/*
 * Is each further term just the model with the row's value as its constant?  That is so if the
 * pattern compares the row with the subquery's only column, and simplifying has left it alone.
 */
static bool
follows_model(Node *pattern, const Rows *rows, const OpExpr *model)
{
	const OpExpr *clause = (const OpExpr *) pattern;

	return model != NULL && rows->desc->natts == 1 && IsA(pattern, OpExpr) &&
		   clause->opno == model->opno && IsA(lsecond(clause->args), Param) &&
		   exprType(lsecond(clause->args)) == exprType(lsecond(model->args)) &&
		   equal(linitial(clause->args), linitial(model->args));
}

/*
 * Fill in the pattern with each of the subquery's rows that can match.  This stops once
 * there are more than MAX_TERMS terms that are not like the model.
 */
static Terms
make_terms(Node *pattern, const Rows *rows, int first_key)
{
	MemoryContext scratch = CHILD_CONTEXT("pushidx term");
	Terms terms = {0};
	bool is_regular = false;

	for (int row = 0; row < rows->count && list_length(terms.others) <= MAX_TERMS; row++)
	{
		CHECK_FOR_INTERRUPTS();
		if (has_null_key(rows, row, first_key))
			continue;
		if (is_regular && !rows_is_null(rows, row, 0))
			(void) accumArrayResult(terms.values, rows_value(rows, row, 0), false,
									terms.values->element_type, CurrentMemoryContext);
		else
		{
			add_term(&terms, pattern, rows, row, scratch);
			is_regular = follows_model(pattern, rows, terms.model);
		}
	}
	MemoryContextDelete(scratch);
	return terms;
}

/* List the terms, with one comparison against an array for all that are like the model. */
static List *
gather_terms(const Terms *terms, bool any)
{
	ScalarArrayOpExpr *gathered;
	const OpExpr *model = terms->model;
	const Const *value;

	if (model == NULL)
		return terms->others;
	value = lsecond(model->args);
	gathered =
		expr_any(model->opno, model->inputcollid, linitial(model->args),
				 makeConst(get_array_type(value->consttype), -1, value->constcollid, -1,
						   makeArrayResult(terms->values, CurrentMemoryContext), false, false));
	gathered->useOr = any;
	return lcons(gathered, terms->others);
}

/*
 * Return the OR of the terms, or for ALL their AND.  With no terms, ANY is false and ALL is true.
 */
static Node *
join_terms(List *terms, bool any)
{
	if (list_length(terms) <= 1)
		return terms != NIL ? linitial(terms) : makeBoolConst(!any, false);
	return (Node *) makeBoolExpr(any ? OR_EXPR : AND_EXPR, terms, -1);
}

/*
 * Return a condition that applies "test" only to the rows that meet all the conditions in "ties".
 * For other rows the result is false under ANY and true under ALL, and so decides nothing.  For
 * EXISTS, the test may be NULL.
 */
static Node *
restrict_to(Node *test, List *ties, bool any)
{
	if (ties == NIL)
		return test;
	if (any)
		return (Node *) make_ands_explicit(test != NULL ? lcons(test, list_copy(ties)) : ties);
	return (Node *) make_orclause(list_make2(test, make_notclause(make_ands_explicit(ties))));
}

/*
 * Return a condition on the row, without the subquery, that is equivalent to an EXISTS, ANY or ALL.
 * Returns NULL if the subquery cannot be separated from the row, or gives too many terms.
 */
Node *
subquery_expand(SubLink *link, PlanTerms plan_terms)
{
	bool any = link->subLinkType != ALL_SUBLINK;
	Correlation correlation;
	Node *pattern;
	Terms terms;

	if (any && link->subLinkType != ANY_SUBLINK && link->subLinkType != EXISTS_SUBLINK)
		return NULL;
	if ((correlation = decorrelate(link)).failed)
		return NULL;
	pattern = restrict_to(link->testexpr, correlation.equalities, any);
	terms = make_terms(pattern != NULL ? pattern : makeBoolConst(true, false),
					   rows_select(correlation.query, plan_terms), correlation.first_key);
	if (list_length(terms.others) > MAX_TERMS)
		return NULL;
	return restrict_to(join_terms(gather_terms(&terms, any), any), correlation.conditions, any);
}
