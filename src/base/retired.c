/*
 * retired.c
 *	  Restoring the privileges that a dump gives on functions of an earlier version.
 *
 * pg_dump writes a GRANT or REVOKE for each function of ours whose privileges a DBA has changed,
 * and names it with its arguments.  If that signature is gone, the statement would fail: a strict
 * restore would stop, and any other would leave a function open that the DBA had closed.
 */
#include "postgres.h"

#include "parser/parse_func.h"
#include "parser/parse_type.h"

#include "base/retired.h"
#include "base/sqlcall.h"

typedef struct RetiredFunction
{
	const char *name;
	const char *arguments; /* their types, as the parser spells those in a dump */
	bool extended; /* it has gained arguments, and the function of its name takes its privileges */
} RetiredFunction;

/* test/scenario/upgrade fails if one of the last release is missing here. */
static const RetiredFunction retired_functions[] = {
	{"before_drop_extension", ""},
	{"check_publications", "regclass"},
	{"claim_identities", "regclass,pg_catalog.bool"},
	{"follow_partitions", ""},
	{"follow_renames", ""},
	{"follow_rules", ""},
	{"forget_dropped", ""},
	{"members", "oid[]"},
	{"record_unwatch", "regclass"},
	{"record_watch", "regclass"},
	{"release_identities", ""},
	{"rule_function_versions", "oid"},
	{"sync", "pg_catalog.interval", .extended = true},
};

/* The function that the statement is about, if it has the form that pg_dump gives it. */
static ObjectWithArgs *
granted_function(const Node *statement)
{
	const GrantStmt *grant = (const GrantStmt *) statement;

	if (!IsA(statement, GrantStmt) || grant->targtype != ACL_TARGET_OBJECT ||
		grant->objtype != OBJECT_FUNCTION || list_length(grant->objects) != 1)
		return NULL;
	return linitial_node(ObjectWithArgs, grant->objects);
}

static const RetiredFunction *
find_retired(ObjectWithArgs *function)
{
	if (function == NULL || function->args_unspecified || list_length(function->objname) != 2 ||
		strcmp(strVal(linitial(function->objname)), EXTENSION_SCHEMA) != 0)
		return NULL;
	for (size_t i = 0; i < lengthof(retired_functions); i++)
		if (strcmp(strVal(lsecond(function->objname)), retired_functions[i].name) == 0 &&
			strcmp(TypeNameListToString(function->objargs), retired_functions[i].arguments) == 0 &&
			!OidIsValid(LookupFuncWithArgs(OBJECT_FUNCTION, function, true)))
			return &retired_functions[i];
	return NULL;
}

PlannedStmt *
retired_adapt_grant(PlannedStmt *plan)
{
	const RetiredFunction *retired = find_retired(granted_function(plan->utilityStmt));
	ObjectWithArgs *function;

	if (retired == NULL)
		return plan;
	if (!retired->extended)
		return NULL;
	plan = copyObject(plan);
	function = granted_function(plan->utilityStmt);
	function->objargs = function->objfuncargs = NIL;
	function->args_unspecified = true;
	return plan;
}
