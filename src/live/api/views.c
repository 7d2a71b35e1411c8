/*
 * views.c
 *	  The SQL functions behind the views subscriptions, channels and guard_stats, which are
 *	  list_subscriptions(), list_channels() and list_guard_stats(); and also memory_usage() and
 *	  system_memory_limit().
 *
 * They run in a backend.  Privileges cannot be checked under Database.lock, and that lock must not
 * be held for long, so each function first copies what it needs.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "utils/timestamp.h"

#include "base/compat.h"
#include "base/local.h"
#include "base/settings.h"
#include "base/sqlcall.h"
#include "live/channel/session.h"
#include "live/durable/recover.h"
#include "live/store/durable.h"
#include "live/subscription/enter.h"
#include "live/subscription/live_query.h"
#include "live/subscription/registry.h"

/* One row of the channels view, before the user's right to see it has been checked. */
typedef struct ChannelSummary
{
	dsa_pointer pointer; /* for session_may_manage(); invalid if the channel is durable */
	char *name;			 /* NULL for a connection's own channel */
	Oid owner;
	int64 subscriptions;
	int64 resets;
	QueueUsage usage;
	bool durable;
} ChannelSummary;

PG_FUNCTION_INFO_V1(pushidx_list_subscriptions);
PG_FUNCTION_INFO_V1(pushidx_list_channels);
PG_FUNCTION_INFO_V1(pushidx_list_guard_stats);
PG_FUNCTION_INFO_V1(pushidx_memory_usage);
PG_FUNCTION_INFO_V1(pushidx_system_memory_limit);

/*
 * Begin a function's result set.  First wait a little for the recovery worker, and for the decoder
 * to apply this session's commands, so that the user sees their effect.
 */
static void
begin_view(FunctionCallInfo fcinfo)
{
	live_enter();
	recover_await_briefly();
	live_await_own_commands();
	InitMaterializedSRF(fcinfo, 0);
}

/* The value of the subscriptions view's column "state". */
static const char *
state_name(const Subscription *sub)
{
	if (sub->state == SUBSCRIPTION_PENDING)
		return "pending";
	if (sub->state == SUBSCRIPTION_STALE)
		return subscription_member(sub)->holds_rows ? "live" : "loading";
	return sub->place == PLACE_SETTLED && sub->state != SUBSCRIPTION_LOADING ? "live" : "loading";
}

static Datum
interval_datum(int64 microseconds)
{
	Interval *interval = palloc0(sizeof(Interval));

	interval->time = microseconds;
	return IntervalPGetDatum(interval);
}

/* Append the view's columns from "pace" on.  They are NULL for a filter that is never run. */
static void
describe_runs(const Subscription *sub, ResultRow *row)
{
	const QueryMember *member = subscription_member(sub);
	const LiveQuery *query = subscription_query(sub);
	int64 pace = query != NULL ? query->pace : member != NULL ? terms_pace(&member->terms) : 0;
	RunTotals totals = member != NULL ? member_totals(member) : (RunTotals){0};

	result_add_if(row, pace > 0, interval_datum(pace));
	result_add_if(row, member != NULL, Int64GetDatum(totals.runs));
	result_add_if(row, member != NULL, interval_datum(totals.time));
}

/* Append the view's columns from "tbl" to "query", for a subscription to a filter. */
static void
describe_filter(const Subscription *sub, ResultRow *row)
{
	const QueryMember *member = subscription_member(sub);
	const char *text =
		DsaPointerIsValid(sub->filter) ? intern_data(shmem_address(sub->filter)) : "";

	result_add(row, ObjectIdGetDatum(subscription_template(sub)->relid));
	result_add_string(row, *text != '\0' ? text : NULL);
	result_add_strings_or_null(row, member != NULL
										? terms_read_strings(&member->terms, TERMS_PARAMS)
										: subscription_params(sub));
	result_add_string(row, subscription_guard_text(sub));
	result_add(row, ObjectIdGetDatum(subscription_template(sub)->subscriber));
	result_add_string(row, state_name(sub));
	result_add_string(row, NULL);
}

