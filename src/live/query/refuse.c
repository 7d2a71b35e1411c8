/*
 * refuse.c
 *	  Refusing a query whose result could change with nothing to tell of it.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "catalog/pg_class.h"
#include "catalog/pg_proc.h"
#include "nodes/nodeFuncs.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/regproc.h"

#include "base/compat.h"
#include "base/sqlcall.h"
#include "live/catalog/catalog.h"
#include "live/filter/portable.h"
#include "live/filter/table.h"
#include "live/query/refuse.h"
#include "live/watch/mark.h"

static void
refuse(const char *what, const char *hint)
{
	ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED), errmsg("a live query cannot %s", what),
					errhint("%s", hint)));
}

/* Return the one statement of a raw parse, which must be a SELECT that makes no table. */
RawStmt *
refuse_unless_select(List *statements)
{
	RawStmt *raw = list_length(statements) == 1 ? linitial(statements) : NULL;

	if (raw == NULL)
		ereport(ERROR, (errcode(ERRCODE_SYNTAX_ERROR), errmsg("a live query must be one statement"),
						errhint("Subscribe to each SELECT by itself.")));
	if (!IsA(raw->stmt, SelectStmt))
		refuse("be anything but a SELECT",
			   "Subscribe to a SELECT, and run other statements as usual.");
	return raw;
}

/* Refuse a function that acts on the session, or that exists only in one session. */
static bool
check_function(Oid function, void *context)
{
	Oid schema = catalog_is_builtin(function) ? InvalidOid : get_func_namespace(function);

	if (function == F_SET_CONFIG ||
		(OidIsValid(schema) && func_volatile(function) == PROVOLATILE_VOLATILE &&
		 sql_schema_is_ours(schema)))
		refuse(psprintf("call %s", format_procedure(function)),
			   "Call the function first, and pass its result as a parameter.");
	if (OidIsValid(schema) && isAnyTempNamespace(schema))
		refuse(psprintf("call temporary function %s", format_procedure(function)),
			   "Create it in an ordinary schema.");
	return false;
}

/* Walker for refuse_unrepeatable_query(). */
static bool
check_node(Node *node, void *context)
{
	const RangeTblEntry *entry = (const RangeTblEntry *) node;
	Query *query = (Query *) node;

	if (node == NULL)
		return false;
	if (IsA(node, RangeTblEntry))
	{
		if (entry->tablesample != NULL)
			refuse("sample rows", "Leave out TABLESAMPLE.");
		if (OidIsValid(entry->relid) && get_rel_persistence(entry->relid) == RELPERSISTENCE_TEMP)
			refuse(psprintf("read temporary relation \"%s\"", get_rel_name(entry->relid)),
				   "Create it in an ordinary schema.");
		return false;
	}
	if (!IsA(node, Query))
		return check_functions_in_node(node, check_function, NULL) ||
			   expression_tree_walker(node, check_node, NULL);

	if (query->commandType != CMD_SELECT)
		refuse("write", "Leave out INTO, and any INSERT, UPDATE, DELETE or MERGE.");
	if (query->rowMarks != NIL)
		refuse("lock rows", "Leave out FOR UPDATE and FOR SHARE.");
	return query_tree_walker(query, check_node, NULL, QTW_EXAMINE_RTES_BEFORE);
}

/* Refuse a query that writes, locks or samples rows, or uses a temporary object. */
void
refuse_unrepeatable_query(Query *query)
{
	(void) check_node((Node *) query, NULL);
}

/* Refuse a call of a function that is random, or describes the connection or the server. */
void
refuse_unrepeatable_calls(const Calls *calls)
{
	if (OidIsValid(calls->unrepeatable))
		portable_refuse(calls->unrepeatable);
}

/* Likewise for all that a run has done, which includes the statements of its functions. */
void
refuse_unrepeatable_run(const Recording *recording)
{
	if (recording->samples)
		refuse("sample rows", "Call a function without TABLESAMPLE.");
	refuse_unrepeatable_calls(&recording->calls);
}

/* Refuse Reads of tables that cannot be watched.  If any are not watched, list them all. */
void
refuse_unwatched(List *reads)
{
	List *unwatched = NIL;
	StringInfoData calls;

	foreach_ptr(const Read, table_read, reads)
	{
		const TableInfo *table = table_describe_cached(table_read->relid);

		if (table->is_view)
			continue;
		problem_raise(table->problem);
		if (!mark_has_watch(table->relid))
			unwatched = list_append_unique_oid(unwatched, table->relid);
	}
	if (unwatched == NIL)
		return;

	initStringInfo(&calls);
	foreach_oid(relid, unwatched)
		appendStringInfo(&calls, "%spushidx.watch(%s)", calls.len > 0 ? ", " : "",
						 quote_literal_cstr(DatumGetCString(
							 DirectFunctionCall1(regclassout, ObjectIdGetDatum(relid)))));
	ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					errmsg("table \"%s\" is not watched", get_rel_name(linitial_oid(unwatched))),
					errhint("Have the owner run SELECT %s.", calls.data)));
}
