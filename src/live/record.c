/*
 * record.c
 *	  A durable subscription's rows: writing them in its maker's transaction, and reading them.
 *
 * They are text, so that they mean the same after a dump and restore.  A filter goes on calling
 * a column by the name that it had; the name that it has now is kept beside that.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/namespace.h"
#include "commands/event_trigger.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"
#include "utils/timestamp.h"

#include "channel/durable.h"
#include "channel/session.h"
#include "live/batch.h"
#include "live/record.h"

PG_FUNCTION_INFO_V1(pushidx_follow_renames);

void
record_begin(Channel *channel)
{
	if (!channel_is_durable(channel))
		return;
	PreventCommandIfReadOnly("a change to a durable channel");
	if (!durable_hold(channel->options.durable_id))
		session_report_missing(NameStr(channel->name));
}

void
record_step(Channel *channel, char kind, int64 subscription, const char *value)
{
	ResultRow row = {0};

	if (!channel_is_durable(channel))
		return;
	result_add(&row, Int64GetDatum(channel->options.durable_id));
	result_add(&row, Int64GetDatum(U64FromFullTransactionId(GetTopFullTransactionId())));
	result_add(&row, Int64GetDatum(shmem_next_serial()));
	result_add(&row, Int64GetDatum(subscription));
	result_add(&row, CharGetDatum(kind));
	result_add_string(&row, value);
	stored_insert(STORED_STEPS, &row);
	batch_add_store(channel->options.durable_id, stored_int(&row, CALL_XID));
}

static void
add_list(ResultRow *row, List *strings)
{
	if (strings != NIL)
		result_add_strings(row, strings);
	else
		result_add_if(row, false, 0);
}

static char *
column_name(const TableInfo *table, int attnum)
{
	return NameStr(TupleDescAttr(table->desc, attnum - 1)->attname);
}

static List *
column_names(const TableInfo *table, const Bitmapset *columns)
{
	List *names = NIL;
	int attnum = -1;

	while ((attnum = bms_next_member(columns, attnum)) >= 0)
		names = lappend(names, column_name(table, attnum));
	return names;
}

void
record_subscription(const Enrolment *enrolment)
{
	const SubscriptionRequest *request = &enrolment->request;
	const TemplateOptions *options = &enrolment->options;
	const TableInfo *table = enrolment->table;
	const Source *source = &enrolment->source;
	List *names = NIL;
	ResultRow row = {0};
	ListCell *cell;

	foreach(cell, source->names)
		if (lfirst(cell) != NULL)
			names = lappend(names, lfirst(cell));

	result_add(&row, Int64GetDatum(request->channel->options.durable_id));
	result_add(&row, Int64GetDatum(request->id));
	result_add(&row, BoolGetDatum(!options->initial && enrolment->sentinels == NIL));
	result_add(&row, Int64GetDatum(enrolment->digest));
	result_add(&row, TimestampTzGetDatum(request->expires_at));
	add_list(&row, source->params);
	add_list(&row, source->frozen);
	result_add(&row, ObjectIdGetDatum(table->relid));
	result_add(&row, ObjectIdGetDatum(request->template->subscriber));
	result_add(&row, BoolGetDatum(source->renewable));
	result_add(&row, BoolGetDatum(options->initial));
	result_add_string(&row, source->filter);
	add_list(&row, names);
	add_list(&row, list_copy_tail(names, 1));
	if (options->all_columns)
		add_list(&row, NIL);
	else
		result_add_strings(&row, column_names(table, options->payload));
	add_list(&row, column_names(table, options->split_on));
	result_add_string(&row, options->bind_on != 0 ? column_name(table, options->bind_on) : NULL);
	add_list(&row, source->claims);
	stored_insert(STORED_SUBSCRIPTIONS, &row);
	record_step(request->channel, CALL_SUBSCRIBE, request->id, NULL);
}

/* Values that are stored out of line count as different. */
bool
record_same_form(const ResultRow *a, const ResultRow *b)
{
	for (int i = SUB_TBL; i < NUM_SUB_COLUMNS; i++)
		if (a->nulls[i] != b->nulls[i] ||
			(!a->nulls[i] && !datumIsEqual(a->values[i], b->values[i], i < SUB_FILTER,
										   i < SUB_FILTER ? (int) sizeof(Datum) : -1)))
			return false;
	return true;
}

List *
record_strings(const ResultRow *row, int column)
{
	return row->nulls[column] ? NIL : array_strings(row->values[column]);
}

static AttrNumber
find_column(const TableInfo *table, const char *name)
{
	AttrNumber attnum = name != NULL ? get_attnum(table->relid, name) : InvalidAttrNumber;

	if (attnum <= 0)
		ereport(ERROR, (errcode(ERRCODE_UNDEFINED_COLUMN),
						errmsg("a column that the subscription uses has been dropped")));
	return attnum;
}

static Bitmapset *
find_columns(const TableInfo *table, List *names)
{
	Bitmapset *columns = NULL;
	ListCell *cell;

	foreach(cell, names)
		columns = bms_add_member(columns, find_column(table, lfirst(cell)));
	return columns;
}

void
record_read_form(const ResultRow *row, const TableInfo *table, Enrolment *enrolment)
{
	List *then = record_strings(row, SUB_NAMES_THEN);
	List *now = record_strings(row, SUB_NAMES_NOW);
	Source *source = &enrolment->source;
	ListCell *cell;

	if (list_length(then) != list_length(now) + 1 || linitial(then) == NULL)
		ereport(ERROR,
				(errcode(ERRCODE_DATA_CORRUPTED), errmsg("a stored subscription is damaged")));
	*source = (Source){.saved = true,
					   .renewable = DatumGetBool(row->values[SUB_RENEWABLE]),
					   .names = list_make1(linitial(then)),
					   .claims = record_strings(row, SUB_CLAIMS)};
	if (!row->nulls[SUB_FILTER])
		source->filter = TextDatumGetCString(row->values[SUB_FILTER]);
	foreach(cell, now)
		source_name_column(&source->names, find_column(table, lfirst(cell)),
						   list_nth(then, foreach_current_index(cell) + 1));

	enrolment->options =
		(TemplateOptions){DatumGetBool(row->values[SUB_INITIAL]), row->nulls[SUB_COLUMNS],
						  find_columns(table, record_strings(row, SUB_COLUMNS)),
						  find_columns(table, record_strings(row, SUB_SPLIT_ON))};
	if (!row->nulls[SUB_BIND_ON])
		enrolment->options.bind_on =
			find_column(table, TextDatumGetCString(row->values[SUB_BIND_ON]));
}

/* An event trigger. */
Datum
pushidx_follow_renames(PG_FUNCTION_ARGS)
{
	RenameStmt *rename;
	Oid relid;

	if (!CALLED_AS_EVENT_TRIGGER(fcinfo))
		elog(ERROR, "not fired by event trigger manager");
	rename = (RenameStmt *) ((EventTriggerData *) fcinfo->context)->parsetree;
	if (IsA(rename, RenameStmt) && rename->renameType == OBJECT_COLUMN &&
		OidIsValid(relid = RangeVarGetRelid(rename->relation, NoLock, true)))
		(void) OidFunctionCall3(sql_function("record_rename"), ObjectIdGetDatum(relid),
								CStringGetTextDatum(rename->subname),
								CStringGetTextDatum(rename->newname));
	PG_RETURN_VOID();
}
