/*
 * manage.c
 *	  Finding a subscription for a step on it; unsubscribe() and resend().
 */
#include "postgres.h"

#include "miscadmin.h"

#include "base/sqlcall.h"
#include "live/api/manage.h"
#include "live/channel/session.h"
#include "live/durable/dormant.h"
#include "live/durable/record.h"
#include "live/durable/recover.h"
#include "live/subscription/command.h"
#include "live/subscription/enter.h"

PG_FUNCTION_INFO_V1(pushidx_unsubscribe);
PG_FUNCTION_INFO_V1(pushidx_resend);

void
manage_report_missing(int64 id)
{
	ereport(ERROR,
			(errcode(ERRCODE_UNDEFINED_OBJECT),
			 errmsg("subscription " INT64_FORMAT " does not exist", id),
			 errhint("It may have ended; pushidx.subscriptions lists those that have not.")));
}

static bool
look_up(Handle *handle)
{
	Subscription *sub;

	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	if ((sub = registry_find(handle->id)) != NULL && subscription_is_visible(sub))
	{
		handle->template = template_copy(subscription_template(sub));
		handle->bound_base = sub->bound_base;
		handle->channel = subscription_channel(sub);
		session_pin(handle->channel);
	}
	LWLockRelease(&database->lock);
	return handle->channel != NULL;
}

/* The handle has no channel if the subscription is dormant, and the step has been taken. */
static bool
open_subscription(FunctionCallInfo fcinfo, Handle *handle, CommandKind kind)
{
	Channel *channel;

	live_enter();
	arg_require(fcinfo, 0, "subscription");
	*handle = (Handle){PG_GETARG_INT64(0)};
	if (!look_up(handle))
	{
		recover_require_subscription(handle->id);
		if (dormant_take_command(handle->id, (char) kind))
			return true;
		if (!look_up(handle))
			return false;
	}

	channel = handle->channel;
	if (!session_may_manage(channel->self, channel->owner))
		ereport(ERROR,
				(errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				 errmsg("permission denied for subscription " INT64_FORMAT, handle->id),
				 errhint("Manage it as a role with the privileges of its channel's owner.")));
	record_begin(channel);
	session_await_commit(channel);
	return true;
}

Handle
manage_open(FunctionCallInfo fcinfo)
{
	Handle handle;

	if (!open_subscription(fcinfo, &handle, COMMAND_BIND))
		manage_report_missing(handle.id);
	return handle;
}

Datum
pushidx_unsubscribe(PG_FUNCTION_ARGS)
{
	Handle handle;
	Subscription *sub;

	if (!open_subscription(fcinfo, &handle, COMMAND_UNSUBSCRIBE))
		PG_RETURN_BOOL(false);
	if (handle.channel == NULL)
		PG_RETURN_BOOL(true);
	command_list_add(COMMAND_UNSUBSCRIBE, handle.id, InvalidDsaPointer);
	record_command(handle.channel, COMMAND_UNSUBSCRIBE, handle.id, NULL);

	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	if ((sub = registry_find(handle.id)) != NULL && sub->remover != REMOVED)
		sub->remover = MyProcPid;
	LWLockRelease(&database->lock);
	PG_RETURN_BOOL(true);
}

Datum
pushidx_resend(PG_FUNCTION_ARGS)
{
	Handle handle;

	if (!open_subscription(fcinfo, &handle, COMMAND_RESEND))
		manage_report_missing(handle.id);
	if (handle.channel == NULL)
		PG_RETURN_VOID();
	command_list_add(COMMAND_RESEND, handle.id, InvalidDsaPointer);
	record_command(handle.channel, COMMAND_RESEND, handle.id, NULL);
	PG_RETURN_VOID();
}
