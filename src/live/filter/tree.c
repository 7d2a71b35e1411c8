/*
 * tree.c
 *	  Small operations on the expression trees of filters and policies.
 */
#include "postgres.h"

#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parser.h"
#include "utils/lsyscache.h"

#include "base/attempt.h"
#include "base/compat.h"
#include "base/expr.h"
#include "base/pack.h"
#include "base/sqlcall.h"
#include "live/catalog/catalog.h"
#include "live/filter/tree.h"

/* The context of lift_node(). */
typedef struct Lifting
{
	StringInfo values; /* the constants so far, packed */
	int count;
	bool keeps_paths; /* do constants of type jsonpath stay in the tree? */
} Lifting;

static needs_fmgr_hook_type next_needs_fmgr_hook;

/*
 * Return the raw parse tree of the text, or NULL unless it is a single expression.  This mode of
 * the grammar also accepts most clauses of a SELECT, so the result is compared with a SELECT that
 * has only a target list.
 */
Node *
tree_read_expression(const char *filter)
{
	RawStmt *raw = linitial_node(RawStmt, raw_parser(filter, RAW_PARSE_PLPGSQL_EXPR));
	SelectStmt *select = castNode(SelectStmt, raw->stmt);
	SelectStmt *bare = makeNode(SelectStmt);

	bare->targetList = select->targetList;
	if (list_length(select->targetList) != 1 || !equal(select, bare) ||
		linitial_node(ResTarget, select->targetList)->name != NULL)
		return NULL;
	return linitial_node(ResTarget, select->targetList)->val;
}

/*
 * Error context callback that makes an error's position point into the filter's text, rather than
 * into the client's statement.
 */
void
tree_locate_error(void *filter)
{
	int position = geterrposition();

	if (position > 0)
	{
		errposition(0);
		internalerrposition(position);
		internalerrquery(filter);
	}
}

/* Is the raw node "f() - $n" or "current_timestamp - $n", with no cast on the parameter? */
static bool
is_subtraction_of_param(const Node *node)
{
	const A_Expr *expr = (const A_Expr *) node;

	return IsA(node, A_Expr) && expr->kind == AEXPR_OP &&
		   strcmp(strVal(llast(expr->name)), "-") == 0 && expr->lexpr != NULL &&
		   IsA(expr->rexpr, ParamRef) && ((ParamRef *) expr->rexpr)->number > 0 &&
		   (IsA(expr->lexpr, SQLValueFunction) ||
			(IsA(expr->lexpr, FuncCall) && ((FuncCall *) expr->lexpr)->args == NIL));
}

/*
 * Walker for a raw tree.  The context is a Bitmapset of the numbers of the subtracted parameters.
 */
static bool
find_subtracted_params(Node *node, void *context)
{
	Bitmapset **numbers = context;

	if (node == NULL)
		return false;
	if (is_subtraction_of_param(node))
		*numbers = bms_add_member(*numbers, ((ParamRef *) ((A_Expr *) node)->rexpr)->number);
	return raw_expression_tree_walker(node, find_subtracted_params, context);
}

/*
 * In "at > now() - $1" the server takes $1 for a time, and then finds no operator.  So if a raw
 * tree has such parameters, "try_analysis" is called to analyze a copy of it.  If that fails,
 * *types and *ntypes are set to make them intervals.  The caller has checked the parameters'
 * numbers.
 */
void
tree_preset_param_types(Node *raw, void (*try_analysis)(void *arg), void *arg, Oid **types,
						int *ntypes)
{
	Bitmapset *numbers = NULL;
	Attempt attempt;

	(void) find_subtracted_params(raw, &numbers);
	if (numbers == NULL)
		return;
	attempt = attempt_run(try_analysis, arg);
	attempt_undo(&attempt);
	if (attempt.error == NULL)
		return;
	if (attempt.error->sqlerrcode != ERRCODE_UNDEFINED_FUNCTION)
		ReThrowError(attempt.error);

	*ntypes = bms_prev_member(numbers, -1);
	*types = palloc(*ntypes * sizeof(Oid));
	for (int i = 0; i < *ntypes; i++)
		(*types)[i] = bms_is_member(i + 1, numbers) ? INTERVALOID : InvalidOid;
}

