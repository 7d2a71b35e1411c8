/*
 * manage.c
 *	  The SQL functions unsubscribe() and resend(), and the lookup of a subscription that they share
 *	  with bind(), unbind() and alter_subscription().
 *
 * They run in a backend, and add a command that the decoder applies when it reads the commit.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "base/sqlcall.h"
#include "live/api/manage.h"
#include "live/channel/session.h"
#include "live/durable/dormant.h"
#include "live/durable/record.h"
#include "live/durable/recover.h"
#include "live/subscription/enter.h"

PG_FUNCTION_INFO_V1(pushidx_unsubscribe);
PG_FUNCTION_INFO_V1(pushidx_resend);

/* Raise the error for a subscription that does not exist. */
void
manage_report_missing(int64 id)
{
	ereport(ERROR,
			(errcode(ERRCODE_UNDEFINED_OBJECT),
			 errmsg("subscription " INT64_FORMAT " does not exist", id),
			 errhint("It may have ended; pushidx.subscriptions lists those that have not.")));
}

/*
 * Fill in the handle from the subscription with its id, and pin the channel.  Returns false if this
 * session sees no such subscription in shared memory.
 */
static bool
fill_handle(SubscriptionHandle *handle)
{
	Subscription *sub;

	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	if ((sub = registry_find(handle->id)) != NULL && subscription_is_visible(sub))
	{
		handle->template = template_copy(subscription_template(sub));
		handle->channel = subscription_channel(sub);
		session_pin(handle->channel);
	}
	LWLockRelease(&database->lock);
	return handle->channel != NULL;
}

/*
 * Find the subscription that the first argument names, check that the current user may manage it,
 * and prepare the transaction for a command of this kind.  Returns false if there is no such
 * subscription.
 *
 * A subscription that pg_restore has brought may not be in shared memory yet; see
 * live/durable/dormant.h.  Then an unsubscribe or a resend is carried out on the tables at once,
 * and the handle has no channel.  Any other kind of command raises an error.
 */
static bool
open_subscription(FunctionCallInfo fcinfo, SubscriptionHandle *handle, CommandKind kind)
{
	live_enter();
	arg_require(fcinfo, 0, "subscription");
	*handle = (SubscriptionHandle){PG_GETARG_INT64(0)};
	if (!fill_handle(handle))
	{
		recover_require_subscription(handle->id);
		if (dormant_take_command(handle->id, (char) kind))
			return true;
		if (!fill_handle(handle))
			return false;
	}

	/* Only the subscriber may choose what runs with the subscriber's privileges. */
	if (kind == COMMAND_ALTER && GetUserId() != handle->template->subscriber)
		ereport(ERROR, (errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
						errmsg("permission denied for subscription " INT64_FORMAT, handle->id),
						errhint("Alter it as the role that subscribed.")));
	if (kind == COMMAND_ALTER ? !session_may_subscribe(handle->channel)
							  : !session_may_manage(handle->channel->self, handle->channel->owner))
		ereport(ERROR,
				(errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				 errmsg("permission denied for subscription " INT64_FORMAT, handle->id),
				 errhint("Manage it as a role with the privileges of its channel's owner.")));
	record_begin(handle->channel);
	session_await_commit(handle->channel);
	return true;
}

/*
 * For COMMAND_BIND and COMMAND_ALTER: return the subscription that the first argument names.
 * Raises an error unless it is in shared memory and the current user may give it such a command.
 */
SubscriptionHandle
manage_open(FunctionCallInfo fcinfo, CommandKind kind)
{
	SubscriptionHandle handle;

	if (!open_subscription(fcinfo, &handle, kind))
		manage_report_missing(handle.id);
	return handle;
}

/* unsubscribe(subscription): remove a subscription.  Returns false if it does not exist. */
Datum
pushidx_unsubscribe(PG_FUNCTION_ARGS)
{
	SubscriptionHandle handle;
	Subscription *sub;

	if (!open_subscription(fcinfo, &handle, COMMAND_UNSUBSCRIBE))
		PG_RETURN_BOOL(false);
	if (handle.channel == NULL)
		PG_RETURN_BOOL(true);
	command_list_add(COMMAND_UNSUBSCRIBE, handle.id, InvalidDsaPointer);
	record_command(handle.channel, COMMAND_UNSUBSCRIBE, handle.id, NULL);

	/* Hide the subscription from the rest of this transaction. */
	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	if ((sub = registry_find(handle.id)) != NULL && sub->remover != REMOVER_COMMITTED)
		sub->remover = MyProcPid;
	LWLockRelease(&database->lock);
	PG_RETURN_BOOL(true);
}

/* resend(subscription): have "reset", the rows and "ready" sent again. */
Datum
pushidx_resend(PG_FUNCTION_ARGS)
{
	SubscriptionHandle handle;

	if (!open_subscription(fcinfo, &handle, COMMAND_RESEND))
		manage_report_missing(handle.id);
	if (handle.channel == NULL)
		PG_RETURN_VOID();
	command_list_add(COMMAND_RESEND, handle.id, InvalidDsaPointer);
	record_command(handle.channel, COMMAND_RESEND, handle.id, NULL);
	PG_RETURN_VOID();
}
