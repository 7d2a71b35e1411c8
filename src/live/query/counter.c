/*
 * counter.c
 *	  Recognizing a query that can follow from row changes, and splitting it in two.
 *
 * Both halves are Query trees that the server plans and runs.  So the policies, the views and all
 * expressions mean what they do in the whole query, and are evaluated in as safe an order.
 */
#include "postgres.h"

#include "access/nbtree.h"
#include "access/table.h"
#include "catalog/pg_aggregate.h"
#include "catalog/pg_operator.h"
#include "catalog/pg_proc.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parse_relation.h"
#include "parser/parsetree.h"
#include "tcop/tcopprot.h"
#include "utils/fmgroids.h"
#include "utils/fmgrprotos.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"
#include "utils/typcache.h"

#include "base/compat.h"
#include "base/expr.h"
#include "base/local.h"
#include "live/catalog/catalog.h"
#include "live/query/counter.h"

/* The name of the tuplestore that a half reads. */
#define ROWS_NAME "pushidx rows"

/* Floats are absent, since their sums depend on the order of the rows. */
static const SumRule sum_rules[] = {
	{F_SUM_INT2, F_AVG_INT2, INT8OID, int8pl, int8mi},
	{F_SUM_INT4, F_AVG_INT4, INT8OID, int8pl, int8mi},
	{F_SUM_INT8, F_AVG_INT8, NUMERICOID, numeric_add, numeric_sub},
	{F_SUM_NUMERIC, F_AVG_NUMERIC, NUMERICOID, numeric_add, numeric_sub},
	{F_SUM_INTERVAL, F_AVG_INTERVAL, INTERVALOID, interval_pl, interval_mi},
	{F_SUM_MONEY, InvalidOid, MONEYOID, cash_pl, cash_mi},
};

/* The state of split(). */
typedef struct Splitting
{
	const Statement *statement;
	Counter *counter;
	int ntables;  /* that the query names, at any depth */
	bool refused; /* has something been found that a counter cannot have? */
} Splitting;

/* Return an environment in which a half finds these rows.  They may be NULL while it is planned. */
QueryEnvironment *
counter_environment(TupleDesc desc, Tuplestorestate *rows)
{
	QueryEnvironment *environment = create_queryEnv();
	EphemeralNamedRelation relation = palloc(sizeof(EphemeralNamedRelationData));

	*relation = (EphemeralNamedRelationData){
		{.name = ROWS_NAME, .tupdesc = desc, .enrtype = ENR_NAMED_TUPLESTORE, .enrtuples = 10},
		rows};
	register_ENR(environment, relation);
	return environment;
}

/* Make the range table entry for the tuplestore of counter_environment(). */
static RangeTblEntry *
make_rows_entry(TupleDesc desc)
{
	ParseState *pstate = make_parsestate(NULL);

	pstate->p_queryEnv = counter_environment(desc, NULL);
	return addRangeTableEntryForENR(pstate, makeRangeVar(NULL, ROWS_NAME, -1), true)->p_rte;
}

/*
 * If a query's rows come from one table, through subqueries that only filter and compute, return
 * the query whose FROM names that table, and set *index to its place in the range table.
 */
static Query *
find_table(Query *query, int *index)
{
	List *from = query->jointree->fromlist;
	RangeTblEntry *entry;
	Query *below;

	if (query->cteList != NIL || query->groupingSets != NIL || query->hasTargetSRFs ||
		list_length(from) != 1 || !IsA(linitial(from), RangeTblRef))
		return NULL;
	*index = linitial_node(RangeTblRef, from)->rtindex;
	entry = rt_fetch(*index, query->rtable);
	if (entry->rtekind == RTE_RELATION)
		return entry->relkind == RELKIND_RELATION || entry->inh ? query : NULL;
	if (entry->rtekind != RTE_SUBQUERY)
		return NULL;
	below = entry->subquery;
	if (below->hasAggs || below->groupClause != NIL || below->havingQual != NULL ||
		below->hasWindowFuncs || below->distinctClause != NIL || below->limitCount != NULL ||
		below->limitOffset != NULL)
		return NULL;
	return find_table(below, index);
}

/* Might a function read something for one row that it has not been seen to read for others? */
static bool
is_opaque(Oid function, void *context)
{
	if (catalog_is_builtin(function))
		return func_volatile(function) == PROVOLATILE_VOLATILE;
	return catalog_function_is_user_defined(function) ||
		   get_func_prokind(function) != PROKIND_FUNCTION ||
		   func_volatile(function) != PROVOLATILE_IMMUTABLE;
}

