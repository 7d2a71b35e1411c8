/*
 * subscribe_query.c
 *	  The SQL functions subscribe_query() and mark().
 *
 * They run in a backend, and add a command that the decoder applies when it reads the commit.
 */
#include "postgres.h"

#include "fmgr.h"
#include "miscadmin.h"
#include "utils/timestamp.h"

#include "base/sqlcall.h"
#include "live/channel/session.h"
#include "live/durable/record.h"
#include "live/durable/recover.h"
#include "live/filter/tree.h"
#include "live/query/register.h"
#include "live/query/trial_run.h"
#include "live/subscription/command.h"
#include "live/subscription/enter.h"

/* The positions of subscribe_query()'s arguments. */
enum
{
	ARG_QUERY,
	ARG_PARAMS,
	ARG_KEY,
	ARG_CHANNEL,
	ARG_PACE,
	ARG_EXPIRES_AT
};

PG_FUNCTION_INFO_V1(pushidx_subscribe_query);
PG_FUNCTION_INFO_V1(pushidx_mark);

/* subscribe_query(query, params, ...): make a subscription to a SELECT, and return its id. */
Datum
pushidx_subscribe_query(PG_FUNCTION_ARGS)
{
	SelectSource source = {.role = GetUserId(), .has_key = !PG_ARGISNULL(ARG_KEY)};
	SubscriptionRequest request = {.expires_at = PG_ARGISNULL(ARG_EXPIRES_AT)
													 ? DT_NOEND
													 : PG_GETARG_TIMESTAMPTZ(ARG_EXPIRES_AT)};

	live_enter_decoding();
	arg_require(fcinfo, ARG_QUERY, "query");
	source.text = arg_string(fcinfo, ARG_QUERY);
	if (strlen(source.text) > (size_t) MAX_FILTER_LENGTH)
		ereport(ERROR,
				(errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED), errmsg("query is longer than 1 MB"),
				 errhint("Pass a long list as an array parameter.")));
	source.params = arg_strings(fcinfo, ARG_PARAMS, "params");
	source.key = arg_strings(fcinfo, ARG_KEY, "key");
	source.pace = PG_ARGISNULL(ARG_PACE) ? 0 : arg_microseconds(fcinfo, ARG_PACE, "pace");

	recover_require_for(arg_string(fcinfo, ARG_CHANNEL));
	request.channel = session_open_to_subscribe(arg_string(fcinfo, ARG_CHANNEL));
	record_begin(request.channel);
	trial_run_new(&source);

	request.id = registry_take_id();
	(void) register_query(&request, &source);
	record_query(&request, &source);
	session_await_commit(request.channel);
	PG_RETURN_INT64(request.id);
}

/*
 * mark(channel): return a number that the channel's reader is sent once this commit is in its rows.
 */
Datum
pushidx_mark(PG_FUNCTION_ARGS)
{
	Channel *channel;
	int64 number;

	live_enter_decoding();
	recover_require_for(arg_string(fcinfo, 0));
	channel = session_open_to_subscribe(arg_string(fcinfo, 0));
	record_begin(channel);
	number = registry_take_id();

	command_list_reserve();
	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	channel->pins++;
	command_list_add(COMMAND_MARK, number, channel->self);
	LWLockRelease(&database->lock);
	record_command(channel, COMMAND_MARK, number, NULL);
	session_await_commit(channel);
	PG_RETURN_INT64(number);
}
