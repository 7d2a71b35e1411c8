/*
 * parse.c
 *	  Parsing a filter's text and parameters into an expression tree.
 */
#include "postgres.h"

#include "catalog/pg_collation.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "parser/parse_clause.h"
#include "parser/parse_coerce.h"
#include "parser/parse_collate.h"
#include "parser/parse_param.h"
#include "parser/parse_relation.h"
#include "rewrite/rewriteManip.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "base/cache_generation.h"
#include "base/compat.h"
#include "base/expr.h"
#include "live/catalog/mentions.h"
#include "live/catalog/names.h"
#include "live/catalog/premise.h"
#include "live/filter/parse.h"
#include "live/filter/tree.h"

/* The state of parse_filter(). */
typedef struct Parsing
{
	ParseState *pstate;
	List *params;		/* C strings or NULLs */
	int highest_param;	/* the highest $n in the text */
	Index depth;		/* how many subqueries surround the current node */
	bool words_advance; /* see parse_filter() */
	List *clock_words;	/* the A_Consts that would read the clock if they were taken for times */
} Parsing;

/* The arguments of analyze(). */
typedef struct Analysis
{
	Relation rel;
	Node *raw;
	const char *text;
	List *names; /* see Source.names */
	Oid *types;	 /* of the parameters, as far as they are known */
	int ntypes;
} Analysis;

/*
 * The last filter that was analyzed, before its parameters were supplied.  One statement may
 * subscribe with the same text very many times.  The entry is valid for one cache_generation().
 */
static struct
{
	MemoryContext context;
	uint64 generation;
	Oid relid;
	int nparams;
	char *filter;
	Node *tree;
	List *premises;
} last;

/* Raise the error for a system column or a bare "*". */
static void
refuse_row_reference(const Parsing *parsing, Node *node)
{
	ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
					errmsg("a filter cannot use system columns or \"*\""),
					errhint("Name the table's own columns."),
					parser_errposition(parsing->pstate, exprLocation(node))));
}

/*
 * Walker for the raw tree that finds the highest parameter number and the clock words.  It also
 * refuses a bare "*" outside a subquery, which parse analysis does not expect.
 */
static bool
check_raw_node(Node *node, void *context)
{
	Parsing *parsing = context;
	bool is_subquery;

	if (node == NULL)
		return false;
	if (parsing->depth == 0 && IsA(node, ColumnRef) &&
		IsA(linitial(((ColumnRef *) node)->fields), A_Star))
		refuse_row_reference(parsing, node);
	if (IsA(node, ParamRef))
		parsing->highest_param = Max(parsing->highest_param, ((ParamRef *) node)->number);
	if (IsA(node, A_Const) && !((A_Const *) node)->isnull &&
		IsA(&((A_Const *) node)->val, String) &&
		mentions_clock_word(strVal(&((A_Const *) node)->val)))
		parsing->clock_words = lappend(parsing->clock_words, node);

	is_subquery = IsA(node, SelectStmt);
	parsing->depth += is_subquery;
	(void) raw_expression_tree_walker(node, check_raw_node, context);
	parsing->depth -= is_subquery;
	return false;
}

/* Return an expression of this type for a plain "now", "today" or the like.  Otherwise NULL. */
static Node *
express_clock_word(const char *word, Oid type)
{
	static const char *const days[] = {"yesterday", "today", "tomorrow"};
	Node *now = (Node *) expr_call(F_NOW, NIL);
	Node *value = pg_strcasecmp(word, "now") == 0 ? now : NULL;

	for (int i = 0; i < (int) lengthof(days); i++)
		if (pg_strcasecmp(word, days[i]) == 0)
			value = (Node *) expr_call(
				F_DATE_PLI,
				list_make2(coerce_to_target_type(NULL, now, TIMESTAMPTZOID, DATEOID, -1,
												 COERCION_EXPLICIT, COERCE_EXPLICIT_CAST, -1),
						   makeConst(INT4OID, -1, InvalidOid, sizeof(int32), Int32GetDatum(i - 1),
									 false, true)));
	if (value == NULL)
		return NULL;
	return coerce_to_target_type(NULL, value, exprType(value), type, -1, COERCION_EXPLICIT,
								 COERCE_EXPLICIT_CAST, -1);
}

/*
 * If reading a constant from this text has read the clock, return an expression that does so each
 * time, as a new SELECT would.  Otherwise return the constant.
 */