/* Make a Const from the text form of a value.  A NULL pointer gives SQL's NULL. */
Const *
tree_read_constant(Oid type, Oid collation, char *text)
{
	Oid input;
	Oid ioparam;
	int16 typlen;
	bool typbyval;

	getTypeInputInfo(type, &input, &ioparam);
	get_typlenbyval(type, &typlen, &typbyval);
	return makeConst(type, -1, collation, typlen, OidInputFunctionCall(input, text, ioparam, -1),
					 text == NULL, typbyval);
}

/*
 * Make the Const for parameter $number.  Its location, which is of no other use, is set to
 * (-1 - number), so that tree_replace_params() can find the Const.
 */
Node *
tree_read_param(int number, Oid type, Oid collation, List *params)
{
	Const *constant = tree_read_constant(type, collation, list_nth(params, number - 1));

	constant->location = -1 - number;
	return (Node *) constant;
}

/*
 * Give new values to the constants that came from parameters, and that folding has left as they
 * were.
 */
Node *
tree_replace_params(Node *tree, List *params)
{
	Const *constant = (Const *) tree;

	if (tree != NULL && IsA(tree, Const) && constant->location < -1 &&
		-1 - constant->location <= list_length(params))
		return tree_read_param(-1 - constant->location, constant->consttype, constant->constcollid,
							   params);
	return expression_tree_mutator(tree, tree_replace_params, params);
}

/*
 * The needs_fmgr_hook during tree_simplify().  The planner does not inline a function for which the
 * hook returns true. pushidx's own functions are still inlined: some forms of similar(), for
 * example, only cast their arguments, and would hide the real call from guards.
 */
static bool
keep_call(Oid function)
{
	return (!catalog_is_builtin(function) && !sql_schema_is_ours(get_func_namespace(function))) ||
		   (next_needs_fmgr_hook != NULL && next_needs_fmgr_hook(function));
}

/*
 * Simplify a tree as the planner does.  Users' SQL functions are inlined only with "inline_all".
 * This evaluates immutable functions of constants, and so may run users' code.
 */
Node *
tree_simplify(Node *tree, bool inline_all)
{
	Node *volatile result = NULL;

	if (inline_all)
		return eval_const_expressions(NULL, tree);
	next_needs_fmgr_hook = needs_fmgr_hook;
	needs_fmgr_hook = keep_call;
	PG_TRY();
	{
		result = eval_const_expressions(NULL, tree);
	}
	PG_FINALLY();
	{
		needs_fmgr_hook = next_needs_fmgr_hook;
	}
	PG_END_TRY();
	return result;
}

/* Mutator for tree_lift_constants().  NULL constants stay, because packed values cannot be NULL. */
static Node *
lift_node(Node *node, void *context)
{
	Lifting *lifting = context;
	Const *constant = (Const *) node;

	if (node == NULL)
		return NULL;

	/* An SQL/JSON call is immutable only if the planner can see its path and its clauses. */
	if (compat_is_json_query(node) && !lifting->keeps_paths)
	{
		lifting->keeps_paths = true;
		node = expression_tree_mutator(node, lift_node, context);
		lifting->keeps_paths = false;
		return node;
	}
	if (compat_is_json_clause(node) ||
		(lifting->keeps_paths && IsA(node, Const) && constant->consttype == JSONPATHOID))
		return node;

	/* A call compiles its recipe only once; see sandbox/with_settings.h. */
	if (IsA(node, Const) && constant->consttype == PG_NODE_TREEOID)
		return node;
	if (!IsA(node, Const) || constant->constisnull)
		return expression_tree_mutator(node, lift_node, context);

	/*
	 * Do not use PARAM_EXTERN.  A function may take such an argument to be the same in every call,
	 * and cache what it derives from one subscription's value for the next.
	 */
	pack_datum(lifting->values, constant->constvalue, constant->constlen, constant->constbyval);
	return (Node *) expr_param(PARAM_EXEC, lifting->count++, node);
}

/*
 * Return the tree with its constants lifted.  Their values are appended to "values", and counted.
 * With "old_forms" all paths stay, as they did in the trees whose digests 0.1.0 has stored.
 */
Node *
tree_lift_constants(Node *tree, bool old_forms, StringInfo values, int *count)
{
	Lifting lifting = {values, 0, old_forms};

	tree = lift_node(tree, &lifting);
	*count = lifting.count;
	return tree;
}

