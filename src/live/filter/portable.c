/*
 * portable.c
 *	  Deciding which C functions give the same result in a worker as in a session.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "postmaster/bgworker.h"
#include "utils/fmgroids.h"
#include "utils/regproc.h"
#include "utils/syscache.h"

#include "base/compat.h"
#include "base/sqlcall.h"
#include "live/catalog/catalog.h"
#include "live/filter/claims_assume.h"
#include "live/filter/portable.h"
#include "live/sandbox/sandbox.h"

/* clang-format off */

/* The server's STABLE functions that are known to be repeatable.  A star ends a prefix. */
static const char *const stable_functions[] = {
	/* The input, output and arithmetic of types. */
	"any*", "array_*", "bpchar*", "cash_*", "cstring_*", "date*", "domain_*", "enum_*", "extract",
	"generate_series", "in_range", "interval_*", "make_timestamptz", "money", "multirange_*",
	"name*", "numeric", "overlaps", "range_*", "record_*", "text*", "time*", "varchar*", "xml*",

	/* Formatting. */
	"concat*", "convert*", "format", "json*", "length", "quote_*", "row_to_json", "to_char",
	"to_date", "to_json*", "to_number", "to_timestamp",

	/* Text search. */
	"get_current_ts_config", "phraseto_tsquery", "plainto_tsquery", "regconfig*", "regdictionary*",
	"to_ts*", "ts_*", "websearch_to_tsquery",

	/* Facts about values and types. */
	"pg_basetype", "pg_char_to_encoding", "pg_collation_for", "pg_column_size",
	"pg_encoding_to_char", "pg_input_*", "pg_options_to_table", "pg_typeof", "regtypeout",

	/* The subscriber, other roles and the database. */
	"current_database", "current_setting", "current_user", "getdatabaseencoding", "getpgusername",
	"pg_get_userbyid", "pg_has_role", "regrole*", "session_user", "system_user", "to_regrole",
	"version",
};

/* The server's functions that describe the client. */
static const char *const client_functions[] = {
	"inet_client_*", "inet_server_*",
};

/* clang-format on */

/* Does the name match an entry of the list?  An entry that ends in a star matches as a prefix. */
static bool
is_listed(const char *name, const char *const *list, int length)
{
	for (int i = 0; i < length; i++)
	{
		size_t fixed = strcspn(list[i], "*");

		if (strncmp(name, list[i], fixed) == 0 && (list[i][fixed] == '*' || name[fixed] == '\0'))
			return true;
	}
	return false;
}

/*
 * Do the labels of an extension's C function say that it works without a client?
 *
 * Only a superuser can label such a function, so we believe the labels.  A function needs no client
 * if it is PARALLEL SAFE, or if it is IMMUTABLE and not PARALLEL RESTRICTED.  The functions of
 * pushidx pass too, since they make their own checks.
 */
static bool
needs_no_client(Form_pg_proc function)
{
	return function->proparallel == PROPARALLEL_SAFE ||
		   (function->provolatile == PROVOLATILE_IMMUTABLE &&
			function->proparallel != PROPARALLEL_RESTRICTED) ||
		   sql_schema_is_ours(function->pronamespace);
}

/*
 * Is this built-in or C function known to be repeatable?  That means that it is portable, and that
 * its result depends only on its arguments and on settings, roles and definitions whose changes we
 * notice.
 */
bool
portable_is_repeatable(Form_pg_proc function)
{
	if (!catalog_is_builtin(function->oid))
		return needs_no_client(function);
	if (function->provolatile == PROVOLATILE_IMMUTABLE || function->oid == F_PG_SLEEP ||
		function->oid == F_CURRENT_SCHEMA || function->oid == F_CURRENT_SCHEMAS)
		return true;
	return function->provolatile == PROVOLATILE_STABLE &&
		   function->proparallel == PROPARALLEL_SAFE &&
		   is_listed(NameStr(function->proname), stable_functions, lengthof(stable_functions));
}

/* Raise the error for a function that is not portable, or not repeatable. */
void
portable_refuse(Oid function)
{
	ereport(ERROR,
			(errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			 errmsg("the result of function %s cannot be kept true", format_procedure(function)),
			 errdetail("It is not known to give the same result later, in a background worker."),
			 catalog_is_builtin(function)
				 ? errhint("Pass its result as a parameter, or put it in a custom setting.")
				 : errhint("Pass its result as a parameter, or put it in a custom setting.  If it "
						   "needs nothing of the session, mark it PARALLEL SAFE.")));
}

/*
 * Raise an error if this process is one of our workers, and must not run the function.
 *
 * The executor reports each function before its first call, so this catches calls that were hidden
 * at subscribe time, as in dynamic SQL.  Outside the sandbox, a worker runs users' code only for
 * rules, whose triggers may call any function that is not declared to need the session.
 */
void
portable_enforce(Oid function)
{
	HeapTuple tuple;
	Form_pg_proc form;
	bool allowed;

	if (MyBgworkerEntry == NULL || strcmp(MyBgworkerEntry->bgw_library_name, "pushidx") != 0 ||
		(!catalog_is_builtin(function) && catalog_function_is_procedural(function)) ||
		!HeapTupleIsValid(tuple = SearchSysCache1(PROCOID, ObjectIdGetDatum(function))))
		return;
	form = (Form_pg_proc) GETSTRUCT(tuple);
	if (compat_is_system_user(function))
		allowed = claims_adopt_system_user() || !sandbox_is_inside();
	else if (catalog_is_builtin(function))
		allowed = !sandbox_is_inside() ||
				  !is_listed(NameStr(form->proname), client_functions, lengthof(client_functions));
	else
		allowed = (!sandbox_is_inside() && form->proparallel != PROPARALLEL_RESTRICTED) ||
				  needs_no_client(form);
	ReleaseSysCache(tuple);
	if (!allowed)
		portable_refuse(function);
}
