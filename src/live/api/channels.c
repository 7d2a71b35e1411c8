/*
 * channels.c
 *	  The SQL functions create_channel() and drop_channel().
 *
 * They run in a backend, and take effect when its transaction commits.  create_rule() makes its
 * channel here too.
 */
#include "postgres.h"

#include "base/lock.h"
#include "base/sqlcall.h"
#include "live/api/channels.h"
#include "live/api/receive_durable.h"
#include "live/channel/session.h"
#include "live/durable/recover.h"
#include "live/subscription/enter.h"
#include "live/subscription/registry.h"

/* For a channel that is not durable.  A durable channel has no idle timeout by default. */
#define DEFAULT_IDLE_TIMEOUT (10 * USECS_PER_MINUTE)

PG_FUNCTION_INFO_V1(pushidx_create_channel);
PG_FUNCTION_INFO_V1(pushidx_drop_channel);

/*
 * Create a channel in shared memory and, if it is durable, in the tables.  The name may belong to a
 * stored channel that is not back in memory yet, so this first waits for the recovery worker.
 */
static void
create_channel(const char *name, ChannelOptions options, bool durable, bool if_not_exists)
{
	Channel *channel;

	recover_require_for(name);
	if (durable)
	{
		PreventCommandIfReadOnly("a change to a durable channel");
		recover_require();
		options.durable_id = registry_take_id();
	}
	if ((channel = session_create_channel(name, &options, if_not_exists)) != NULL && durable)
		durable_create(channel);
}

/* Create a durable channel for a rule, owned by the current user, and return its name. */
char *
channels_create_for_rule(void)
{
	char *name = psprintf(RULE_CHANNEL_PREFIX INT64_FORMAT, registry_take_id());

	create_channel(name, (ChannelOptions){0}, true, false);
	return name;
}

/* create_channel(name, durable, notify, idle_timeout, if_not_exists) */
Datum
pushidx_create_channel(PG_FUNCTION_ARGS)
{
	ChannelOptions options = {0};
	char *name;
	bool durable;

	live_enter_decoding();
	arg_require(fcinfo, 0, "name");
	name = arg_string(fcinfo, 0);
	if (name[0] == '\0' || strlen(name) >= NAMEDATALEN)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("a channel's name must have 1 to %d bytes", NAMEDATALEN - 1),
						errhint("Choose another name.")));
	if (channel_name_is_for_rule(name))
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("channel names that begin with \"%s\" are reserved for rules",
							   RULE_CHANNEL_PREFIX),
						errhint("Choose another name.")));
	arg_require(fcinfo, 1, "durable");
	arg_require(fcinfo, 2, "notify");
	durable = PG_GETARG_BOOL(1);
	options.notify = PG_GETARG_BOOL(2);
	options.idle_timeout = durable ? 0 : DEFAULT_IDLE_TIMEOUT;
	if (!PG_ARGISNULL(3) &&
		(options.idle_timeout = arg_microseconds(fcinfo, 3, "idle_timeout")) == 0)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("argument \"idle_timeout\" must not be zero"),
						errhint("Give a long time for a channel that should not expire.")));
	arg_require(fcinfo, 4, "if_not_exists");

	create_channel(name, options, durable, PG_GETARG_BOOL(4));
	PG_RETURN_VOID();
}

/*
 * Drop a durable channel from the tables, and from shared memory if it is there.  This does not
 * wait for the recovery worker, since the channel may be just what that worker is stuck on.
 */
static void
drop_durable(int64 id)
{
	Channel *channel;

	PreventCommandIfReadOnly("a change to a durable channel");
	durable_drop(id);
	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	if ((channel = channel_find_durable(id)) != NULL)
	{
		session_pin(channel);
		session_drop(channel);
	}
	LWLockRelease(&database->lock);
}

/* drop_channel(name): drop a channel with its subscriptions and events. */
Datum
pushidx_drop_channel(PG_FUNCTION_ARGS)
{
	const DurableChannel *stored;
	char *name;

	live_enter();
	arg_require(fcinfo, 0, "name");
	name = arg_string(fcinfo, 0);
	lock_acquire(LOCK_CHANNEL_NAME, channel_name_hash(name));
	if ((stored = receive_durable_find(name)) != NULL)
		drop_durable(stored->options.durable_id);
	else
		session_drop(session_open_to_read(name));
	PG_RETURN_VOID();
}
