/*
 * key.c
 *	  Finding the output columns that are proved to identify a row of a query's result.
 *
 * A row is identified by the columns of GROUP BY or DISTINCT, or else by the key of one of the
 * relations in FROM, if each row of that relation is joined to at most one row of every other.
 * We show the latter by starting with that relation as "known".  Another relation becomes known
 * when equalities tie all the columns of one of its unique keys to values that are known.
 *
 * The query has been rewritten, so views are subqueries, and its tables are locked.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/stratnum.h"
#include "access/table.h"
#include "catalog/pg_index.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parsetree.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/typcache.h"

#include "base/compat.h"
#include "live/catalog/row_key.h"
#include "live/query/key.h"

/* A condition of a join or of WHERE, which holds for every row of the relations in "restricts". */
typedef struct Condition
{
	Node *clause;
	Bitmapset *restricts;
} Condition;

/* The keys of a subquery in FROM or of a CTE, once relation_keys() has looked for them. */
typedef struct Derived
{
	const Query *query;
	List *keys;
} Derived;

/* What the FROM and WHERE of one query say. */
typedef struct Joins
{
	List *queries;		 /* this query and those around it, innermost first */
	List **derived;		 /* the Deriveds so far, lest nested joins take exponential time */
	Bitmapset *nullable; /* the relations that an outer join may replace with NULLs */
	List *conditions;
} Joins;

static bool derive(List *queries, List **derived, Bitmapset **key);

static void
add_conditions(Joins *joins, Node *quals, Bitmapset *restricts)
{
	check_stack_depth();
	foreach_ptr(Node, clause, make_ands_implicit((Expr *) quals))
	{
		Condition *condition = palloc(sizeof(Condition));

		*condition = (Condition){clause, restricts};
		if (is_andclause(clause))
			add_conditions(joins, clause, restricts);
		else
			joins->conditions = lappend(joins->conditions, condition);
	}
}

/* Collect the conditions of a part of the join tree, and return the relations in that part. */
static Bitmapset *
read_joins(Joins *joins, Node *node)
{
	const JoinExpr *join = (const JoinExpr *) node;
	Bitmapset *left = NULL;
	Bitmapset *right;

	check_stack_depth();
	if (IsA(node, RangeTblRef))
		return bms_make_singleton(((RangeTblRef *) node)->rtindex);
	if (IsA(node, FromExpr))
	{
		foreach_ptr(Node, item, ((FromExpr *) node)->fromlist)
			left = bms_join(left, read_joins(joins, item));
		add_conditions(joins, ((FromExpr *) node)->quals, bms_copy(left));
		return left;
	}

	left = read_joins(joins, join->larg);
	right = read_joins(joins, join->rarg);
	if (join->jointype == JOIN_LEFT || join->jointype == JOIN_FULL)
		joins->nullable = bms_add_members(joins->nullable, right);
	if (join->jointype == JOIN_RIGHT || join->jointype == JOIN_FULL)
		joins->nullable = bms_add_members(joins->nullable, left);
	if (join->jointype != JOIN_FULL)
		add_conditions(joins, join->quals,
					   join->jointype == JOIN_LEFT	  ? right
					   : join->jointype == JOIN_RIGHT ? left
													  : bms_union(left, right));
	return bms_union(left, right);
}

/* If an expression is just a column of one of the query's relations, return that column. */
static const Var *
plain_column(const Query *query, Node *expr)
{
	for (;;)
	{
		const Var *column = (const Var *) expr;
		const RangeTblEntry *entry;

		if (expr != NULL && IsA(expr, RelabelType))
			expr = (Node *) ((RelabelType *) expr)->arg;
		else if (expr == NULL || !IsA(expr, Var) || column->varlevelsup > 0 ||
				 column->varattno <= 0)
			return NULL;
		else if ((entry = rt_fetch(column->varno, query->rtable))->rtekind == RTE_JOIN)
			expr = list_nth(entry->joinaliasvars, column->varattno - 1);
		else
			return column;
	}
}

/* Return the columns of a unique index that agrees with their types' equality, or else NULL. */
static Bitmapset *
unique_columns(Relation table, Relation index)
{
	Form_pg_index form = index->rd_index;
	Bitmapset *columns = NULL;

	if (!form->indisunique || !form->indimmediate || !form->indisvalid ||
		RelationGetIndexPredicate(index) != NIL || RelationGetIndexExpressions(index) != NIL)
		return NULL;
	for (int i = 0; i < form->indnkeyatts; i++)
	{
		Form_pg_attribute column =
			TupleDescAttr(RelationGetDescr(table), form->indkey.values[i] - 1);

		if (index->rd_indcollation[i] != column->attcollation ||
			index->rd_opfamily[i] !=
				lookup_type_cache(column->atttypid, TYPECACHE_BTREE_OPFAMILY)->btree_opf)
			return NULL;
		columns = bms_add_member(columns, column->attnum);
	}
	return columns;
}