/* Walker that counts tables, and finds whole rows, system columns and opaque functions. */
static bool
is_unsuitable(Node *node, void *context)
{
	Splitting *splitting = context;

	if (node == NULL)
		return false;
	if (IsA(node, Query))
		return query_tree_walker((Query *) node, is_unsuitable, context, QTW_EXAMINE_RTES_BEFORE);
	if (IsA(node, RangeTblEntry))
		return ((RangeTblEntry *) node)->rtekind == RTE_RELATION &&
			   ((RangeTblEntry *) node)->relkind != RELKIND_VIEW && ++splitting->ntables > 1;

	/* A function that the planner can inline is judged by its body. */
	if (IsA(node, FuncExpr) && is_opaque(((FuncExpr *) node)->funcid, NULL))
		node = eval_const_expressions(NULL, node);
	return (IsA(node, Var) && ((Var *) node)->varattno <= 0) ||
		   check_functions_in_node(node, is_opaque, NULL) ||
		   expression_tree_walker(node, is_unsuitable, context);
}

/* Add a column to the partials unless they have it, and return its index. */
static int
add_partial(Counter *counter, Partial partial)
{
	foreach_ptr(const Partial, known, counter->partials)
		if (partial.kind != PARTIAL_KEY && known->kind == partial.kind &&
			equal(known->expr, partial.expr))
			return foreach_current_index(known);
	counter->partials =
		lappend(counter->partials, memcpy(palloc(sizeof(Partial)), &partial, sizeof(Partial)));
	return list_length(counter->partials) - 1;
}

/* Return the Var by which the upper half reads a column of the partials. */
static Expr *
partial_var(const Counter *counter, int index)
{
	Node *expr = (Node *) ((Partial *) list_nth(counter->partials, index))->expr;

	return (Expr *) makeVar(1, index + 1, exprType(expr), exprTypmod(expr), exprCollation(expr), 0);
}

/* Return another aggregate, of a type without collations, over the same values as this one. */
static Expr *
make_aggregate(const Aggref *like, Oid function)
{
	Aggref *aggregate = copyObjectImpl(like);

	aggregate->aggfnoid = function;
	aggregate->aggtype = get_func_rettype(function);
	aggregate->aggcollid = InvalidOid;
	return (Expr *) aggregate;
}

/*
 * Divide the groups by the scale of a numeric, in the rows that pass a filter.  A sum has the
 * largest scale of its terms, so it can shed a term exactly only if they all have the same.
 */
static void
divide_by_scale(Counter *counter, Expr *value, Expr *filter)
{
	Partial partial = {PARTIAL_SCALE, expr_call(F_SCALE, list_make1(value))};

	if (filter != NULL)
	{
		CaseExpr *choice = makeNode(CaseExpr);
		CaseWhen *when = makeNode(CaseWhen);

		when->expr = filter;
		when->result = partial.expr;
		choice->casetype = INT4OID;
		choice->args = list_make1(when);
		choice->defresult = (Expr *) makeNullConst(INT4OID, -1, InvalidOid);
		partial.expr = (Expr *) choice;
	}
	partial.order = makeNode(SortGroupClause);
	partial.order->eqop = Int4EqualOperator;
	partial.order->sortop = Int4LessOperator;
	partial.order->hashable = true;
	(void) add_partial(counter, partial);
}

/*
 * See to it that values which are equal under this operator, and fall in one row of the partials,
 * also print the same.  Otherwise the value that stands for them all could be one that has left.
 */
static void
require_one_spelling(Splitting *splitting, Expr *value, Expr *filter, Oid sortop)
{
	Oid type = getBaseType(exprType((Node *) value));
	TypeCacheEntry *entry =
		lookup_type_cache(type, TYPECACHE_BTREE_OPFAMILY | TYPECACHE_LT_OPR | TYPECACHE_GT_OPR);
	Oid proof = get_opfamily_proc(entry->btree_opf, entry->btree_opintype, entry->btree_opintype,
								  BTEQUALIMAGE_PROC);

	splitting->refused |= !OidIsValid(sortop) || !catalog_is_builtin(sortop) ||
						  (sortop != entry->lt_opr && sortop != entry->gt_opr);
	if (type == NUMERICOID)
		divide_by_scale(splitting->counter, value, filter);

	/* Some operator classes claim too much for intervals, and for blanks that are not padding. */
	else if (!OidIsValid(proof) || type == INTERVALOID ||
			 (type == BPCHAROID && exprTypmod((Node *) value) < 0) ||
			 !DatumGetBool(OidFunctionCall1Coll(proof, exprCollation((Node *) value),
												ObjectIdGetDatum(entry->btree_opintype))))
		splitting->refused = true;
}

