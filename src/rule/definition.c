/*
 * definition.c
 *	  A rule's expressions: parsed from a user's text, read from its view, and written as text.
 *
 * A user's text is parsed as one expression, and never pasted into a statement.  Statements get the
 * text that the server deparses from the tree.
 */
#include "postgres.h"

#include "access/relation.h"
#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parse_coerce.h"
#include "parser/parse_collate.h"
#include "parser/parse_expr.h"
#include "parser/parse_relation.h"
#include "parser/parsetree.h"
#include "rewrite/rewriteHandler.h"
#include "utils/lsyscache.h"
#include "utils/ruleutils.h"

#include "live/filter/tree.h"
#include "rule/definition.h"
#include "rule/key.h"

static const char *const aliases[] = {[SIDE_SRC] = "src", [SIDE_DST] = "dst"};

/* Does the expression have a subquery, a system column or a whole-row reference? */
static bool
is_not_plain(Node *node, void *context)
{
	if (node == NULL)
		return false;
	if (IsA(node, SubLink) || (IsA(node, Var) && ((Var *) node)->varattno <= 0))
		return true;
	return expression_tree_walker(node, is_not_plain, context);
}

/*
 * Raise an error unless the expression depends only on the columns of its two rows.  Otherwise its
 * result could change without an event.  "what" names it in messages.
 */
static void
check_expression(Node *expr, const char *what)
{
	if (is_not_plain(expr, NULL))
		ereport(ERROR,
				(errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				 errmsg("a rule's %s cannot use subqueries, system columns or whole rows", what),
				 errhint("Name columns of src and dst, as in src.city = dst.city.")));
	if (contain_mutable_functions((Node *) expression_planner((Expr *) copyObject(expr))))
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
						errmsg("a rule's %s must be immutable", what),
						errhint("Use only IMMUTABLE functions and casts.  Keep anything else, "
								"such as the time, in a column.")));
}

/* Is the raw expression a bare "*"?  The grammar allows that, but transformExpr() does not. */
static bool
is_star(Node *raw)
{
	return IsA(raw, ColumnRef) && IsA(linitial(((ColumnRef *) raw)->fields), A_Star);
}

/* Parse and check one expression over src and dst, and cast it to "type". */
static Node *
parse_expression(ParseState *pstate, const char *text, const char *what, Oid type)
{
	ErrorContextCallback callback = {error_context_stack, tree_locate_error, (char *) text};
	Node *expr;

	if (strlen(text) > MAX_FILTER_LENGTH)
		ereport(ERROR, (errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
						errmsg("a rule's %s can be at most 1 MB long", what),
						errhint("Move some of it into a function or a column.")));
	error_context_stack = &callback;
	pstate->p_sourcetext = text;
	if ((expr = tree_read_expression(text)) == NULL || is_star(expr))
		ereport(ERROR,
				(errcode(ERRCODE_SYNTAX_ERROR), errmsg("a rule's %s must be one expression", what),
				 errhint("Write it over the columns of src and dst, with no SELECT or FROM.")));
	expr = transformExpr(pstate, expr, EXPR_KIND_WHERE);
	expr = coerce_to_specific_type(pstate, expr, type, what);
	assign_expr_collations(pstate, expr);
	error_context_stack = callback.previous;

	check_expression(expr, what);
	return expr;
}

/*
 * Parse the expressions of a new rule, either of which may be NULL, and lock its tables.  Raises an
 * error if the expressions or the tables' keys do not suit a rule.
 */