/* Mutator for tree_lower_constants().  The context is the array of values. */
static Node *
lower_node(Node *node, void *context)
{
	Datum *values = context;
	Param *param = (Param *) node;
	int16 typlen;
	bool typbyval;

	if (node == NULL)
		return NULL;
	if (!IsA(node, Param))
		return expression_tree_mutator(node, lower_node, context);
	get_typlenbyval(param->paramtype, &typlen, &typbyval);
	return (Node *) makeConst(param->paramtype, param->paramtypmod, param->paramcollid, typlen,
							  values[param->paramid], false, typbyval);
}

/* Return a lifted tree with these constants put back.  The result points into the packed values. */
Node *
tree_lower_constants(Node *tree, const char *values, int count)
{
	Datum *datums = palloc(count * sizeof(Datum));

	for (int i = 0; i < count; i++)
		datums[i] = pack_next(&values);
	return lower_node(tree, datums);
}

/*
 * Is the node a row value, or does it build one, so that the node depends on a row type's layout,
 * which ALTER TYPE can change?
 */
bool
tree_node_fixes_row_layout(Node *node)
{
	if (IsA(node, RowExpr))
		return exprType(node) != RECORDOID;
	return IsA(node, Const) && !((Const *) node)->constisnull &&
		   catalog_type_has_fields(exprType(node));
}

/*
 * Return the AND of a List of conditions and a clause, in a form that evaluates each only if those
 * before it are true.  It is a CASE, since an AND may be reordered or lose some of its arguments.
 */
Node *
tree_make_sequence(List *conditions, Node *clause)
{
	CaseExpr *sequence = makeNode(CaseExpr);

	sequence->casetype = BOOLOID;
	sequence->defresult = (Expr *) clause;
	foreach_ptr(Expr, condition, conditions)
	{
		CaseWhen *arm = makeNode(CaseWhen);

		arm->expr = expr_boolean_test(condition, IS_NOT_TRUE);
		arm->result = (Expr *) makeBoolConst(false, false);
		sequence->args = lappend(sequence->args, arm);
	}
	return conditions != NIL ? (Node *) sequence : clause;
}

/* If a node is a CASE that can be true only by its ELSE, as above, return that; otherwise NULL. */
Node *
tree_end_of_sequence(Node *node)
{
	if (!IsA(node, CaseExpr))
		return NULL;
	foreach_node(CaseWhen, arm, ((CaseExpr *) node)->args)
		if (!equal(arm->result, makeBoolConst(false, false)))
			return NULL;
	return (Node *) ((CaseExpr *) node)->defresult;
}

/* Return the attnums of the table's columns that the tree reads. */
Bitmapset *
tree_columns(Node *tree)
{
	Bitmapset *columns = NULL;

	foreach_node(Var, var, pull_vars_of_level(tree, 0))
		columns = bms_add_member(columns, var->varattno);
	return columns;
}

static bool
collect_function(Oid function, void *context)
{
	List **functions = context;

	*functions = list_append_unique_oid(*functions, function);
	return false;
}

/* Walker for tree_functions(). */
static bool
collect_functions(Node *node, void *context)
{
	if (node == NULL)
		return false;
	(void) check_functions_in_node(node, collect_function, context);
	return expression_tree_walker(node, collect_functions, context);
}

/* Return the OIDs of the functions that the tree calls, outside its subqueries. */
List *
tree_functions(Node *tree)
{
	List *functions = NIL;

	(void) collect_functions(tree, &functions);
	return functions;
}

/*
 * Like nodeToString(), but with every location written as zero, so that the spacing of a filter's
 * text makes no difference. nodeToString() escapes spaces in names, so no name can pass for the
 * label of a location field.  The text goes into Template.stored_digest.
 */
char *
tree_to_text(const void *tree)
{
	static const char label[] = " :location ";
	char *text = nodeToString(tree);
	size_t rest;
	const char *from = text;
	char *to = text;
	const char *field;

	while ((field = strstr(from, label)) != NULL)
	{
		size_t kept = field - from + sizeof(label) - 1;
		size_t digits = strspn(from + kept, "-0123456789");

		memmove(to, from, kept);
		to += kept;
		from += kept + digits;
		if (digits > 0)
			*to++ = '0';
	}
	rest = strlen(from) + 1;
	memmove(to, from, rest);
	return text;
}