/* Return the expression for an average.  It divides just as the aggregate's final function does. */
static Expr *
make_average(const SumRule *rule, Expr *sum, Expr *count)
{
	if (rule->type == INTERVALOID)
		return expr_call(F_INTERVAL_DIV,
						 list_make2(sum, expr_call(F_FLOAT8_INT8, list_make1(count))));
	if (rule->type == INT8OID)
		sum = expr_call(F_NUMERIC_INT8, list_make1(sum));
	return expr_call(F_NUMERIC_DIV, list_make2(sum, expr_call(F_NUMERIC_INT8, list_make1(count))));
}

/* Add the partials that an aggregate needs, and return the expression that gives its value. */
static Expr *
split_aggregate(Splitting *splitting, Aggref *aggregate)
{
	Counter *counter = splitting->counter;
	Oid function = aggregate->aggfnoid;
	Partial partial = {PARTIAL_EXTREME, (Expr *) aggregate};
	Expr *value;

	splitting->refused |= aggregate->aggdistinct != NIL || aggregate->aggorder != NIL ||
						  list_length(aggregate->args) != (function != F_COUNT_);
	if (splitting->refused || function == F_COUNT_ || function == F_COUNT_ANY)
		return partial_var(counter, add_partial(counter, (Partial){PARTIAL_COUNT, partial.expr}));

	value = linitial_node(TargetEntry, aggregate->args)->expr;
	partial.count =
		add_partial(counter, (Partial){PARTIAL_COUNT, make_aggregate(aggregate, F_COUNT_ANY)});
	for (const SumRule *rule = sum_rules; rule < sum_rules + lengthof(sum_rules); rule++)
	{
		Expr *sum;

		if (function != rule->sum && function != rule->avg)
			continue;
		if (rule->sum == F_SUM_NUMERIC)
			divide_by_scale(counter, value, aggregate->aggfilter);
		partial = (Partial){PARTIAL_SUM, make_aggregate(aggregate, rule->sum), partial.count, rule};
		sum = partial_var(counter, add_partial(counter, partial));
		return function == rule->sum ? sum
									 : make_average(rule, sum, partial_var(counter, partial.count));
	}

	/* An aggregate that has a sort operator returns the first value in that order. */
	partial.order = makeNode(SortGroupClause);
	partial.order->sortop =
		GetSysCacheOid1(AGGFNOID, Anum_pg_aggregate_aggsortop, ObjectIdGetDatum(function));
	require_one_spelling(splitting, value, aggregate->aggfilter, partial.order->sortop);
	return partial_var(counter, add_partial(counter, partial));
}

/* Mutator that restates an expression over groups as one over the partials. */
static Node *
restate(Node *node, void *context)
{
	Splitting *splitting = context;
	const Counter *counter = splitting->counter;

	/* Some nodes need a Const to stay one, even if the query groups by it. */
	if (node == NULL || IsA(node, Const))
		return node;
	for (int i = 0; i < counter->nkeys; i++)
		if (equal(node, ((Partial *) list_nth(counter->partials, i))->expr))
			return (Node *) partial_var(counter, i);
	if (IsA(node, Aggref))
		return (Node *) split_aggregate(splitting, (Aggref *) node);
	splitting->refused |= IsA(node, Var) || IsA(node, SubLink) || IsA(node, GroupingFunc);
	return splitting->refused ? node : expression_tree_mutator(node, restate, context);
}

/* Begin the partials with the query's keys and the count of rows. */
static void
add_keys(Splitting *splitting, const Query *query)
{
	Counter *counter = splitting->counter;
	Aggref *rows = makeNode(Aggref);

	foreach_node(SortGroupClause, clause, query->groupClause)
		(void) add_partial(counter,
						   (Partial){PARTIAL_KEY,
									 (Expr *) get_sortgroupclause_expr(clause, query->targetList),
									 .order = clause});
	counter->nkeys = list_length(counter->partials);

	rows->aggstar = true;
	rows->aggkind = AGGKIND_NORMAL;
	rows->aggno = rows->aggtransno = -1;
	(void) add_partial(counter, (Partial){PARTIAL_COUNT, make_aggregate(rows, F_COUNT_)});
	for (int i = 0; i < counter->nkeys; i++)
	{
		const Partial *key = list_nth(counter->partials, i);

		require_one_spelling(splitting, key->expr, NULL, key->order->sortop);
	}
}

/* Make the upper half, but for its range table, and add the partials that it needs. */
static Query *
make_upper(Splitting *splitting, const Query *query)
{
	Query *upper = makeNode(Query);
	RangeTblRef *partials = makeNode(RangeTblRef);

	partials->rtindex = 1;
	upper->commandType = CMD_SELECT;
	upper->canSetTag = true;
	upper->targetList = (List *) restate((Node *) query->targetList, splitting);
	upper->jointree = makeFromExpr(list_make1(partials), restate(query->havingQual, splitting));
	upper->hasSubLinks = query->hasSubLinks;
	upper->hasWindowFuncs = query->hasWindowFuncs;
	upper->windowClause = query->windowClause;
	upper->hasDistinctOn = query->hasDistinctOn;
	upper->distinctClause = query->distinctClause;
	upper->sortClause = query->sortClause;
	upper->limitOffset = query->limitOffset;
	upper->limitCount = query->limitCount;
	upper->limitOption = query->limitOption;
	return upper;
}