/* Likewise for a subscription to a query, which has no table, filter or guard. */
static void
describe_query(const Subscription *sub, ResultRow *row)
{
	SelectSource source = terms_read(&subscription_member(sub)->terms);

	result_add_if(row, false, 0);
	result_add_string(row, NULL);
	result_add_strings_or_null(row, source.params);
	result_add_string(row, NULL);
	result_add(row, ObjectIdGetDatum(source.role));
	result_add_string(row, state_name(sub));
	result_add_string(row, source.text);
}

/*
 * Fill in the view's row for a subscription, and return true, with the channel's address and owner
 * for the check of privileges.  Returns false if this session sees no such subscription.  The
 * caller holds Database.lock.
 */
static bool
describe_subscription(int64 id, ResultRow *row, dsa_pointer *pointer, Oid *owner)
{
	Subscription *sub = registry_find(id);
	Channel *channel;

	if (sub == NULL || !subscription_is_visible(sub))
		return false;
	channel = subscription_channel(sub);
	*pointer = channel->self;
	*owner = channel->owner;

	result_add(row, Int64GetDatum(id));
	result_add_string(row, channel_is_named(channel) ? NameStr(channel->name) : NULL);
	if (subscription_is_query(sub))
		describe_query(sub, row);
	else
		describe_filter(sub, row);
	describe_runs(sub, row);
	return true;
}

/* Return the ids of all the database's subscriptions, in ascending order. */
static int64 *
list_ids(int *count)
{
	const SharedMap *subscriptions = &registry_get()->subscriptions;
	int64 *ids;

	LWLockAcquire(&database->lock, LW_SHARED);
	ids = palloc_extended(subscriptions->count * sizeof(int64), MCXT_ALLOC_HUGE);
	*count = 0;
	shared_map_foreach(entry, subscriptions)
		ids[(*count)++] = entry->key;
	LWLockRelease(&database->lock);
	qsort(ids, *count, sizeof(int64), event_compare_ids);
	return ids;
}

/*
 * list_subscriptions(): a row for each subscription that the current user may manage.  There can be
 * millions, so the lock is taken anew for each row.
 */
Datum
pushidx_list_subscriptions(PG_FUNCTION_ARGS)
{
	MemoryContext row_context = CHILD_CONTEXT("pushidx view row");
	MemoryContext caller;
	int64 *ids;
	int count;

	begin_view(fcinfo);
	ids = list_ids(&count);
	caller = MemoryContextSwitchTo(row_context);
	for (int i = 0; i < count; i++)
	{
		ResultRow row = {0};
		dsa_pointer channel;
		Oid owner;
		bool found;

		CHECK_FOR_INTERRUPTS();
		LWLockAcquire(&database->lock, LW_SHARED);
		found = describe_subscription(ids[i], &row, &channel, &owner);
		LWLockRelease(&database->lock);
		if (found && session_may_manage(channel, owner))
			result_emit(fcinfo, &row);
		MemoryContextReset(row_context);
	}
	MemoryContextSwitchTo(caller);
	return (Datum) 0;
}

/* Return ChannelSummaries of the channels that this session sees, except for the durable ones. */
static List *
summarize_channels(void)
{
	List *summaries = NIL;

	LWLockAcquire(&database->lock, LW_SHARED);
	shared_list_foreach(pointer, channel_list(database))
	{
		Channel *channel = shmem_address(pointer);
		ChannelSummary *summary;

		if (!session_sees(channel) || channel_is_durable(channel))
			continue;
		summary = palloc(sizeof(ChannelSummary));
		*summary = (ChannelSummary){
			pointer,		 channel_is_named(channel) ? pstrdup(NameStr(channel->name)) : NULL,
			channel->owner,	 channel_subscriptions(channel),
			channel->resets, queue_usage(&channel->queue)};
		summaries = lappend(summaries, summary);
	}
	LWLockRelease(&database->lock);
	return summaries;
}

/*
 * Return ChannelSummaries of the durable channels.  They are read from the tables, since a channel
 * may not be back in shared memory yet.  A standby shows none.
 */
