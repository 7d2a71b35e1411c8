/*
 * with_settings.c
 *	  Evaluating one node of a tree under settings that the tree itself holds.
 *
 * The settings are put in force by assigning the server's variables for the length of the call,
 * since set_config_option() would cost many times what the node does.  That is safe because
 * stable.c wraps only the server's own functions, which do nothing with these settings but read
 * them.
 *
 * A recipe is believed, so a user must be unable to make one.  Type pg_node_tree accepts no input,
 * and the values that can be taken from the catalog all lack RECIPE_PREFIX.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "pgtime.h"
#include "utils/builtins.h"
#include "utils/bytea.h"
#include "utils/float.h"

#include "base/compat.h"
#include "base/expr.h"
#include "base/sqlcall.h"
#include "live/sandbox/with_settings.h"

PG_FUNCTION_INFO_V1(pushidx_call_with_settings);

#define RECIPE_PREFIX "recipe "

/* The recipe and the NULL that gives the result's type come before the operands. */
#define FIRST_OPERAND 2

/* The variables of the integer settings.  A recipe has their values in this order. */
static int *const styles[] = {&DateStyle, &DateOrder, &IntervalStyle, &extra_float_digits,
							  &bytea_output};

/* The values of the settings that a recipe fixes. */
typedef struct Settings
{
	pg_tz *zone;
	bool quote_all_identifiers;
	int styles[lengthof(styles)];
} Settings;

/* What one call site keeps in its fn_extra. */
typedef struct CallSite
{
	Settings settings;
	ExprState *state;
	ExprContext econtext; /* has nothing but the operands */
} CallSite;

static Settings
present_settings(void)
{
	Settings settings = {session_timezone, quote_all_identifiers};

	for (size_t i = 0; i < lengthof(styles); i++)
		settings.styles[i] = *styles[i];
	return settings;
}

static void
assign_settings(const Settings *settings)
{
	session_timezone = settings->zone;
	quote_all_identifiers = settings->quote_all_identifiers;
	for (size_t i = 0; i < lengthof(styles); i++)
		*styles[i] = settings->styles[i];
}

/* Make the recipe for a node that has Params for its operands, with the present settings. */
static Const *
write_recipe(Node *node)
{
	Settings settings = present_settings();
	List *numbers = list_make1_int(settings.quote_all_identifiers);
	String *zone = makeString(pstrdup(pg_get_timezone_name(settings.zone)));
	char *string;

	for (size_t i = 0; i < lengthof(styles); i++)
		numbers = lappend_int(numbers, settings.styles[i]);
	string = psprintf(RECIPE_PREFIX "%s", nodeToString(list_make3(node, zone, numbers)));
	return makeConst(PG_NODE_TREEOID, -1, InvalidOid, -1, CStringGetTextDatum(string), false,
					 false);
}

/*
 * If a node is a call that with_settings_wrap() made, fill in *settings and return the inner node.
 */
static Node *
read_recipe(const Node *call, Settings *settings)
{
	const Const *recipe;
	const char *string;
	List *parts;

	if (call == NULL || !IsA(call, FuncExpr) || ((const FuncExpr *) call)->args == NIL)
		return NULL;
	recipe = linitial(((const FuncExpr *) call)->args);
	if (!IsA(recipe, Const) || recipe->consttype != PG_NODE_TREEOID || recipe->constisnull)
		return NULL;
	string = TextDatumGetCString(recipe->constvalue);
	if (strncmp(string, RECIPE_PREFIX, strlen(RECIPE_PREFIX)) != 0)
		return NULL;

	parts = stringToNode(string + strlen(RECIPE_PREFIX));
	if ((settings->zone = pg_tzset(strVal(lsecond(parts)))) == NULL)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("time zone \"%s\" not recognized", strVal(lsecond(parts))),
						errhint("Subscribe again.")));
	settings->quote_all_identifiers = linitial_int(lthird(parts));
	for (size_t i = 0; i < lengthof(styles); i++)
		settings->styles[i] = list_nth_int(lthird(parts), i + 1);
	return linitial(parts);
}

