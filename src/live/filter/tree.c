/*
 * tree.c
 *	  Taking the constants out of a tree, so that filters of one form share it.
 */
#include "postgres.h"

#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "utils/lsyscache.h"

#include "base/compat.h"
#include "base/pack.h"
#include "live/catalog/catalog.h"
#include "live/filter/tree.h"

typedef struct Lifting
{
	StringInfo values;
	int count;
} Lifting;

static Node *
lift(Node *node, void *context)
{
	Lifting *lifting = context;
	Const *constant = (Const *) node;
	Param *param;

	if (node == NULL)
		return NULL;
	/* An SQL/JSON call is immutable only if the planner can see its path and its clauses. */
	if (compat_is_json_clause(node) || (IsA(node, Const) && constant->consttype == JSONPATHOID))
		return node;
	if (!IsA(node, Const) || constant->constisnull)
		return expression_tree_mutator(node, lift, context);

	/*
	 * Not PARAM_EXTERN: functions may take such an argument to be the same in every
	 * call, and cache what they derive from it.
	 */
	param = makeNode(Param);
	param->paramkind = PARAM_EXEC;
	param->paramid = lifting->count++;
	param->paramtype = constant->consttype;
	param->paramtypmod = constant->consttypmod;
	param->paramcollid = constant->constcollid;
	pack_datum(lifting->values, constant->constvalue, constant->constlen, constant->constbyval);
	return (Node *) param;
}

/* Replace each constant with a parameter, and pack its value. */
Node *
tree_lift_constants(Node *tree, StringInfo values, int *count)
{
	Lifting lifting = {values, 0};

	tree = lift(tree, &lifting);
	*count = lifting.count;
	return tree;
}

static Node *
lower(Node *node, void *context)
{
	Datum *values = context;
	Param *param = (Param *) node;
	int16 typlen;
	bool typbyval;

	if (node == NULL)
		return NULL;
	if (!IsA(node, Param))
		return expression_tree_mutator(node, lower, context);
	get_typlenbyval(param->paramtype, &typlen, &typbyval);
	return (Node *) makeConst(param->paramtype, param->paramtypmod, param->paramcollid, typlen,
							  values[param->paramid], false, typbyval);
}

/* The inverse.  The result points into the packed values. */
Node *
tree_lower_constants(Node *tree, const char *values, int count)
{
	Datum *datums = palloc(count * sizeof(Datum));

	for (int i = 0; i < count; i++)
		datums[i] = pack_next(&values);
	return lower(tree, datums);
}

/* Is it a value, or a way to build one, that ALTER TYPE on a row type would outdate? */
bool
tree_node_fixes_row_layout(Node *node)
{
	if (IsA(node, RowExpr))
		return exprType(node) != RECORDOID;
	return IsA(node, Const) && !((Const *) node)->constisnull &&
		   catalog_type_has_fields(exprType(node));
}

static bool
collect_columns(Node *node, void *context)
{
	Bitmapset **columns = context;

	if (node == NULL)
		return false;
	if (IsA(node, Var))
		*columns = bms_add_member(*columns, ((Var *) node)->varattno);
	return expression_tree_walker(node, collect_columns, context);
}

/* The attnums that the tree reads. */
Bitmapset *
tree_columns(Node *tree)
{
	Bitmapset *columns = NULL;

	(void) collect_columns(tree, &columns);
	return columns;
}

static bool
collect_function(Oid function, void *context)
{
	List **functions = context;

	*functions = list_append_unique_oid(*functions, function);
	return false;
}

static bool
collect_functions(Node *node, void *context)
{
	if (node == NULL)
		return false;
	(void) check_functions_in_node(node, collect_function, context);
	return expression_tree_walker(node, collect_functions, context);
}

/* The OIDs of the functions that the tree calls. */
List *
tree_functions(Node *tree)
{
	List *functions = NIL;

	(void) collect_functions(tree, &functions);
	return functions;
}

/*
 * nodeToString(), but the same for trees that differ only in where their tokens
 * stood.  Spaces in names are escaped, so the field's label cannot be forged.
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
