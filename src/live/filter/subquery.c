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
#include "rewrite/rewriteHandler.h"
#include "rewrite/rewriteManip.h"
#include "tcop/tcopprot.h"
#include "utils/array.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"

#include "base/compat.h"
#include "live/filter/reads.h"
#include "live/filter/subquery.h"
#include "live/filter/tree.h"

/* The most rows that a subquery may return. */
#define MAX_ROWS 100000

/* The most terms that may be left outside an array, since each such term lengthens the filter. */
#define MAX_TERMS 1000

/* A DestReceiver that keeps the rows in memory. */
typedef struct Collector
{
	DestReceiver receiver; /* must come first */
	MemoryContext context;
	List *rows; /* each is a List of Consts */
} Collector;

/* What ties a subquery to the row.  Columns of the subquery appear as PARAM_SUBLINK. */
typedef struct Correlation
{
	Query *query;
	int first_key;	  /* the index of the first column that was added for an equality */
	List *equalities; /* each has the outer side on its left */
	List *conditions; /* on the row alone; none is ever NULL */
} Correlation;

static void
report_too_many(int limit)
{
	ereport(ERROR, (errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
					errmsg("a subquery returns more than %d rows", limit),
					errhint("Narrow it, or compare a single column.")));
}

/* The Collector's receiveSlot callback. */
static bool
collect_row(TupleTableSlot *slot, DestReceiver *receiver)
{
	Collector *collector = (Collector *) receiver;
	MemoryContext caller = MemoryContextSwitchTo(collector->context);
	List *row = NIL;

	if (list_length(collector->rows) == MAX_ROWS)
		report_too_many(MAX_ROWS);
	slot_getallattrs(slot);
	for (int i = 0; i < slot->tts_tupleDescriptor->natts; i++)
	{
		Form_pg_attribute column = TupleDescAttr(slot->tts_tupleDescriptor, i);
		Datum value = slot->tts_values[i];

		if (slot->tts_isnull[i])
			value = 0;
		else if (column->attlen == -1)
			value = PointerGetDatum(PG_DETOAST_DATUM_COPY(value));
		else
			value = datumCopy(value, column->attbyval, column->attlen);
		row = lappend(row, makeConst(column->atttypid, column->atttypmod, column->attcollation,
									 column->attlen, value, slot->tts_isnull[i], column->attbyval));
	}
	collector->rows = lappend(collector->rows, row);
	MemoryContextSwitchTo(caller);
	return true;
}

/* Run a copy of the query, with views expanded and policies applied, and return its rows. */
static List *
run_select(Query *query)
{
	Collector collector = {*None_Receiver, CurrentMemoryContext};
	QueryDesc *running;

	query = copyObject(query);
	query->querySource = QSRC_ORIGINAL;
	query->canSetTag = true;
	AcquireRewriteLocks(query, true, false);
	query = linitial_node(Query, QueryRewrite(query));

	collector.receiver.receiveSlot = collect_row;
	running =
		CreateQueryDesc(pg_plan_query(query, SUBQUERY_TEXT, 0, NULL), SUBQUERY_TEXT,
						GetActiveSnapshot(), InvalidSnapshot, &collector.receiver, NULL, NULL, 0);
	ExecutorStart(running, 0);
	compat_executor_run(running);
	ExecutorFinish(running);
	ExecutorEnd(running);
	FreeQueryDesc(running);
	return collector.rows;
}

/*
 * Return as a Const the value of an expression that has subqueries and does not refer to the row.
 */
Node *
subquery_evaluate(Node *expr)
{
	Query *query = makeNode(Query);

	query->commandType = CMD_SELECT;
	query->hasSubLinks = true;
	query->jointree = makeFromExpr(NIL, NULL);
	query->targetList = list_make1(makeTargetEntry((Expr *) expr, 1, NULL, false));
	return linitial((List *) linitial(run_select(query)));
}

