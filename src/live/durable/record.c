/*
 * record.c
 *	  Writing the rows of durable subscriptions and their commands, and reading subscriptions back.
 *
 * The rows are written in the transaction that subscribes, binds and so on, and the recovery worker
 * reads them.  They hold text, so that they mean the same after a dump and restore.  Columns go by
 * the names that they had at the time, and rename.c knows what has become of those names.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"
#include "utils/timestamp.h"

#include "base/compat.h"
#include "live/channel/session.h"
#include "live/durable/record.h"
#include "live/durable/rename.h"
#include "live/filter/objects.h"
#include "live/store/durable.h"

/*
 * Prepare for a command on a channel.  If the channel is durable, raise an error unless the
 * transaction may write and the channel still exists, and keep it from being dropped.
 */
void
record_begin(Channel *channel)
{
	if (!channel_is_durable(channel))
		return;
	PreventCommandIfReadOnly("a change to a durable channel");
	if (!durable_hold(channel->options.durable_id))
		session_report_missing(NameStr(channel->name));
}

/* Return a row of this many columns, all of them NULL. */
static ResultRow
null_row(int ncolumns)
{
	ResultRow row = {ncolumns};

	memset(row.nulls, true, sizeof(row.nulls));
	return row;
}

static void
set_value(ResultRow *row, int column, Datum value)
{
	row->values[column] = value;
	row->nulls[column] = false;
}

/* Like stored_set_strings(), but an empty list makes the column NULL. */
static void
set_strings(ResultRow *row, int column, List *strings)
{
	stored_set_strings(row, column, strings);
	row->nulls[column] = strings == NIL;
}

/*
 * Add a command to durable_steps, given a row that has its arguments.  It stays there until the
 * decoder has reached this transaction's commit and the channel has been stored that far.
 */
static void
insert_step(const Channel *channel, CommandKind kind, int64 subject, ResultRow *row)
{
	int64 xid = U64FromFullTransactionId(GetTopFullTransactionId());

	Assert(command_kind_is_stored(kind));
	set_value(row, STEP_CHANNEL, Int64GetDatum(channel->options.durable_id));
	set_value(row, STEP_XID, Int64GetDatum(xid));
	set_value(row, STEP_POSITION, Int64GetDatum(shmem_next_serial()));
	set_value(row, STEP_SUBSCRIPTION, Int64GetDatum(subject));
	set_value(row, STEP_KIND, CharGetDatum((char) kind));
	stored_insert(STORED_STEPS, row);
	command_list_add_store(channel->options.durable_id, xid);
}

/* If the channel is durable, store a command.  The value may be NULL. */
void
record_command(Channel *channel, CommandKind kind, int64 subscription, const char *value)
{
	ResultRow row;

	if (!channel_is_durable(channel))
		return;
	row = null_row(NUM_STEP_COLUMNS);
	stored_set_string(&row, STEP_VALUE, value);
	insert_step(channel, kind, subscription, &row);
}

/* Likewise for an alteration.  The arguments are those of command_list_add_alteration(). */
void
record_alteration(Channel *channel, int64 subscription, const SelectSource *source, int parts,
				  const TimestampTz *expires_at)
{
	ResultRow row = null_row(NUM_STEP_COLUMNS);

	if (!channel_is_durable(channel))
		return;
	if (parts & TERMS_BIT(TERMS_PARAMS))
		stored_set_strings(&row, STEP_PARAMS, source->params);
	if (parts & TERMS_BIT(TERMS_CLAIMS))
		stored_set_strings(&row, STEP_CLAIMS, source->claims);
	if (parts & TERMS_BIT(TERMS_FROZEN))
	{
		stored_set_strings(&row, STEP_FROZEN, source->frozen);
		set_value(&row, STEP_RENEWABLE, BoolGetDatum(source->renewable));
	}
	if (expires_at != NULL)
		set_value(&row, STEP_EXPIRES_AT, TimestampTzGetDatum(*expires_at));
	insert_step(channel, COMMAND_ALTER, subscription, &row);
}

/* Begin a row of durable_subscriptions, with the columns that filters and queries fill alike. */
static ResultRow
new_subscription_row(const SubscriptionRequest *request)
{
	ResultRow row = null_row(NUM_SUB_COLUMNS);

	set_value(&row, SUB_CHANNEL, Int64GetDatum(request->channel->options.durable_id));
	set_value(&row, SUB_ID, Int64GetDatum(request->id));
	set_value(&row, SUB_EXPIRES_AT, TimestampTzGetDatum(request->expires_at));
	return row;
}

/* Put what a query's trial has found in its row of durable_subscriptions. */
void
record_findings(ResultRow *row, const SelectSource *source)
{
	stored_set_strings(row, SUB_NAMES, objects_add_notes(NIL, source->premises));
	set_strings(row, SUB_SETTINGS, source->settings);
}