/* Turn a query into its lower half. */
static void
make_lower(const Counter *counter, Query *query)
{
	query->targetList = query->groupClause = query->windowClause = query->distinctClause = NIL;
	query->havingQual = query->limitOffset = query->limitCount = NULL;
	query->limitOption = LIMIT_OPTION_COUNT;
	query->hasWindowFuncs = query->hasDistinctOn = false;
	query->hasAggs = true;
	foreach_ptr(const Partial, partial, counter->partials)
	{
		TargetEntry *target =
			makeTargetEntry(partial->expr, foreach_current_index(partial) + 1, "partial", false);

		query->targetList = lappend(query->targetList, target);
		if (partial->kind != PARTIAL_KEY && partial->kind != PARTIAL_SCALE)
			continue;
		target->ressortgroupref = target->resno;
		query->groupClause = lappend(query->groupClause, copyObjectImpl(partial->order));
		llast_node(SortGroupClause, query->groupClause)->tleSortGroupRef = target->resno;
	}
	query->sortClause = query->groupClause;
}

/*
 * Have a lower half read a tuplestore in place of its table, under the same policies.  The table
 * stays in the range table, as a view does, so that the executor checks the privileges on it.
 */
static Query *
replace_table(Counter *counter, Query *lower)
{
	int index;
	Query *query = find_table(lower, &index);
	RangeTblEntry *table = rt_fetch(index, query->rtable);
	Relation rel = table_open(table->relid, AccessShareLock);
	RangeTblEntry *rows;

	counter->table_desc = CreateTupleDescCopy(RelationGetDescr(rel));
	table_close(rel, NoLock);
	rows = make_rows_entry(counter->table_desc);
	rows->securityQuals = table->securityQuals;
	table->securityQuals = NIL;
	table->inh = false;
	lfirst(list_nth_cell(query->rtable, index - 1)) = rows;
	query->rtable = lappend(query->rtable, table);
	return lower;
}

/* The body that counter_find() records.  It fills in the Counter, or sets "refused". */
static void
split(void *arg)
{
	Splitting *splitting = arg;
	Counter *counter = splitting->counter;
	const char *text = splitting->statement->plans->query_string;
	Query *query = copyObjectImpl(splitting->statement->query);
	Query *upper;

	compat_flatten_groups(query);
	if ((splitting->refused = is_unsuitable((Node *) query, splitting)))
		return;
	add_keys(splitting, query);
	upper = make_upper(splitting, query);
	splitting->refused |= list_length(counter->partials) > MaxTupleAttributeNumber;
	if (splitting->refused)
		return;

	make_lower(counter, query);
	counter->lower = query;
	counter->desc = ExecTypeFromTL(query->targetList);
	upper->rtable = list_make1(make_rows_entry(counter->desc));
	counter->upper_plan = pg_plan_query(copyObjectImpl(upper), text, 0, NULL);

	/* The entry for the tuplestore has the types of the table's columns. */
	query = replace_table(counter, copyObjectImpl(query));
	counter->signature = digest_add_string(0, nodeToString(query));
	counter->lower_plan = pg_plan_query(query, text, 0, NULL);
}

/*
 * Return a statement's Counter, or NULL if it is none.  The planner evaluates functions that are
 * labelled IMMUTABLE, and a query is no counter if one of those has read a table or a setting.
 */
const Counter *
counter_find(Statement *statement)
{
	Query *query = statement->query;
	Splitting splitting = {statement};
	Recording planning = {0};
	MemoryContext caller;
	MemoryContext context;
	int index;

	if (statement->is_examined || (!query->hasAggs && query->groupClause == NIL) ||
		find_table(query, &index) == NULL || statement->reads_clock_word ||
		calls_read_clock(&statement->calls, true))
		return statement->counter;

	context = CHILD_CONTEXT("pushidx counter");
	caller = MemoryContextSwitchTo(context);
	splitting.counter = palloc0(sizeof(Counter));
	reads_record(&planning, split, &splitting);
	MemoryContextSwitchTo(caller);

	statement->is_examined = true;
	if (splitting.refused || planning.reads != NIL || planning.calls.settings != NIL ||
		calls_read_clock(&planning.calls, true))
		return NULL;
	MemoryContextSetParent(context, statement->context);
	return statement->counter = splitting.counter;
}
