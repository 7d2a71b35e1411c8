/*
 * check.c
 *	  Telling whether a tree is an immutable function of the row.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "rewrite/rewriteManip.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/regproc.h"

#include "base/compat.h"
#include "live/catalog/catalog.h"
#include "live/catalog/mentions.h"
#include "live/filter/calls.h"
#include "live/filter/check.h"
#include "live/filter/tree.h"
#include "live/sandbox/trust.h"

/*
 * Refuse what a filter or policy can never apply to the row.  The decoder's rows lack the system
 * columns, and a temporary function belongs to one session, and may not be used from a worker.
 */
void
check_usable(Node *tree)
{
	foreach_node(Var, column, pull_vars_of_level(tree, 0))
		if (column->varattno < 0)
			ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
							errmsg("a policy uses a system column"),
							errhint("Name the table's own columns.")));
	foreach_oid(function, tree_functions(tree))
		if (!catalog_is_builtin(function) && isAnyTempNamespace(get_func_namespace(function)))
			ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
							errmsg("function %s is temporary", format_procedure(function)),
							errhint("Create it in an ordinary schema.")));
}

/*
 * Refuse a value of a row type, unless the tree also uses a column with that type in it.  ALTER
 * TYPE could change the layout under the value that we hold, and only such a column prevents that.
 */
static void
check_row_value(Oid type, Node *tree)
{
	List *column_types = NIL;

	foreach_ptr(Node, column, pull_vars_of_level(tree, 0))
		column_types = catalog_types_within(column_types, exprType(column));
	foreach_oid(part, catalog_types_within(NIL, type))
		if (type_is_rowtype(part) && !list_member_oid(column_types, part))
			ereport(ERROR,
					(errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
					 errmsg("a filter cannot hold a value of type %s", format_type_be(type)),
					 errdetail("A row value must have the type of a column in the filter."),
					 errhint("Cast it to the column's type, or compare the fields one by one.")));
}

/* Walker that applies check_row_value() wherever it is called for. */
static bool
check_row_values(Node *node, void *tree)
{
	if (node == NULL)
		return false;
	if (tree_node_fixes_row_layout(node))
		check_row_value(exprType(node), tree);
	return expression_tree_walker(node, check_row_values, tree);
}

/* Walker that finds a subquery or a reference to the whole row. */
static bool
needs_more_than_columns(Node *node, void *context)
{
	return node != NULL &&
		   (IsA(node, SubLink) || (IsA(node, Var) && ((Var *) node)->varattno == 0) ||
			expression_tree_walker(node, needs_more_than_columns, context));
}

/*
 * Do these signs show an EXCEPTION block that the sandbox cannot run, and a cached function can?
 * One that catches a cancel does not count, since no timer would stop it during subscribe().
 */
static bool
needs_subtransaction(int signs)
{
	return !COMPAT_PARALLEL_SUBTRANSACTIONS &&
		   (signs & (SIGN_HANDLER | SIGN_CANCEL)) == SIGN_HANDLER;
}

/*
 * Does a tree depend on nothing but columns of the row?  The bodies of users' functions are read,
 * since they may show that an IMMUTABLE label is false.  With "can_cache", it is enough that a body
 * names a table, or cannot run in the sandbox.
 *
 * The decoder has neither the subscriber's session nor their claims.  If a policy's function read a
 * setting there, it could let through other rows than the subscriber's SELECT does.
 */
static bool
is_closed(Node *tree, bool is_policy, bool can_cache)
{
	Calls calls = {0};

	if (needs_more_than_columns(tree, NULL) || contain_mutable_functions(tree))
		return false;
	if (trust_expression(tree) != TRUST_PROCEDURAL)
		return true;
	calls_inspect_tree(&calls, tree);
	if (can_cache && ((calls.signs & SIGN_TABLE) || needs_subtransaction(calls.signs)))
		return false;
	return !calls_read_clock(&calls, is_policy) &&
		   !(is_policy && (calls.settings != NIL || calls.asks_system_user));
}

/* Is a part of a filter or policy, which may be NULL, an immutable function of some columns? */
bool
check_is_closed(Node *tree, bool is_policy)
{
	return is_closed(tree, is_policy, true);
}

/*
 * Raise an error unless a resolved filter or policy, which may be NULL, can be evaluated from the
 * row alone.
 *
 * A tree can still be open only if its source was saved as one that is never resolved again, and a
 * function has changed since.  A body that names a table may never read it, so that is left for the
 * sandbox to notice.
 */
void
check_tree(Node *tree, bool is_policy)
{
	check_usable(tree);
	(void) check_row_values(tree, tree);
	if (!is_closed(tree, is_policy, false))
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
						errmsg("a function in the filter is no longer immutable"),
						errhint("Subscribe again.")));
}

/*
 * Warn of a new filter's functions of the row that read a setting.  They are labelled IMMUTABLE,
 * or they would not have been left in the resolved tree, and so they will run without the claims.
 */
void
check_warn_of_settings(Node *filter)
{
	foreach_oid(function, tree_functions(filter))
	{
		Calls calls = {0};

		if (catalog_is_builtin(function) || !catalog_function_is_procedural(function))
			continue;
		calls_note_function(&calls, function);
		if (calls.settings != NIL)
			ereport(WARNING, (errmsg("function %s is marked IMMUTABLE, but reads a setting",
									 format_procedure(function)),
							  errdetail("In a filter, it will not see this session's value."),
							  errhint("Mark it STABLE.")));
	}
}