/* Mutator that moves each of a node's operands to the List in the context, and leaves a Param. */
static Node *
take_operand(Node *node, void *context)
{
	List **operands = context;

	if (node == NULL || IsA(node, List))
		return expression_tree_mutator(node, take_operand, context);
	*operands = lappend(*operands, node);
	return (Node *) expr_param(PARAM_EXEC, list_length(*operands) - 1, node);
}

/*
 * Return an immutable call that evaluates the node under the present settings.  Its operands are
 * all evaluated first, and outside the call.  A node with too many of them is returned as it is.
 */
Node *
with_settings_wrap(Node *node)
{
	List *operands = NIL;
	Node *inner = expression_tree_mutator(node, take_operand, &operands);
	List *args;

	if (list_length(operands) > FUNC_MAX_ARGS - FIRST_OPERAND)
		return node;
	fix_opfuncids(inner);
	args = list_make2(write_recipe(inner), makeNullConst(exprType(node), -1, InvalidOid));
	return (Node *) makeFuncExpr(sql_function("call_with_settings"), exprType(node),
								 list_concat(args, operands), exprCollation(node), InvalidOid,
								 COERCE_EXPLICIT_CALL);
}

/* Mutator that undoes take_operand().  The context is the arguments of the call. */
static Node *
restore_operand(Node *node, void *args)
{
	if (node != NULL && IsA(node, Param))
		return list_nth(args, FIRST_OPERAND + ((Param *) node)->paramid);
	return expression_tree_mutator(node, restore_operand, args);
}

static Node *
unwrap_node(Node *node, void *context)
{
	Settings ignored;
	Node *inner;

	node = expression_tree_mutator(node, unwrap_node, NULL);
	inner = read_recipe(node, &ignored);
	return inner != NULL ? restore_operand(inner, ((FuncExpr *) node)->args) : node;
}

/* Return a tree with the wrapped nodes back in their places, for people to read. */
Node *
with_settings_unwrap(Node *tree)
{
	return unwrap_node(tree, NULL);
}

/* Read and compile the recipe of a call, at its first evaluation. */
static CallSite *
prepare_call(FunctionCallInfo fcinfo)
{
	MemoryContext caller = MemoryContextSwitchTo(fcinfo->flinfo->fn_mcxt);
	CallSite *site = palloc0(sizeof(CallSite));
	Node *inner = read_recipe(fcinfo->flinfo->fn_expr, &site->settings);

	if (inner == NULL)
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
						errmsg("function call_with_settings is for pushidx's own use"),
						errhint("Write the expression itself in the filter.")));
	site->state = ExecInitExpr((Expr *) inner, NULL);
	site->econtext.type = T_ExprContext;
	site->econtext.ecxt_param_exec_vals = palloc0(PG_NARGS() * sizeof(ParamExecData));
	MemoryContextSwitchTo(caller);
	return site;
}

/* call_with_settings(recipe, model, operands...) */
Datum
pushidx_call_with_settings(PG_FUNCTION_ARGS)
{
	Settings outer = present_settings();
	volatile Datum result = 0;
	CallSite *site;

	if (fcinfo->flinfo->fn_extra == NULL)
		fcinfo->flinfo->fn_extra = prepare_call(fcinfo);
	site = fcinfo->flinfo->fn_extra;
	for (int i = FIRST_OPERAND; i < PG_NARGS(); i++)
		site->econtext.ecxt_param_exec_vals[i - FIRST_OPERAND] =
			(ParamExecData){.value = PG_GETARG_DATUM(i), .isnull = PG_ARGISNULL(i)};

	PG_TRY();
	{
		assign_settings(&site->settings);
		result = ExecEvalExpr(site->state, &site->econtext, &fcinfo->isnull);
	}
	PG_FINALLY();
	{
		assign_settings(&outer);
	}
	PG_END_TRY();
	return result;
}
