/*
 * parse.c
 *	  From a filter's text and parameters to an expression tree.
 *
 * The text is never pasted into a statement.  The grammar reads it as one
 * expression, and whatever else that mode lets through is refused here.
 */
#include "postgres.h"

#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "parser/parse_clause.h"
#include "parser/parse_collate.h"
#include "parser/parse_param.h"
#include "parser/parse_relation.h"
#include "parser/parser.h"
#include "utils/lsyscache.h"

#include "filter/tree.h"

typedef struct Parsing
{
	ParseState *pstate;
	List *params;
	int highest_param;
} Parsing;

/* Make an error's position point into the filter rather than the client's statement. */
static void
locate_error(void *filter)
{
	int position = geterrposition();

	if (position > 0)
	{
		errposition(0);
		internalerrposition(position);
		internalerrquery(filter);
	}
}

static Node *
read_expression(const char *filter)
{
	RawStmt *raw = linitial_node(RawStmt, raw_parser(filter, RAW_PARSE_PLPGSQL_EXPR));
	SelectStmt *select = castNode(SelectStmt, raw->stmt);
	SelectStmt *bare = makeNode(SelectStmt);

	bare->targetList = select->targetList;
	if (list_length(select->targetList) != 1 || !equal(select, bare) ||
		linitial_node(ResTarget, select->targetList)->name != NULL)
		ereport(ERROR, (errcode(ERRCODE_SYNTAX_ERROR), errmsg("a filter must be one expression"),
						errhint("Write what would follow WHERE, and nothing more.")));
	return linitial_node(ResTarget, select->targetList)->val;
}

static void
refuse_subquery(const Parsing *parsing, Node *node)
{
	if (IsA(node, SubLink))
		ereport(ERROR,
				(errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				 errmsg("subqueries are not supported in filters"),
				 errhint("Run the subquery first, and pass its values as parameters or bind them."),
				 parser_errposition(parsing->pstate, ((SubLink *) node)->location)));
}

static void
refuse_row_reference(const Parsing *parsing, Node *node)
{
	ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
					errmsg("a filter cannot use system columns or the whole row"),
					errhint("Name the table's own columns."),
					parser_errposition(parsing->pstate, exprLocation(node))));
}

/* Runs before analysis, which would lock a subquery's tables and never expects a bare "*". */
static bool
check_raw_node(Node *node, void *context)
{
	Parsing *parsing = context;

	if (node == NULL)
		return false;
	refuse_subquery(parsing, node);
	if (IsA(node, ColumnRef) && IsA(linitial(((ColumnRef *) node)->fields), A_Star))
		refuse_row_reference(parsing, node);
	if (IsA(node, ParamRef))
		parsing->highest_param = Max(parsing->highest_param, ((ParamRef *) node)->number);
	return raw_expression_tree_walker(node, check_raw_node, context);
}

static Node *
read_param(const Param *param, char *text)
{
	Oid input;
	Oid ioparam;
	int16 typlen;
	bool typbyval;

	getTypeInputInfo(param->paramtype, &input, &ioparam);
	get_typlenbyval(param->paramtype, &typlen, &typbyval);
	return (Node *) makeConst(param->paramtype, -1, param->paramcollid, typlen,
							  OidInputFunctionCall(input, text, ioparam, -1), text == NULL,
							  typbyval);
}

static Node *
supply_params(Node *node, void *context)
{
	Parsing *parsing = context;

	if (node == NULL)
		return NULL;
	if (IsA(node, Param))
		return read_param((Param *) node, list_nth(parsing->params, ((Param *) node)->paramid - 1));
	if (IsA(node, Var) && ((Var *) node)->varattno <= 0)
		refuse_row_reference(parsing, node);

	/* Analysis makes some of its own, as for JSON_ARRAY(SELECT ...). */
	refuse_subquery(parsing, node);
	return expression_tree_mutator(node, supply_params, context);
}

static Node *
analyze(Parsing *parsing, Relation rel, Node *raw)
{
	ParseState *pstate = parsing->pstate;
	Query *query = makeNode(Query);
	Oid *types = NULL;
	int ntypes = 0;
	Node *tree;

	setup_parse_variable_parameters(pstate, &types, &ntypes);
	addNSItemToQuery(pstate,
					 addRangeTableEntryForRelation(pstate, rel, AccessShareLock, NULL, true, true),
					 false, true, true);
	tree = transformWhereClause(pstate, raw, EXPR_KIND_WHERE, "filter");
	assign_expr_collations(pstate, tree);

	query->jointree = makeFromExpr(NIL, tree);
	check_variable_parameters(pstate, query);
	for (int i = 0; i < ntypes; i++)
		if (!OidIsValid(types[i]) || types[i] == UNKNOWNOID)
			ereport(ERROR, (errcode(ERRCODE_INDETERMINATE_DATATYPE),
							errmsg("could not determine data type of parameter $%d", i + 1),
							errhint("Use it in the filter with a cast, as in $%d::text.", i + 1)));
	return supply_params(tree, parsing);
}

/* A NULL filter accepts every row. */
Node *
tree_parse(Relation rel, const char *filter, List *params)
{
	Parsing parsing = {make_parsestate(NULL), params, 0};
	ErrorContextCallback callback = {error_context_stack, locate_error, NULL};
	Node *tree;

	if (filter == NULL)
		filter = "true";
	if (strlen(filter) > (size_t) MAX_FILTER_LENGTH)
		ereport(ERROR, (errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
						errmsg("filter is longer than 1 MB"),
						errhint("Pass a long list as an array parameter, or bind its values.")));

	callback.arg = unconstify(char *, filter);
	error_context_stack = &callback;
	parsing.pstate->p_sourcetext = filter;

	tree = read_expression(filter);
	(void) check_raw_node(tree, &parsing);
	if (parsing.highest_param != list_length(params))
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("wrong number of parameters for the filter"),
						errdetail("It uses %d, and params has %d.", parsing.highest_param,
								  list_length(params)),
						errhint("Give one element of params for each $n.")));
	tree = analyze(&parsing, rel, tree);

	error_context_stack = callback.previous;
	free_parsestate(parsing.pstate);
	return tree;
}
