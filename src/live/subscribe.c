/*
 * subscribe.c
 *	  subscribe(): from its arguments to a pending subscription in the guard index.
 */
#include "postgres.h"

#include "access/relation.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/lsyscache.h"
#include "utils/timestamp.h"

#include "base/sqlcall.h"
#include "channel/session.h"
#include "filter/filter.h"
#include "filter/tree.h"
#include "live/batch.h"
#include "live/transaction.h"
#include "live/watch.h"

enum
{
	ARG_TBL,
	ARG_FILTER,
	ARG_PARAMS,
	ARG_COLUMNS,
	ARG_CHANNEL,
	ARG_INITIAL,
	ARG_SPLIT_ON,
	ARG_BIND_ON,
	ARG_EXPIRES_AT
};

PG_FUNCTION_INFO_V1(pushidx_subscribe);

/* The columns are checked later.  This keeps strangers from locking the table. */
static void
require_some_privilege(Oid relid)
{
	if (get_rel_name(relid) == NULL)
		table_report_missing(relid);
	if (pg_class_aclcheck(relid, GetUserId(), ACL_SELECT) != ACLCHECK_OK &&
		pg_attribute_aclcheck_all(relid, GetUserId(), ACL_SELECT, ACLMASK_ANY) != ACLCHECK_OK)
		ereport(ERROR, (errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
						errmsg("permission denied for table %s", get_rel_name(relid)),
						errhint("The subscriber needs SELECT on it.")));
}

static AttrNumber
find_column(const TableInfo *table, const char *name, const char *argument)
{
	AttrNumber attnum = InvalidAttrNumber;

	if (name != NULL && strlen(name) < NAMEDATALEN)
		attnum = get_attnum(table->relid, name);
	if (attnum <= 0)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("column \"%s\" in argument \"%s\" does not exist in table \"%s\"",
							   name != NULL ? name : "NULL", argument, table->name),
						errhint("Give each name exactly as it is stored, without quotes.")));
	return attnum;
}

static Bitmapset *
find_columns(const TableInfo *table, FunctionCallInfo fcinfo, int n, const char *argument)
{
	Bitmapset *columns = NULL;
	ListCell *cell;

	foreach(cell, arg_strings(fcinfo, n, argument))
		columns = bms_add_member(columns, find_column(table, lfirst(cell), argument));
	return columns;
}

static TemplateOptions
read_options(const TableInfo *table, FunctionCallInfo fcinfo)
{
	TemplateOptions options = {0};

	arg_require(fcinfo, ARG_INITIAL, "initial");
	options.initial = PG_GETARG_BOOL(ARG_INITIAL);
	options.all_columns = PG_ARGISNULL(ARG_COLUMNS);
	options.payload = find_columns(table, fcinfo, ARG_COLUMNS, "columns");
	options.split_on = find_columns(table, fcinfo, ARG_SPLIT_ON, "split_on");
	if (!PG_ARGISNULL(ARG_BIND_ON))
		options.bind_on = find_column(table, arg_string(fcinfo, ARG_BIND_ON), "bind_on");
	return options;
}

static void
compile_filter(void *template)
{
	(void) filter_compile(template, table_describe_cached(((Template *) template)->relid));
}

/* Returns false, having done nothing, if the table has no room for the guard's shapes. */
static bool
try_register(const SubscriptionRequest *request)
{
	LiveTable *table;
	bool admitted;

	batch_reserve();
	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	table = registry_find_table(request->template->relid);
	admitted = table == NULL || guard_index_admits(&table->guards, request->guard);
	if (admitted)
	{
		registry_add(request);
		batch_add(STEP_SUBSCRIBE, request->id, InvalidDsaPointer);
	}
	LWLockRelease(&database->lock);
	return admitted;
}

Datum
pushidx_subscribe(PG_FUNCTION_ARGS)
{
	StringInfoData constants;
	SubscriptionRequest request = {.constants = &constants, .expires_at = DT_NOEND};
	Relation rel;
	const TableInfo *table;
	TemplateOptions options;
	Node *tree;

	live_enter_decoding();
	arg_require(fcinfo, ARG_TBL, "tbl");
	request.filter = arg_string(fcinfo, ARG_FILTER);
	request.params = arg_strings(fcinfo, ARG_PARAMS, "params");
	if (!PG_ARGISNULL(ARG_EXPIRES_AT))
		request.expires_at = PG_GETARG_TIMESTAMPTZ(ARG_EXPIRES_AT);

	/* The lock is kept, so nobody else alters or unwatches the table before we commit. */
	require_some_privilege(PG_GETARG_OID(ARG_TBL));
	table = table_lock(PG_GETARG_OID(ARG_TBL), &rel);
	watch_require(table->relid);
	problem_raise(table->problem);
	request.channel = session_open_to_subscribe(arg_string(fcinfo, ARG_CHANNEL));
	options = read_options(table, fcinfo);
	tree = tree_fold(tree_parse(rel, request.filter, request.params));

	initStringInfo(&constants);
	request.template = template_build(table, tree, &options, &constants);
	problem_raise(template_check(request.template, table));

	/* Raise now what the decoder would, such as a function that we may not execute. */
	if (request.template->trust != TRUST_SAFE)
		sandbox_run_inline(compile_filter, request.template);

	request.id = registry_take_id();
	request.guard = guard_choose(tree, request.template, table, true);
	while (!try_register(&request))
		request.guard = guard_choose(tree, request.template, table, false);
	session_await_commit(request.channel);

	relation_close(rel, NoLock);
	PG_RETURN_INT64(request.id);
}