static List *
summarize_durable_channels(void)
{
	List *summaries = NIL;

	foreach_ptr(const DurableChannel, stored, RecoveryInProgress() ? NIL : durable_list(0, NULL))
	{
		int64 id = stored->options.durable_id;
		ChannelSummary *summary = palloc(sizeof(ChannelSummary));
		DurableState state;
		Channel *channel;

		if (!durable_state(id, &state))
			continue;
		*summary = (ChannelSummary){
			InvalidDsaPointer,		   stored->name, stored->owner, 0, state.resets,
			durable_usage(id, &state), true};
		LWLockAcquire(&database->lock, LW_SHARED);
		if ((channel = channel_find_durable(id)) != NULL)
			summary->subscriptions = channel_subscriptions(channel);
		LWLockRelease(&database->lock);
		summaries = lappend(summaries, summary);
	}
	return summaries;
}

/* list_channels(): a row for each channel that the current user may manage. */
Datum
pushidx_list_channels(PG_FUNCTION_ARGS)
{
	begin_view(fcinfo);
	foreach_ptr(const ChannelSummary, channel,
				list_concat(summarize_channels(), summarize_durable_channels()))
	{
		ResultRow row = {0};

		if (!session_may_manage(channel->pointer, channel->owner))
			continue;
		result_add_string(&row, channel->name);
		result_add(&row, ObjectIdGetDatum(channel->owner));
		result_add(&row, BoolGetDatum(channel->durable));
		result_add(&row, Int64GetDatum(channel->subscriptions));
		result_add(&row, Int64GetDatum(channel->usage.events));
		result_add(&row, Int64GetDatum(channel->usage.bytes));
		result_add_if(&row, channel->usage.events > 0,
					  TimestampTzGetDatum(channel->usage.oldest_at));
		result_add(&row, Int64GetDatum(channel->resets));
		result_emit(fcinfo, &row);
	}
	return (Datum) 0;
}

/* list_guard_stats(tbl): one row, which describes the table's guard index. */
Datum
pushidx_list_guard_stats(PG_FUNCTION_ARGS)
{
	Oid relid = PG_GETARG_OID(0);
	LiveTable stats = {0};
	LiveTable *table;
	List *shapes = NIL;
	Bitmapset *split_keys = NULL;
	Bitmapset *guarded = NULL;
	ResultRow row = {0};

	begin_view(fcinfo);
	LWLockAcquire(&database->lock, LW_SHARED);
	if ((table = registry_find_table(relid)) != NULL)
	{
		stats = *table;
		stats.bytes = registry_table_bytes(table);
		shapes = guard_index_copy_shapes(&table->guards);
		split_keys = guard_index_split_keys(&table->guards);
	}
	LWLockRelease(&database->lock);
	foreach_ptr(Shape, shape, shapes)
		guarded = bms_join(guarded, shape_columns(shape));

	result_add(&row, Int64GetDatum(stats.subscriptions - stats.dependencies));
	result_add(&row, Int64GetDatum(stats.size));
	result_add(&row, Int64GetDatum(stats.scans));
	result_add(&row, Int32GetDatum(bms_num_members(guarded)));
	result_add(&row, Int32GetDatum(bms_num_members(split_keys)));
	result_add_strings(&row, table_column_names(relid, split_keys));
	result_add(&row, Int64GetDatum(stats.bytes));
	result_emit(fcinfo, &row);
	return (Datum) 0;
}

/* memory_usage(): one row, with the bytes in use under each Account, in all databases. */
Datum
pushidx_memory_usage(PG_FUNCTION_ARGS)
{
	ResultRow row = {0};

	begin_view(fcinfo);
	for (int account = 0; account < NUM_ACCOUNTS; account++)
		result_add(&row, Int64GetDatum(shmem_usage(account)));
	result_emit(fcinfo, &row);
	return (Datum) 0;
}

/*
 * system_memory_limit(): the bytes that the system has room for, or NULL unless that is less than
 * pushidx.max_memory.  check_setup() calls this, so it must work on a server that is not set up.
 */
Datum
pushidx_system_memory_limit(PG_FUNCTION_ARGS)
{
	if (!shmem_is_preloaded())
		PG_RETURN_NULL();
	shmem_attach();
	shmem_update_limit();
	if (shmem_limit() == setting_bytes(setting_max_memory))
		PG_RETURN_NULL();
	PG_RETURN_INT64(shmem_limit());
}