/* List a table's unique keys as sets of attnums, or only the one that names its rows. */
static List *
table_keys(Oid relid, bool only_primary)
{
	Relation table = table_open(relid, AccessShareLock);
	Oid own = only_primary ? row_key_find(relid).index : InvalidOid;
	List *keys = NIL;

	foreach_oid(index_oid, RelationGetIndexList(table))
	{
		Relation index = index_open(index_oid, AccessShareLock);
		Bitmapset *columns = unique_columns(table, index);

		if (columns != NULL && (index_oid == own || !only_primary))
			keys = lappend(keys, columns);
		index_close(index, NoLock);
	}
	table_close(table, NoLock);
	return keys;
}

/* List the unique keys of one relation in FROM.  An empty set says that it has at most one row. */
static List *
relation_keys(const Joins *joins, int rtindex, bool only_primary)
{
	const RangeTblEntry *entry = rt_fetch(rtindex, linitial_node(Query, joins->queries)->rtable);
	List *queries = NIL;
	Derived *found;
	Bitmapset *key;

	CHECK_FOR_INTERRUPTS();
	if (entry->rtekind == RTE_RELATION)
		return table_keys(entry->relid, only_primary);
	if (entry->rtekind == RTE_SUBQUERY)
		queries = lcons(entry->subquery, list_copy(joins->queries));
	else if (entry->rtekind == RTE_CTE && !entry->self_reference)
	{
		List *outer = list_copy_tail(joins->queries, entry->ctelevelsup);

		foreach_node(CommonTableExpr, cte, linitial_node(Query, outer)->cteList)
			if (strcmp(cte->ctename, entry->ctename) == 0)
				queries = lcons(cte->ctequery, outer);
	}
	if (queries == NIL)
		return NIL;
	foreach_ptr(const Derived, known, *joins->derived)
		if (known->query == linitial(queries))
			return known->keys;
	found = palloc(sizeof(Derived));
	found->query = linitial(queries);
	found->keys = derive(queries, joins->derived, &key) ? list_make1(key) : NIL;
	*joins->derived = lappend(*joins->derived, found);
	return found->keys;
}

/* Does the expression have one value for each combination of the known relations' rows? */
static bool
is_known(const Query *query, Node *expr, const Bitmapset *known)
{
	if (contain_volatile_functions(expr))
		return false;
	foreach_ptr(Node, used, pull_vars_of_level(expr, 0))
	{
		const Var *column = plain_column(query, used);

		if (column == NULL || !bms_is_member(column->varno, known))
			return false;
	}
	return true;
}

/* Return the columns of a relation that equalities tie to known values. */
static Bitmapset *
tied_columns(const Joins *joins, int rtindex, const Bitmapset *known)
{
	const Query *query = linitial(joins->queries);
	Bitmapset *tied = NULL;

	foreach_ptr(const Condition, condition, joins->conditions)
	{
		const OpExpr *clause = (const OpExpr *) condition->clause;

		if (!bms_is_member(rtindex, condition->restricts) || !IsA(clause, OpExpr) ||
			list_length(clause->args) != 2)
			continue;
		for (int side = 0; side < 2; side++)
		{
			const Var *column = plain_column(query, list_nth(clause->args, side));

			if (column != NULL && column->varno == rtindex &&
				clause->inputcollid == column->varcollid &&
				get_op_opfamily_strategy(
					clause->opno,
					lookup_type_cache(column->vartype, TYPECACHE_BTREE_OPFAMILY)->btree_opf) ==
					BTEqualStrategyNumber &&
				is_known(query, list_nth(clause->args, 1 - side), known))
				tied = bms_add_member(tied, column->varattno);
		}
	}
	return tied;
}

/* Does a relation in FROM refer laterally to no relations but the known ones? */
static bool
has_known_inputs(const Joins *joins, int rtindex, const Bitmapset *known)
{
	const RangeTblEntry *entry = rt_fetch(rtindex, linitial_node(Query, joins->queries)->rtable);

	if (entry->rtekind != RTE_SUBQUERY || !entry->lateral)
		return true;

	/* The walk counts the subquery itself as level zero. */
	foreach_ptr(Node, used, pull_vars_of_level((Node *) entry->subquery, 1))
		if (!IsA(used, Var) || !bms_is_member(((Var *) used)->varno, known))
			return false;
	return true;
}

