/*
 * retired.c
 *	  Restoring the privileges that a dump gives on functions of an earlier version.
 *
 * pg_dump writes a GRANT or REVOKE for each function of ours whose privileges a DBA has changed,
 * and names the function with its schema and arguments.  If the function has since been dropped or
 * moved, or has gained an argument, the statement would fail: a strict restore would stop, and any
 * other restore would let users call a function that the DBA had denied them.  So would a new
 * function that does what a denied one does.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "parser/parse_func.h"
#include "parser/parse_type.h"

#include "base/sqlcall.h"
#include "live/ddl/retired.h"
#include "live/durable/update.h"

/* A signature that an earlier version had in schema pushidx, and that neither schema has now. */
typedef struct RetiredFunction
{
	const char *name;
	const char *arguments; /* their types, as the parser spells those in a dump */
	bool extended;		   /* it has gained arguments, and its privileges go to the new signature */
} RetiredFunction;

/* test/scenario/upgrade fails if a signature of the last release is missing here. */
static const RetiredFunction retired_functions[] = {
	{"before_drop_extension", ""},
	{"check_publications", "regclass"},
	{"claim_identities", "regclass,pg_catalog.bool"},
	{"follow_partitions", ""},
	{"follow_renames", ""},
	{"follow_rules", ""},
	{"forget_dropped", ""},
	{"members", "oid[]"},
	{"recall", "regclass,pg_catalog.int4,pg_catalog.int4", .extended = true},
	{"record_unwatch", "regclass"},
	{"record_watch", "regclass"},
	{"release_identities", ""},
	{"rule_function_versions", "oid"},
	{"sync", "pg_catalog.interval", .extended = true},
};

/* Returns the function that a GRANT or REVOKE in pg_dump's form names, and otherwise NULL. */
static ObjectWithArgs *
granted_function(const Node *statement)
{
	const GrantStmt *grant = (const GrantStmt *) statement;

	if (!IsA(statement, GrantStmt) || grant->targtype != ACL_TARGET_OBJECT ||
		grant->objtype != OBJECT_FUNCTION || list_length(grant->objects) != 1)
		return NULL;
	return linitial_node(ObjectWithArgs, grant->objects);
}

static bool
function_exists(ObjectWithArgs *function)
{
	return OidIsValid(LookupFuncWithArgs(OBJECT_FUNCTION, function, true));
}

/*
 * Is this subscribe(), as a dump of 0.1.0 names it?  pg_dump empties the search path, and spells
 * out the names of the arguments.
 */
static bool
is_dumped_subscribe(const ObjectWithArgs *function)
{
	return strcmp(NameListToString(function->objname), EXTENSION_SCHEMA ".subscribe") == 0 &&
		   function->objfuncargs != NIL &&
		   linitial_node(FunctionParameter, function->objfuncargs)->name != NULL &&
		   *namespace_search_path == '\0' && update_came_from_old_dump();
}

/* Make a GRANT or REVOKE cover the functions for queries too, which 0.1.0 did not have. */
static void
add_query_functions(GrantStmt *grant)
{
	static char *const names[] = {"subscribe_query", "alter_subscription", "explain_subscription",
								  "mark"};

	for (size_t i = 0; i < lengthof(names); i++)
	{
		ObjectWithArgs *function = makeNode(ObjectWithArgs);

		function->objname = list_make2(makeString(EXTENSION_SCHEMA), makeString(names[i]));
		function->args_unspecified = true;
		grant->objects = lappend(grant->objects, function);
	}
}

/*
 * Returns the utility statement to run in place of the given one, which is usually the same.
 * Returns NULL for a GRANT or REVOKE on a function that is gone, since that has nothing to do.
 */
PlannedStmt *
retired_adapt_grant(PlannedStmt *plan)
{
	ObjectWithArgs *function = granted_function(plan->utilityStmt);
	PlannedStmt *adapted;

	if (function != NULL && is_dumped_subscribe(function))
	{
		adapted = copyObject(plan);
		add_query_functions(castNode(GrantStmt, adapted->utilityStmt));
		return adapted;
	}
	if (function == NULL || function->args_unspecified || list_length(function->objname) != 2 ||
		strcmp(strVal(linitial(function->objname)), EXTENSION_SCHEMA) != 0 ||
		function_exists(function))
		return plan;

	adapted = copyObject(plan);
	function = granted_function(adapted->utilityStmt);
	for (size_t i = 0; i < lengthof(retired_functions); i++)
		if (strcmp(strVal(lsecond(function->objname)), retired_functions[i].name) == 0 &&
			strcmp(TypeNameListToString(function->objargs), retired_functions[i].arguments) == 0)
		{
			function->objargs = function->objfuncargs = NIL;
			function->args_unspecified = true;
			return retired_functions[i].extended ? adapted : NULL;
		}

	/* Version 0.1.0 had its internal functions in schema pushidx too. */
	linitial(function->objname) = makeString(INTERNAL_SCHEMA);
	return function_exists(function) ? adapted : plan;
}