static Node *
restore_clock(const Parsing *parsing, Node *constant, const char *text)
{
	Oid type = exprType(constant);
	Node *plain;
	CoerceViaIO *cast;

	if (!parsing->words_advance || text == NULL || !mentions_time_in_type(type) ||
		!mentions_clock_word(text))
		return constant;
	if ((plain = express_clock_word(text, type)) != NULL)
		return plain;
	cast = makeNode(CoerceViaIO);
	cast->arg = (Expr *) makeConst(TEXTOID, -1, DEFAULT_COLLATION_OID, -1,
								   CStringGetTextDatum(text), false, false);
	cast->resulttype = type;
	cast->coerceformat = COERCE_EXPLICIT_CAST;
	return (Node *) cast;
}

/* Mutator that replaces each $n with its value, restores the clock, and refuses system columns. */
static Node *
supply_params(Node *node, void *context)
{
	Parsing *parsing = context;
	Param *param = (Param *) node;

	if (node == NULL)
		return NULL;
	if (IsA(node, Param) && param->paramkind == PARAM_EXTERN)
		return restore_clock(
			parsing,
			tree_read_param(param->paramid, param->paramtype, param->paramcollid, parsing->params),
			list_nth(parsing->params, param->paramid - 1));
	foreach_node(A_Const, literal, IsA(node, Const) ? parsing->clock_words : NIL)
		if (literal->location == ((Const *) node)->location)
			return restore_clock(parsing, copyObject(node), strVal(&literal->val));
	if (IsA(node, Var) && ((Var *) node)->varattno < 0 &&
		((Var *) node)->varlevelsup == parsing->depth)
		refuse_row_reference(parsing, node);
	if (!IsA(node, Query))
		return expression_tree_mutator(node, supply_params, context);

	parsing->depth++;
	node = (Node *) query_tree_mutator((Query *) node, supply_params, context, 0);
	parsing->depth--;
	return node;
}

/*
 * Return an alias that gives the table and its columns the names in Source.names, so that the text
 * parses as it did before any rename.  Returns NULL if there are no saved names.
 */
static Alias *
make_alias(Relation rel, List *names)
{
	List *columns = NIL;

	if (names == NIL)
		return NULL;
	for (int attnum = 1; attnum <= RelationGetNumberOfAttributes(rel); attnum++)
	{
		char *name = attnum < list_length(names) ? list_nth(names, attnum) : NULL;

		if (!TupleDescAttr(RelationGetDescr(rel), attnum - 1)->attisdropped)
			columns = lappend(columns, makeString(name != NULL ? name : "?unused?"));
	}
	return makeAlias(linitial(names), columns);
}

/* Analyze the raw tree as a WHERE clause on the table, and infer the types of its parameters. */
static Node *
analyze(Analysis analysis)
{
	ParseState *pstate = make_parsestate(NULL);
	Relation rel = analysis.rel;
	Query *query = makeNode(Query);
	Oid *types = analysis.types;
	int ntypes = analysis.ntypes;
	ParseNamespaceItem *item;
	Node *tree;

	pstate->p_sourcetext = analysis.text;
	setup_parse_variable_parameters(pstate, &types, &ntypes);
	item = addRangeTableEntryForRelation(pstate, rel, AccessShareLock,
										 make_alias(rel, analysis.names), true, true);

	/* With an alias, schema.table.column would no longer be found. */
	item->p_rte->alias = NULL;
	addNSItemToQuery(pstate, item, false, true, true);
	tree = transformWhereClause(pstate, analysis.raw, EXPR_KIND_WHERE, "filter");
	assign_expr_collations(pstate, tree);

	query->jointree = makeFromExpr(NIL, tree);
	check_variable_parameters(pstate, query);
	for (int i = 0; i < ntypes; i++)
		if (!OidIsValid(types[i]) || types[i] == UNKNOWNOID)
			ereport(ERROR, (errcode(ERRCODE_INDETERMINATE_DATATYPE),
							errmsg("could not determine data type of parameter $%d", i + 1),
							errhint("Use it in the filter with a cast, as in $%d::text.", i + 1)));
	return tree;
}

/* The callback of tree_preset_param_types(). */
static void
try_analysis(void *arg)
{
	Analysis analysis = *(const Analysis *) arg;

	analysis.raw = copyObject(analysis.raw);
	(void) analyze(analysis);
}