/* Is each row of one relation joined to at most one row of each of the others? */
static bool
determines_all(const Joins *joins, int start, const Bitmapset *relations)
{
	Bitmapset *known = bms_make_singleton(start);

	for (int before = 0; before < bms_num_members(known);)
	{
		int other = -1;

		before = bms_num_members(known);
		while ((other = bms_next_member(relations, other)) >= 0)
		{
			if (bms_is_member(other, known) || !has_known_inputs(joins, other, known))
				continue;
			foreach_ptr(Bitmapset, key, relation_keys(joins, other, false))
				if (bms_is_subset(key, tied_columns(joins, other, known)))
					known = bms_add_member(known, other);
		}
	}
	return bms_equal(known, relations);
}

/* Find these columns of a relation in the query's output.  Returns false if one is missing. */
static bool
find_in_output(const Query *query, int rtindex, const Bitmapset *columns, Bitmapset **key)
{
	Bitmapset *missing = bms_copy(columns);

	*key = NULL;
	foreach_node(TargetEntry, target, query->targetList)
	{
		const Var *column = plain_column(query, (Node *) target->expr);

		if (target->resjunk || column == NULL || column->varno != rtindex ||
			!bms_is_member(column->varattno, missing))
			continue;
		missing = bms_del_member(missing, column->varattno);
		*key = bms_add_member(*key, target->resno);
	}
	return bms_is_empty(missing);
}

/* Look for a relation in FROM whose key is in the output, and whose rows no join multiplies. */
static bool
derive_from_joins(List *queries, List **derived, Bitmapset **key)
{
	const Query *query = linitial(queries);
	Joins joins = {queries, derived};
	Bitmapset *relations = read_joins(&joins, (Node *) query->jointree);
	int rtindex = -1;

	*key = NULL;
	while ((rtindex = bms_next_member(relations, rtindex)) >= 0)
	{
		if (bms_is_member(rtindex, joins.nullable) || rt_fetch(rtindex, query->rtable)->lateral)
			continue;
		foreach_ptr(Bitmapset, columns, relation_keys(&joins, rtindex, true))
			if (find_in_output(query, rtindex, columns, key) &&
				determines_all(&joins, rtindex, relations))
				return true;
	}
	return bms_is_empty(relations);
}

/* Set *key to the columns of a GROUP BY or DISTINCT.  False unless all are in the output. */
static bool
derive_from_clauses(const Query *query, List *clauses, Bitmapset **key)
{
	*key = NULL;
	foreach_node(SortGroupClause, clause, clauses)
	{
		const TargetEntry *target = get_sortgroupclause_tle(clause, query->targetList);

		if (target->resjunk)
			return false;
		*key = bms_add_member(*key, target->resno);
	}
	return true;
}

/* Does the query have LIMIT 1?  Only a subquery's key is derived from that. */
static bool
has_one_row(const Query *query)
{
	const Const *limit = (const Const *) eval_const_expressions(NULL, query->limitCount);

	return limit != NULL && IsA(limit, Const) && !limit->constisnull &&
		   DatumGetInt64(limit->constvalue) <= 1 && query->limitOption != LIMIT_OPTION_WITH_TIES;
}

/* Do what key_derive() does, for the first of a list of queries that goes outwards. */
static bool
derive(List *queries, List **derived, Bitmapset **key)
{
	const Query *query = linitial(queries);
	bool grouped = query->hasAggs || query->groupClause != NIL || query->havingQual != NULL;

	check_stack_depth();
	*key = NULL;
	if (list_length(queries) > 1 && contain_vars_of_level((Node *) query, 1) && has_one_row(query))
		return true;
	if (query->setOperations != NULL)
	{
		foreach_node(TargetEntry, target, query->targetList)
			if (!target->resjunk)
				*key = bms_add_member(*key, target->resno);
		return !castNode(SetOperationStmt, query->setOperations)->all;
	}

	/* A set-returning function in the output may be expanded after DISTINCT ON. */
	if (query->hasTargetSRFs && query->hasDistinctOn)
		return false;
	if (query->hasDistinctOn && derive_from_clauses(query, query->distinctClause, key))
		return true;
	if (!query->hasTargetSRFs && query->groupingSets == NIL &&
		(grouped ? derive_from_clauses(query, query->groupClause, key)
				 : derive_from_joins(queries, derived, key)))
		return true;
	return query->distinctClause != NIL && derive_from_clauses(query, query->distinctClause, key);
}

/*
 * If the query proves that some output columns identify a row, set *key to their numbers and return
 * true.  The set is empty if there is at most one row.
 */
bool
key_derive(const Query *query, Bitmapset **key)
{
	List *derived = NIL;

	return derive(list_make1(unconstify(Query *, query)), &derived, key);
}
