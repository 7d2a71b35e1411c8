/*
 * script.c
 *	  Calling the install script's functions, and the settings that a rule's text needs.
 */
#include "postgres.h"

#include "catalog/pg_collation.h"
#include "utils/guc.h"
#include "utils/snapmgr.h"

#include "live/sandbox/sandbox.h"
#include "rule/script.h"

/*
 * Call one of the install script's functions by name, and return its result, or zero for NULL.
 *
 * A STABLE function sees the catalogs as they are now, at any isolation level.  A VOLATILE one may
 * get the transaction's older snapshot, so it must not read the catalogs.
 */
Datum
script_call(const char *function, const ResultRow *arguments)
{
	LOCAL_FCINFO(call, MAX_RESULT_COLUMNS);
	FmgrInfo info;
	Datum result;

	fmgr_info(sql_function(function), &info);
	InitFunctionCallInfoData(*call, &info, arguments->ncolumns, DEFAULT_COLLATION_OID, NULL, NULL);
	for (int i = 0; i < arguments->ncolumns; i++)
		call->args[i] = (NullableDatum){arguments->values[i], arguments->nulls[i]};
	PushActiveSnapshot(GetLatestSnapshot());
	result = FunctionCallInvoke(call);
	PopActiveSnapshot();
	return call->isnull ? 0 : result;
}

/* Change a setting until the current GUC nest level ends. */
void
script_set(const char *name, const char *value)
{
	(void) set_config_option(name, value, PGC_USERSET, PGC_S_SESSION, GUC_ACTION_SAVE, true, 0,
							 false);
}

/*
 * Fix the settings under which a rule's SQL text is written and run, so that it always means the
 * same.  Returns the nest level to pass to AtEOXact_GUC().
 */
int
script_pin_settings(void)
{
	int level = sandbox_pin_settings();

	script_set("search_path", "pg_catalog, pg_temp");
	script_set("array_nulls", "on");
	script_set("standard_conforming_strings", "on");
	script_set("transform_null_equals", "off");
	return level;
}
