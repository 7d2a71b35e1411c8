/*
 * dump.c
 *	  The ways into the install script's functions that dump and restore durable channels.
 *
 * Those run as SECURITY DEFINER, and so cannot tell who has called them.  Users may not call them
 * directly.  They call these, which pass the current user on.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/pg_type.h"
#include "commands/trigger.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/guc_tables.h"
#include "utils/rel.h"

#include "base/compat.h"
#include "live/channel/session.h"
#include "live/durable/recover.h"
#include "live/filter/claims.h"
#include "live/store/durable.h"
#include "live/subscription/enter.h"

PG_FUNCTION_INFO_V1(pushidx_dump_rows);
PG_FUNCTION_INFO_V1(pushidx_restore_row);
PG_FUNCTION_INFO_V1(pushidx_name_is_in_memory);
PG_FUNCTION_INFO_V1(pushidx_setting_is_secret);
PG_FUNCTION_INFO_V1(pushidx_imposed_claims);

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

/* The trigger on pushidx.dumped_channels.  It lets no row into that table. */
Datum
pushidx_restore_row(PG_FUNCTION_ARGS)
{
	static NullableDatum channel = {.isnull = true}; /* that this session is restoring */
	static FullTransactionId begun_in;
	TriggerData *trigger = (TriggerData *) fcinfo->context;
	FmgrInfo *function = fcinfo->flinfo->fn_extra;
	NullableDatum before;
	LOCAL_FCINFO(call, 3);

	if (!CALLED_AS_TRIGGER(fcinfo) || !TRIGGER_FIRED_FOR_ROW(trigger->tg_event))
		elog(ERROR, "not fired by trigger manager for a row");
	if (function == NULL)
	{
		function = MemoryContextAlloc(fcinfo->flinfo->fn_mcxt, sizeof(FmgrInfo));
		fmgr_info_cxt(sql_function("restore_row_for"), function, fcinfo->flinfo->fn_mcxt);
		fcinfo->flinfo->fn_extra = function;
	}

	/* Once others can see the channel they can drop it, and its sweep must not wait for us. */
	if (!channel.isnull && !FullTransactionIdEquals(begun_in, GetTopFullTransactionId()))
		channel.isnull = !durable_hold(DatumGetInt64(channel.value));
	if (!channel.isnull)
		recover_after_commit(true);

	InitFunctionCallInfoData(*call, function, 3, InvalidOid, NULL, NULL);
	call->args[0] = (NullableDatum){
		heap_copy_tuple_as_datum(trigger->tg_trigtuple, RelationGetDescr(trigger->tg_relation))};
	call->args[1] = (NullableDatum){ObjectIdGetDatum(GetUserId())};
	call->args[2] = before = channel;
	channel.value = FunctionCallInvoke(call);
	channel.isnull = call->isnull;
	if (!channel.isnull && (before.isnull || before.value != channel.value))
		begun_in = GetTopFullTransactionId();
	return PointerGetDatum(NULL);
}

/* The restorer looks again, since no lock can be kept for each of a dump's channels. */
Datum
pushidx_name_is_in_memory(PG_FUNCTION_ARGS)
{
	int64 id;

	if (!shmem_is_preloaded())
		PG_RETURN_BOOL(false);
	live_enter();
	PG_RETURN_BOOL(session_knows(arg_string(fcinfo, 0), &id));
}

Datum
pushidx_setting_is_secret(PG_FUNCTION_ARGS)
{
	PG_RETURN_BOOL((GetConfigOptionFlags(arg_string(fcinfo, 0), true) & GUC_SUPERUSER_ONLY) != 0);
}

/*
 * Claims for the settings that a DBA has given this session, and that SET cannot change.  No worker
 * applies their values, so those are left empty.  Their names keep a policy that reads one from
 * being evaluated with the worker's value.
 */
Datum
pushidx_imposed_claims(PG_FUNCTION_ARGS)
{
	ArrayBuildState *claims = initArrayResult(TEXTOID, CurrentMemoryContext, false);
	int count;
	struct config_generic **settings = compat_list_settings(&count);
	ListCell *cell;

	for (int i = 0; i < count; i++)
	{
		if (settings[i]->context == PGC_USERSET || settings[i]->source <= PGC_S_ARGV ||
			settings[i]->source == PGC_S_OVERRIDE)
			continue;
		accumArrayResult(claims, CStringGetTextDatum(settings[i]->name), false, TEXTOID,
						 CurrentMemoryContext);
		accumArrayResult(claims, CStringGetTextDatum(""), false, TEXTOID, CurrentMemoryContext);
	}
	foreach(cell, claims_add_system_user(NIL))
		accumArrayResult(claims, CStringGetTextDatum(lfirst(cell)), false, TEXTOID,
						 CurrentMemoryContext);
	return makeArrayResult(claims, CurrentMemoryContext);
}
