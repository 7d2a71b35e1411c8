/*
 * dump.c
 *	  The ways into the install script's functions that dump and restore durable channels.
 *
 * Those run as SECURITY DEFINER, and so cannot tell who has called them.  Users may not call them
 * directly.  They call these, which pass the current user on.
 */
#include "postgres.h"

#include "commands/trigger.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "utils/rel.h"

#include "base/lock.h"
#include "channel/durable.h"
#include "channel/session.h"
#include "live/restore.h"
#include "live/transaction.h"

PG_FUNCTION_INFO_V1(pushidx_dump_rows);
PG_FUNCTION_INFO_V1(pushidx_restore_row);
PG_FUNCTION_INFO_V1(pushidx_lock_channel_name);

Datum
pushidx_dump_rows(PG_FUNCTION_ARGS)
{
	LOCAL_FCINFO(call, 1);
	FmgrInfo function;

	fmgr_info(sql_function("dump_rows_for"), &function);
	InitFunctionCallInfoData(*call, &function, 1, InvalidOid, NULL, fcinfo->resultinfo);
	call->args[0] = (NullableDatum){ObjectIdGetDatum(GetUserId())};
	(void) FunctionCallInvoke(call);
	PG_RETURN_NULL();
}

/* The trigger on pushidx.durable_dump.  It lets no row into that table. */
Datum
pushidx_restore_row(PG_FUNCTION_ARGS)
{
	static NullableDatum channel = {.isnull = true}; /* that this session is restoring */
	TriggerData *trigger = (TriggerData *) fcinfo->context;
	FmgrInfo *function = fcinfo->flinfo->fn_extra;
	LOCAL_FCINFO(call, 3);

	if (!CALLED_AS_TRIGGER(fcinfo) || !TRIGGER_FIRED_FOR_ROW(trigger->tg_event))
		elog(ERROR, "not fired by trigger manager for a row");
	if (function == NULL)
	{
		function = MemoryContextAlloc(fcinfo->flinfo->fn_mcxt, sizeof(FmgrInfo));
		fmgr_info_cxt(sql_function("restore_row_for"), function, fcinfo->flinfo->fn_mcxt);
		fcinfo->flinfo->fn_extra = function;
	}

	/* The sweep of a dropped channel must not have to wait for our row locks. */
	if (!channel.isnull && durable_hold(DatumGetInt64(channel.value)))
		restore_after_commit(true);
	else
		channel.isnull = true;

	InitFunctionCallInfoData(*call, function, 3, InvalidOid, NULL, NULL);
	call->args[0] = (NullableDatum){
		heap_copy_tuple_as_datum(trigger->tg_trigtuple, RelationGetDescr(trigger->tg_relation))};
	call->args[1] = (NullableDatum){ObjectIdGetDatum(GetUserId())};
	call->args[2] = channel;
	channel.value = FunctionCallInvoke(call);
	channel.isnull = call->isnull;
	return PointerGetDatum(NULL);
}

/* The lock is that of create_channel(). */
Datum
pushidx_lock_channel_name(PG_FUNCTION_ARGS)
{
	char *name = arg_string(fcinfo, 0);
	int64 id;

	if (!shmem_is_preloaded())
		PG_RETURN_BOOL(true);
	live_enter();
	lock_acquire(LOCK_CHANNEL_NAME, channel_name_hash(name));
	PG_RETURN_BOOL(!session_knows(name, &id));
}