/* If the channel is durable, store a new subscription to a query, with its subscribe command. */
void
record_query(const SubscriptionRequest *request, const SelectSource *source)
{
	ResultRow row = new_subscription_row(request);

	if (!channel_is_durable(request->channel))
		return;
	set_value(&row, SUB_READY, BoolGetDatum(false));
	set_value(&row, SUB_DIGEST, Int64GetDatum(0));
	set_strings(&row, SUB_PARAMS, source->params);
	set_value(&row, SUB_SUBSCRIBER, ObjectIdGetDatum(source->role));
	set_value(&row, SUB_RENEWABLE, BoolGetDatum(true));
	set_value(&row, SUB_INITIAL, BoolGetDatum(true));
	stored_set_string(&row, SUB_FILTER, source->text);
	if (source->has_key)
		stored_set_strings(&row, SUB_COLUMNS, source->key);
	set_strings(&row, SUB_CLAIMS, source->claims);
	set_value(&row, SUB_PACE, Int64GetDatum(source->pace));
	record_findings(&row, source);

	stored_insert(STORED_SUBSCRIPTIONS, &row);
	record_command(request->channel, COMMAND_SUBSCRIBE, request->id, NULL);
}

/* Store a newly resolved subscription of a durable channel, with its subscribe command. */
void
record_subscription(const Resolving *resolving)
{
	const SubscriptionRequest *request = &resolving->request;
	const TemplateOptions *options = &resolving->options;
	const Source *source = &resolving->source;
	Oid relid = resolving->table->relid;
	List *names = NIL;
	ResultRow row = new_subscription_row(request);

	foreach_ptr(char, name, source->names)
		if (name != NULL)
			names = lappend(names, name);

	set_value(&row, SUB_READY, BoolGetDatum(!options->initial));
	set_value(&row, SUB_DIGEST, Int64GetDatum(resolving->digest));
	set_value(&row, SUB_RESOLVED_AT, TimestampTzGetDatum(GetCurrentTransactionStartTimestamp()));
	set_strings(&row, SUB_PARAMS, source->params);
	set_strings(&row, SUB_FROZEN, source->frozen);
	set_value(&row, SUB_TBL, ObjectIdGetDatum(relid));
	set_value(&row, SUB_SUBSCRIBER, ObjectIdGetDatum(request->template->subscriber));
	set_value(&row, SUB_RENEWABLE, BoolGetDatum(source->renewable));
	set_value(&row, SUB_INITIAL, BoolGetDatum(options->initial));
	stored_set_string(&row, SUB_FILTER, source->filter);
	set_strings(&row, SUB_NAMES, names);
	set_strings(&row, SUB_SPLIT_ON, table_column_names(relid, options->split_on));
	stored_set_string(&row, SUB_BIND_ON,
					  options->bind_on != 0 ? get_attname(relid, options->bind_on, false) : NULL);
	set_strings(&row, SUB_CLAIMS,
				objects_add_notes(source->claims, resolving->resolution.premises));

	/* Here NULL stands for all columns, so an empty list has to be stored as an empty array. */
	if (!options->all_columns)
		stored_set_strings(&row, SUB_COLUMNS, table_column_names(relid, options->payload));

	stored_insert(STORED_SUBSCRIPTIONS, &row);
	record_command(request->channel, COMMAND_SUBSCRIBE, request->id, NULL);
}

/*
 * True if two rows of durable_subscriptions have the same form.  Values are compared as they are
 * stored, so equal values that are TOASTed out of line count as different, which is harmless.
 */
bool
record_same_form(const ResultRow *a, const ResultRow *b)
{
	static const int scalars[] = {SUB_TBL, SUB_SUBSCRIBER, SUB_RENEWABLE, SUB_INITIAL};
	static const int texts[] = {SUB_FILTER,	  SUB_NAMES,   SUB_COLUMNS,
								SUB_SPLIT_ON, SUB_BIND_ON, SUB_CLAIMS};

	if (stored_is_query(a) != stored_is_query(b))
		return false;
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

/* Returns the elements of a text[] column, or NIL if it is NULL. */
List *
record_strings(const ResultRow *row, int column)
{
	return row->nulls[column] ? NIL : array_strings(row->values[column]);
}

/* Returns the number of the column that had this name before the renames, or raises an error. */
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

/* Like find_column(), for a list of names. */
static Bitmapset *
find_columns(const TableInfo *table, List *renames, List *names)
{
	Bitmapset *columns = NULL;

	foreach_ptr(char, name, names)
		columns = bms_add_member(columns, find_column(table, renames, name));
	return columns;
}

/*
 * Fill in the source and the options of a Resolving from the form of a stored subscription.  The
 * renames are those since it was made.  The caller adds the id, the expiry and the parameters.
 */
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
					   .filter = stored_string(row, SUB_FILTER),
					   .names = list_make1(linitial(names)),
					   .claims = record_strings(row, SUB_CLAIMS)};
	source->former = objects_list_vacated(source->claims);
	for_each_from(cell, names, 1)
		source_name_column(&source->names, find_column(table, renames, lfirst(cell)), lfirst(cell));

	resolving->options =
		(TemplateOptions){DatumGetBool(row->values[SUB_INITIAL]), row->nulls[SUB_COLUMNS],
						  find_columns(table, renames, record_strings(row, SUB_COLUMNS)),
						  find_columns(table, renames, record_strings(row, SUB_SPLIT_ON))};
	if (!row->nulls[SUB_BIND_ON])
		resolving->options.bind_on = find_column(table, renames, stored_string(row, SUB_BIND_ON));
}
