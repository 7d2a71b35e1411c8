/*
 * record.c
 *	  A durable subscription's rows: writing them in its maker's transaction, and reading them.
 *
 * They are text, so that they mean the same after a dump and restore.  Columns go by the names
 * that they had then; rename.c knows what has become of those.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"
#include "utils/timestamp.h"

#include "live/channel/session.h"
#include "live/durable/record.h"
#include "live/durable/rename.h"
#include "live/filter/objects.h"
#include "live/store/durable.h"
#include "live/subscription/command.h"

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
record_command(Channel *channel, CommandKind kind, int64 subscription, const char *value)
{
	ResultRow row = {0};

	Assert(command_kind_is_stored(kind));
	if (!channel_is_durable(channel))
		return;
	result_add(&row, Int64GetDatum(channel->options.durable_id));
	result_add(&row, Int64GetDatum(U64FromFullTransactionId(GetTopFullTransactionId())));
	result_add(&row, Int64GetDatum(shmem_next_serial()));
	result_add(&row, Int64GetDatum(subscription));
	result_add(&row, CharGetDatum((char) kind));
	result_add_string(&row, value);
	stored_insert(STORED_STEPS, &row);
	command_list_add_store(channel->options.durable_id, stored_int(&row, CALL_XID));
}

/* Have the next result_add call on the row fill this column. */
static ResultRow *
at(ResultRow *row, int column)
{
	row->ncolumns = column;
	return row;
}

void
record_subscription(const Resolving *resolving)
{
	const SubscriptionRequest *request = &resolving->request;
	const TemplateOptions *options = &resolving->options;
	const TableInfo *table = resolving->table;
	const Source *source = &resolving->source;
	List *names = NIL;
	ResultRow row = {0};
	ListCell *cell;

	foreach(cell, source->names)
		if (lfirst(cell) != NULL)
			names = lappend(names, lfirst(cell));

	row.values[SUB_CHANNEL] = Int64GetDatum(request->channel->options.durable_id);
	row.values[SUB_ID] = Int64GetDatum(request->id);
	row.values[SUB_READY] = BoolGetDatum(!options->initial && resolving->dependencies == NIL);
	row.values[SUB_DIGEST] = Int64GetDatum(resolving->digest);
	row.values[SUB_EXPIRES_AT] = TimestampTzGetDatum(request->expires_at);
	result_add_strings_or_null(at(&row, SUB_PARAMS), source->params);
	result_add_strings_or_null(at(&row, SUB_FROZEN), source->frozen);
	row.values[SUB_TBL] = ObjectIdGetDatum(table->relid);
	row.values[SUB_SUBSCRIBER] = ObjectIdGetDatum(request->template->subscriber);
	row.values[SUB_RENEWABLE] = BoolGetDatum(source->renewable);
	row.values[SUB_INITIAL] = BoolGetDatum(options->initial);
	result_add_string(at(&row, SUB_FILTER), source->filter);
	result_add_strings_or_null(at(&row, SUB_NAMES), names);
	if (options->all_columns)
		row.nulls[SUB_COLUMNS] = true;
	else
		result_add_strings(at(&row, SUB_COLUMNS),
						   table_column_names(table->relid, options->payload));
	result_add_strings_or_null(at(&row, SUB_SPLIT_ON),
							   table_column_names(table->relid, options->split_on));
	result_add_string(at(&row, SUB_BIND_ON),
					  options->bind_on != 0 ? get_attname(table->relid, options->bind_on, false)
											: NULL);
	result_add_strings_or_null(at(&row, SUB_CLAIMS),
							   objects_add_notes(source->claims, resolving->resolution.premises));
	row.ncolumns = NUM_SUB_COLUMNS;
	stored_insert(STORED_SUBSCRIPTIONS, &row);
	record_command(request->channel, COMMAND_SUBSCRIBE, request->id, NULL);
}

/* Values that are stored out of line count as different. */
bool
record_same_form(const ResultRow *a, const ResultRow *b)
{
	static const int scalars[] = {SUB_TBL, SUB_SUBSCRIBER, SUB_RENEWABLE, SUB_INITIAL};
	static const int texts[] = {SUB_FILTER,	  SUB_NAMES,   SUB_COLUMNS,
								SUB_SPLIT_ON, SUB_BIND_ON, SUB_CLAIMS};

	for (size_t i = 0; i < lengthof(scalars); i++)
		if (a->values[scalars[i]] != b->values[scalars[i]])
			return false;
	for (size_t i = 0; i < lengthof(texts); i++)
		if (a->nulls[texts[i]] != b->nulls[texts[i]] ||
			(!a->nulls[texts[i]] &&
			 !datumIsEqual(a->values[texts[i]], b->values[texts[i]], false, -1)))
			return false;
	return true;
}

List *
record_strings(const ResultRow *row, int column)
{
	return row->nulls[column] ? NIL : array_strings(row->values[column]);
}

static AttrNumber
find_column(const TableInfo *table, List *renames, const char *name)
{
	AttrNumber attnum = InvalidAttrNumber;

	if (name != NULL)
		attnum = get_attnum(table->relid, rename_follow(renames, table->relid, name));
	if (attnum <= 0)
		ereport(ERROR, (errcode(ERRCODE_UNDEFINED_COLUMN),
						errmsg("a column that the subscription uses has been dropped")));
	return attnum;
}

static Bitmapset *
find_columns(const TableInfo *table, List *renames, List *names)
{
	Bitmapset *columns = NULL;
	ListCell *cell;

	foreach(cell, names)
		columns = bms_add_member(columns, find_column(table, renames, lfirst(cell)));
	return columns;
}

void
record_read_form(const ResultRow *row, const TableInfo *table, List *renames, Resolving *resolving)
{
	List *names = record_strings(row, SUB_NAMES);
	Source *source = &resolving->source;
	ListCell *cell;

	if (names == NIL || linitial(names) == NULL)
		ereport(ERROR,
				(errcode(ERRCODE_DATA_CORRUPTED), errmsg("a stored subscription is damaged")));
	*source = (Source){.saved = true,
					   .renewable = DatumGetBool(row->values[SUB_RENEWABLE]),
					   .names = list_make1(linitial(names)),
					   .claims = record_strings(row, SUB_CLAIMS)};
	source->former = objects_list_vacated(source->claims);
	if (!row->nulls[SUB_FILTER])
		source->filter = TextDatumGetCString(row->values[SUB_FILTER]);
	for_each_from(cell, names, 1)
		source_name_column(&source->names, find_column(table, renames, lfirst(cell)), lfirst(cell));

	resolving->options =
		(TemplateOptions){DatumGetBool(row->values[SUB_INITIAL]), row->nulls[SUB_COLUMNS],
						  find_columns(table, renames, record_strings(row, SUB_COLUMNS)),
						  find_columns(table, renames, record_strings(row, SUB_SPLIT_ON))};
	if (!row->nulls[SUB_BIND_ON])
		resolving->options.bind_on =
			find_column(table, renames, TextDatumGetCString(row->values[SUB_BIND_ON]));
}