/* Raise the error for a subquery that cannot be separated from the row. */
static void
refuse_correlation(void)
{
	ereport(ERROR,
			(errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			 errmsg("a subquery depends on the row in a way that cannot be kept true"),
			 errdetail("Only EXISTS and IN may refer to the row, by equalities in a plain WHERE."),
			 errhint("Write it as column IN (SELECT ...).")));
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
	Param *param = makeNode(Param);
	NullTest *present = makeNode(NullTest);

	if (!is_outer(outer) || !OidIsValid(operator) || !op_strict(operator) ||
		!(op_mergejoinable(operator, exprType(outer)) ||
		  op_hashjoinable(operator, exprType(outer))))
		refuse_correlation();

	*param = (Param){.xpr = param->xpr,
					 .paramkind = PARAM_SUBLINK,
					 .paramid = list_length(query->targetList) + 1,
					 .paramtype = exprType(inner),
					 .paramtypmod = exprTypmod(inner),
					 .paramcollid = exprCollation(inner)};
	query->targetList =
		lappend(query->targetList, makeTargetEntry((Expr *) inner, param->paramid, NULL, false));

	present->arg = (Expr *) move_outward(outer);
	present->nulltesttype = IS_NOT_NULL;
	correlation->conditions = lappend(correlation->conditions, present);
	correlation->equalities = lappend(
		correlation->equalities, make_opclause(operator, BOOLOID, false, present->arg,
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
		refuse_correlation();
	if (is_outer(clause))
	{
		BooleanTest *test = makeNode(BooleanTest);

		test->arg = (Expr *) move_outward(clause);
		test->booltesttype = IS_TRUE;
		correlation->conditions = lappend(correlation->conditions, test);
	}
	else if (IsA(clause, OpExpr) && list_length(((OpExpr *) clause)->args) == 2)
		add_equality(correlation, (OpExpr *) clause);
	else
		refuse_correlation();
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

/* Is the query's LIMIT a constant that lets at least one row through? */
static bool
limit_allows_one(const Query *query)
{
	Const *limit = (Const *) eval_const_expressions(NULL, query->limitCount);

	return IsA(limit, Const) && (limit->constisnull || DatumGetInt64(limit->constvalue) > 0);
}

/*
 * Make a copy of the subquery that does not refer to the row, or raise an error.  Grouping, limits
 * and the like are refused, since they would apply to the matches of all rows together.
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
		(query->limitCount != NULL && !(exists && limit_allows_one(query))))
		refuse_correlation();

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
	if (contain_vars_of_level((Node *) query, 1))
		refuse_correlation();
	return correlation;
}

/* Compare two Consts of one type by their binary images, with NULLs last. */
static int
compare_values(const Const *a, const Const *b)
{
	Size a_size;
	Size b_size;

	if (a->constisnull || b->constisnull)
		return a->constisnull - b->constisnull;
	if (a->constbyval)
		return (a->constvalue > b->constvalue) - (a->constvalue < b->constvalue);
	a_size = datumGetSize(a->constvalue, false, a->constlen);
	b_size = datumGetSize(b->constvalue, false, b->constlen);
	if (a_size != b_size)
		return a_size < b_size ? -1 : 1;
	return memcmp(DatumGetPointer(a->constvalue), DatumGetPointer(b->constvalue), a_size);
}

/*
 * list_sort() comparator for rows.  Any order will do, so long as equal results give equal trees,
 * and therefore equal digests.
 */
static int
compare_rows(const ListCell *x, const ListCell *y)
{
	ListCell *a;
	ListCell *b;

	forboth(a, (List *) lfirst(x), b, (List *) lfirst(y))
	{
		int result = compare_values(lfirst(a), lfirst(b));

		if (result != 0)
			return result;
	}
	return 0;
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

/* Does a result row have a NULL in a column added for an equality?  Then it matches nothing. */
static bool
has_null_key(List *row, int first_key)
{
	for (int i = first_key; i < list_length(row); i++)
		if (list_nth_node(Const, row, i)->constisnull)
			return true;
	return false;
}

/* Run the subquery, and return the pattern filled in with each distinct row that can match. */
static List *
make_terms(Node *pattern, const Correlation *correlation)
{
	List *rows = run_select(correlation->query);
	List *terms = NIL;
	ListCell *cell;

	list_sort(rows, compare_rows);
	foreach(cell, rows)
	{
		CHECK_FOR_INTERRUPTS();
		if (!has_null_key(lfirst(cell), correlation->first_key) &&
			(cell == list_head(rows) || compare_rows(cell - 1, cell) != 0))
			terms = lappend(terms, supply_row(pattern, lfirst(cell)));
	}
	return (List *) tree_simplify((Node *) terms, false);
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

/* Replace the terms that differ only in a constant with one comparison against an array. */
static List *
gather_terms(List *terms, bool any)
{
	ScalarArrayOpExpr *gathered = makeNode(ScalarArrayOpExpr);
	ArrayBuildState *values = NULL;
	OpExpr *model = NULL;
	List *others = NIL;
	Const *value;

	foreach_ptr(Node, term, terms)
	{
		if ((value = term_value(term, model)) == NULL)
		{
			others = lappend(others, term);
			continue;
		}
		model = (OpExpr *) term;
		values = accumArrayResult(values, value->constvalue, value->constisnull, value->consttype,
								  CurrentMemoryContext);
	}
	if (list_length(others) > MAX_TERMS)
		report_too_many(MAX_TERMS);
	if (model == NULL)
		return others;

	value = lsecond(model->args);
	gathered->opno = model->opno;
	gathered->opfuncid = get_opcode(model->opno);
	gathered->useOr = any;
	gathered->inputcollid = model->inputcollid;
	gathered->args =
		list_make2(linitial(model->args),
				   makeConst(get_array_type(value->consttype), -1, value->constcollid, -1,
							 makeArrayResult(values, CurrentMemoryContext), false, false));
	return lcons(gathered, others);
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
 */
Node *
subquery_expand(SubLink *link)
{
	bool any = link->subLinkType != ALL_SUBLINK;
	Correlation correlation;
	Node *pattern;

	if (any && link->subLinkType != ANY_SUBLINK && link->subLinkType != EXISTS_SUBLINK)
		refuse_correlation();
	correlation = decorrelate(link);
	pattern = restrict_to(link->testexpr, correlation.equalities, any);
	if (pattern == NULL)
		pattern = makeBoolConst(true, false);
	return restrict_to(join_terms(gather_terms(make_terms(pattern, &correlation), any), any),
					   correlation.conditions, any);
}