/* Walker: may the value of some literal depend on a setting, such as the time zone? */
static bool
has_mutable_literal(Node *node, void *context)
{
	Oid input;
	Oid ioparam;

	if (node == NULL)
		return false;
	if (!IsA(node, Const))
		return expression_tree_walker(node, has_mutable_literal, NULL);
	getTypeInputInfo(exprType(node), &input, &ioparam);
	return func_volatile(input) != PROVOLATILE_IMMUTABLE;
}

/* Keep an analyzed tree in "last", if it has parameters and is sure to come out the same again. */
static void
cache_last_filter(uint64 generation, Oid relid, const char *filter, int nparams, Node *tree,
				  List *premises)
{
	MemoryContext caller;

	if (nparams == 0 || checkExprHasSubLink(tree) || has_mutable_literal(tree, NULL))
		return;
	if (last.context == NULL)
		last.context =
			AllocSetContextCreate(TopMemoryContext, "pushidx last filter", ALLOCSET_SMALL_SIZES);
	last.generation = 0;
	MemoryContextReset(last.context);
	caller = MemoryContextSwitchTo(last.context);
	last.filter = pstrdup(filter);
	last.tree = copyObject(tree);
	last.premises = premises_copy(premises);
	MemoryContextSwitchTo(caller);
	last.relid = relid;
	last.nparams = nparams;
	last.generation = generation;
}

/*
 * Parse a filter on a table that the caller has locked, and return its tree.  A NULL filter accepts
 * every row.  The parameters, which are C strings or NULLs, become constants.  "names" is
 * Source.names, or NIL for a new filter.  With "words_advance", a time such as 'today' becomes a
 * reading of the clock.
 *
 * On entry *premises has the premises of an earlier parse, or NIL; on return it has the new ones.
 * Reading a literal can run a domain's checks, so call this within sandbox_run_inline().
 */
Node *
parse_filter(Relation rel, const char *filter, List *params, List *names, bool words_advance,
			 List **premises)
{
	Parsing parsing = {make_parsestate(NULL), params, .words_advance = words_advance};
	ErrorContextCallback callback = {error_context_stack, tree_locate_error, NULL};
	uint64 generation = cache_generation();
	Node *tree;

	/* Under a policy there is often no filter, and each catching up would parse this word again. */
	if (filter == NULL && params == NIL)
	{
		*premises = NIL;
		free_parsestate(parsing.pstate);
		return makeBoolConst(true, false);
	}
	if (filter == NULL)
		filter = "true";
	if (strlen(filter) > (size_t) MAX_FILTER_LENGTH)
		ereport(ERROR, (errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
						errmsg("filter is longer than 1 MB"),
						errhint("Pass a long list as an array parameter, or bind its values.")));

	callback.arg = unconstify(char *, filter);
	error_context_stack = &callback;
	parsing.pstate->p_sourcetext = filter;

	if (names == NIL && last.generation == generation && last.relid == RelationGetRelid(rel) &&
		last.nparams == list_length(params) && strcmp(last.filter, filter) == 0)
	{
		tree = copyObject(last.tree);
		*premises = premises_copy(last.premises);
	}
	else
	{
		Analysis analysis = {rel, .text = filter, .names = names};
		NameNotes notes;

		if ((tree = tree_read_expression(filter)) == NULL)
			ereport(
				ERROR,
				(errcode(ERRCODE_SYNTAX_ERROR), errmsg("a filter must be one expression"),
				 errhint(
					 "Write what would follow WHERE, and nothing more.  For a whole SELECT, use pushidx.subscribe_query().")));
		(void) check_raw_node(tree, &parsing);
		if (parsing.highest_param != list_length(params))
			ereport(
				ERROR,
				(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				 errmsg("wrong number of parameters for the filter"),
				 errdetail("It uses %d, and params has %d.", parsing.highest_param,
						   list_length(params)),
				 errhint(
					 "Give one element of params for each $n.  A list is one element, as in ARRAY['{1,2}'].")));
		notes = names_read_raw_tree(tree, filter, *premises);
		analysis.raw = tree;
		tree_preset_param_types(tree, try_analysis, &analysis, &analysis.types, &analysis.ntypes);
		tree = analyze(analysis);
		*premises = names_list_premises(&notes, tree);
		if (names == NIL)
			cache_last_filter(generation, RelationGetRelid(rel), filter, list_length(params), tree,
							  *premises);
	}
	tree = supply_params(tree, &parsing);
	*premises = names_add_search_premises(*premises, tree);

	error_context_stack = callback.previous;
	free_parsestate(parsing.pstate);
	return tree;
}
