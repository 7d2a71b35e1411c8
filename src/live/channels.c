/*
 * channels.c
 *	  create_channel() and drop_channel().
 */
#include "postgres.h"

#include "base/sqlcall.h"
#include "channel/session.h"
#include "live/transaction.h"

#define DEFAULT_IDLE_TIMEOUT (10 * USECS_PER_MINUTE)

PG_FUNCTION_INFO_V1(pushidx_create_channel);
PG_FUNCTION_INFO_V1(pushidx_drop_channel);

static void
refuse_option(FunctionCallInfo fcinfo, int n, const char *name)
{
	arg_require(fcinfo, n, name);
	if (PG_GETARG_BOOL(n))
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
						errmsg("channels with %s => true are not supported", name),
						errhint("Leave it out, and wait for events in pushidx.receive().")));
}

Datum
pushidx_create_channel(PG_FUNCTION_ARGS)
{
	int64 idle_timeout = DEFAULT_IDLE_TIMEOUT;
	char *name;

	live_enter_decoding();
	arg_require(fcinfo, 0, "name");
	name = arg_string(fcinfo, 0);
	if (name[0] == '\0' || strlen(name) >= NAMEDATALEN)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("a channel's name must have 1 to %d bytes", NAMEDATALEN - 1),
						errhint("Choose another name.")));
	refuse_option(fcinfo, 1, "durable");
	refuse_option(fcinfo, 2, "notify");
	if (!PG_ARGISNULL(3) && (idle_timeout = arg_microseconds(fcinfo, 3, "idle_timeout")) == 0)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("argument \"idle_timeout\" must not be zero"),
						errhint("Give a long time for a channel that should not expire.")));
	arg_require(fcinfo, 4, "if_not_exists");

	session_create_channel(name, idle_timeout, PG_GETARG_BOOL(4));
	PG_RETURN_VOID();
}

Datum
pushidx_drop_channel(PG_FUNCTION_ARGS)
{
	live_enter();
	arg_require(fcinfo, 0, "name");
	session_drop_channel(arg_string(fcinfo, 0));
	PG_RETURN_VOID();
}
