/*
 * check.c
 *	  Refusing a resolved tree that is not an immutable function of the row.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/namespace.h"
#include "catalog/pg_language.h"
#include "catalog/pg_proc.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parser.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/regproc.h"
#include "utils/syscache.h"

#include "base/compat.h"
#include "live/catalog/catalog.h"
#include "live/filter/calls.h"
#include "live/filter/check.h"
#include "live/filter/tree.h"
#include "live/sandbox/trust.h"

/* Walker for a raw parse tree that refuses any table.  The context is the function's name. */
static bool
refuse_named_table(Node *node, void *context)
{
	if (node == NULL)
		return false;
	if (IsA(node, RangeVar) && OidIsValid(RangeVarGetRelid((RangeVar *) node, NoLock, true)))
		sandbox_refuse_table(((RangeVar *) node)->relname, context);
	return raw_expression_tree_walker(node, refuse_named_table, context);
}

/* Likewise for an analyzed tree. */
static bool
refuse_parsed_table(Node *node, void *context)
{
	if (node == NULL)
		return false;
	if (IsA(node, Query))
		return query_tree_walker((Query *) node, refuse_parsed_table, context,
								 QTW_EXAMINE_RTES_BEFORE);
	if (!IsA(node, RangeTblEntry))
		return expression_tree_walker(node, refuse_parsed_table, context);
	if (((RangeTblEntry *) node)->rtekind == RTE_RELATION)
		sandbox_refuse_table(get_rel_name(((RangeTblEntry *) node)->relid), context);
	return false;
}

/*
 * Refuse an SQL function whose body names a table.  The sandbox would catch the read at the first
 * change, but this way the subscriber gets the error at once.
 */
static void
refuse_tables_in_body(HeapTuple function)
{
	char *name = NameStr(((Form_pg_proc) GETSTRUCT(function))->proname);
	bool isnull;
	Datum body = SysCacheGetAttr(PROCOID, function, Anum_pg_proc_prosqlbody, &isnull);

	if (!isnull)
	{
		(void) refuse_parsed_table(stringToNode(TextDatumGetCString(body)), name);
		return;
	}
	body = SysCacheGetAttr(PROCOID, function, Anum_pg_proc_prosrc, &isnull);
	foreach_node(RawStmt, statement, raw_parser(TextDatumGetCString(body), RAW_PARSE_DEFAULT))
		if (IsA(statement->stmt, SelectStmt))
			(void) refuse_named_table(statement->stmt, name);
}

/*
 * Refuse a function that reads a table, is not immutable, or is temporary.  A temporary function
 * belongs to one session, and may not be used from a worker.
 */
static bool
check_row_function(Oid function, void *context)
{
	HeapTuple tuple = SearchSysCache1(PROCOID, ObjectIdGetDatum(function));
	Form_pg_proc form;

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for function %u", function);
	form = (Form_pg_proc) GETSTRUCT(tuple);

	if (form->prolang == SQLlanguageId && !catalog_is_builtin(function))
		refuse_tables_in_body(tuple);
	if (form->provolatile != PROVOLATILE_IMMUTABLE)
		ereport(ERROR,
				(errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				 errmsg("function %s depends on the row but is not immutable",
						format_procedure(function)),
				 errdetail("Its result could change while the row stays the same."),
				 errhint("Cast the other operand to the column's own type, or use an "
						 "IMMUTABLE function.  To look values up, write column IN (SELECT ...).")));
	if (isAnyTempNamespace(form->pronamespace))
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
						errmsg("function %s is temporary", format_procedure(function)),
						errhint("Create it in an ordinary schema.")));
	ReleaseSysCache(tuple);
	return false;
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

/*
 * Walker that applies the checks above.  It also refuses system columns and whole-row references,
 * which the decoder's rows lack.  Only a policy can have them here, since parse.c refuses them in a
 * filter.
 */
static bool
check_row_node(Node *node, void *tree)
{
	if (node == NULL)
		return false;
	if (IsA(node, Var) && ((Var *) node)->varattno <= 0)
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
						errmsg("a policy uses a system column or the whole row"),
						errhint("Name the table's own columns.")));
	if (tree_node_fixes_row_layout(node))
		check_row_value(exprType(node), tree);
	(void) check_functions_in_node(node, check_row_function, NULL);
	return expression_tree_walker(node, check_row_node, tree);
}

/*
 * Refuse users' functions whose bodies show that their IMMUTABLE label is false.
 *
 * The decoder has neither the subscriber's session nor their claims.  If a policy's function read a
 * setting there, it could let through other rows than the subscriber's SELECT does.
 */
static void
check_bodies(Node *tree, bool is_policy)
{
	Calls calls = {0};

	calls_inspect_tree(&calls, tree);
	if (calls_read_clock(&calls, is_policy))
		calls_refuse_clock();
	if (is_policy && (calls.settings != NIL || calls.asks_system_user))
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
						errmsg("a policy applies a function to the row that reads a setting "
							   "or system_user"),
						errdetail("The function is marked IMMUTABLE, but is not."),
						errhint("Read the setting in the policy, and pass it as an argument.")));
}

/*
 * Raise an error unless a resolved filter or policy, which may be NULL, depends on the row alone.
 */
void
check_tree(Node *tree, bool is_policy)
{
	(void) check_row_node(tree, tree);
	if (contain_mutable_functions(tree))
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
						errmsg("what depends on the row in a filter or policy must be immutable"),
						errhint("Use only what an index expression could.")));
	if (trust_expression(tree) == TRUST_PROCEDURAL)
		check_bodies(tree, is_policy);
}
