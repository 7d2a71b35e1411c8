/*
 * subscribe.c
 *	  The SQL function subscribe().
 *
 * It runs in a backend, and leaves a pending subscription in the guard index.  The decoder
 * activates that subscription when it reads the commit.
 */
#include "postgres.h"

#include "access/relation.h"
#include "utils/lsyscache.h"
#include "utils/timestamp.h"

#include "base/compat.h"
#include "base/sqlcall.h"
#include "live/channel/session.h"
#include "live/durable/record.h"
#include "live/durable/recover.h"
#include "live/subscription/enter.h"

/* The positions of subscribe()'s arguments. */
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

/*
 * Return the number of the user column with this name, or raise an error that names the argument.
 */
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

/* Return the numbers of the columns that argument n, an array of names, lists. */
static Bitmapset *
find_columns(const TableInfo *table, FunctionCallInfo fcinfo, int n, const char *argument)
{
	Bitmapset *columns = NULL;

	foreach_ptr(char, name, arg_strings(fcinfo, n, argument))
		columns = bms_add_member(columns, find_column(table, name, argument));
	return columns;
}

/* Return the template's options that subscribe()'s arguments give. */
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

/* subscribe(tbl, filter, ...): make a subscription, and return its id. */
Datum
pushidx_subscribe(PG_FUNCTION_ARGS)
{
	Resolving resolving = {0};
	SubscriptionRequest *request = &resolving.request;
	Relation rel;
	const TableInfo *table;

	live_enter_decoding();
	arg_require(fcinfo, ARG_TBL, "tbl");
	resolving.source.filter = arg_string(fcinfo, ARG_FILTER);
	resolving.source.params = arg_strings(fcinfo, ARG_PARAMS, "params");
	request->expires_at =
		PG_ARGISNULL(ARG_EXPIRES_AT) ? DT_NOEND : PG_GETARG_TIMESTAMPTZ(ARG_EXPIRES_AT);

	recover_require_for(arg_string(fcinfo, ARG_CHANNEL));

	/* The lock is kept, so nobody else can alter or unwatch the table before we commit. */
	table = resolve_open_table(PG_GETARG_OID(ARG_TBL), &rel);
	request->channel = session_open_to_subscribe(arg_string(fcinfo, ARG_CHANNEL));
	record_begin(request->channel);
	resolving.options = read_options(table, fcinfo);
	resolve_source(&resolving, rel, table);

	/* A worker may have to resolve the source again, without this session. */
	if (source_needs_member(&resolving.resolution) || channel_is_durable(request->channel) ||
		resolving.source.params != NIL || source_awaits_policy(&resolving.source))
		source_save(&resolving.source, &resolving.resolution);

	request->id = registry_take_id();
	(void) resolve_register(&resolving);
	if (channel_is_durable(request->channel))
		record_subscription(&resolving);
	session_await_commit(request->channel);

	relation_close(rel, NoLock);
	PG_RETURN_INT64(request->id);
}