Definition
definition_parse(Oid src, Oid dst, const char *predicate, const char *distance)
{
	Definition definition = {.varnos = {1, 2}, .tables = {src, dst}};
	ParseState *pstate = make_parsestate(NULL);

	for (RuleSide side = SIDE_SRC; side <= SIDE_DST; side++)
	{
		Relation rel = relation_open(definition.tables[side], AccessShareLock);

		(void) key_columns(definition.tables[side]);
		addNSItemToQuery(pstate,
						 addRangeTableEntryForRelation(pstate, rel, AccessShareLock,
													   makeAlias(aliases[side], NIL), true, true),
						 true, true, true);
		relation_close(rel, NoLock);
	}
	definition.rtable = pstate->p_rtable;
	definition.predicate =
		parse_expression(pstate, predicate != NULL ? predicate : "true", "predicate", BOOLOID);
	definition.distance =
		parse_expression(pstate, distance != NULL ? distance : "NULL", "distance", FLOAT8OID);
	return definition;
}

/*
 * Raise an error unless the view's columns, before the last one, are still the keys of src and of
 * dst.
 */
static void
check_keys(const Definition *definition, List *targets)
{
	int next = 0;

	for (RuleSide side = SIDE_SRC; side <= SIDE_DST; side++)
	{
		List *columns = NIL;

		for (; next < list_length(targets) - 1; next++)
		{
			Var *var = (Var *) list_nth_node(TargetEntry, targets, next)->expr;

			if (!IsA(var, Var) || var->varno != definition->varnos[side])
				break;
			columns = lappend_int(columns, var->varattno);
		}
		if (columns == NIL || !equal(columns, key_columns(definition->tables[side])))
			ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
							errmsg("the key of table \"%s\" has changed",
								   get_rel_name(definition->tables[side])),
							errhint("Drop the rule, and create it again.")));
	}
}

/* Note one side's table from the view's FROM list.  False if that item is not a relation. */
static bool
find_table(const Query *query, RuleSide side, Definition *definition)
{
	RangeTblRef *ref = list_nth(query->jointree->fromlist, side);

	if (!IsA(ref, RangeTblRef) || rt_fetch(ref->rtindex, query->rtable)->rtekind != RTE_RELATION)
		return false;
	definition->varnos[side] = ref->rtindex;
	definition->tables[side] = rt_fetch(ref->rtindex, query->rtable)->relid;
	return true;
}

/*
 * Read a rule's expressions from its view, and lock the view and the tables.  All is checked again,
 * since the view, the keys or the functions may have changed since the rule was created.
 */
Definition
definition_read(Oid view)
{
	Relation rel = relation_open(view, AccessShareLock);
	Query *query = rel->rd_rel->relkind == RELKIND_VIEW ? copyObject(get_view_query(rel)) : NULL;
	Definition definition = {0};

	relation_close(rel, NoLock);
	if (query == NULL || query->targetList == NIL || query->jointree->quals == NULL ||
		query->hasAggs || query->hasWindowFuncs || query->hasTargetSRFs ||
		query->groupClause != NIL || query->groupingSets != NIL ||
		list_length(query->jointree->fromlist) != 2 || !find_table(query, SIDE_SRC, &definition) ||
		!find_table(query, SIDE_DST, &definition))
		ereport(ERROR, (errcode(ERRCODE_WRONG_OBJECT_TYPE),
						errmsg("\"%s\" is not a rule's definition", get_rel_name(view))));
	AcquireRewriteLocks(query, false, false);

	definition.rtable = query->rtable;
	definition.predicate = query->jointree->quals;
	definition.distance = (Node *) llast_node(TargetEntry, query->targetList)->expr;
	check_keys(&definition, query->targetList);
	check_expression(definition.predicate, "predicate");
	check_expression(definition.distance, "distance");
	return definition;
}

/* Return the text of an expression.  If "qualified", its columns have "src." or "dst.". */
char *
definition_deparse(const Definition *definition, Node *expr, bool qualified)
{
	PlannedStmt statement = {.rtable = definition->rtable};
	List *names = NIL;

	for (int varno = 1; varno <= list_length(definition->rtable); varno++)
		names = lappend(
			names, (char *) aliases[varno == definition->varnos[SIDE_SRC] ? SIDE_SRC : SIDE_DST]);
	return deparse_expression(expr, deparse_context_for_plan_tree(&statement, names), qualified,
							  qualified);
}
