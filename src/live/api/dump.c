/*
 * dump.c
 *	  The SQL functions through which pg_dump and pg_restore carry durable channels and rules:
 *	  dump_rows(), the trigger function restore_row(), and their helpers name_is_in_memory(),
 *	  setting_is_secret(), anonymous_claims() and imposed_claims().
 *
 * The real work is done in the install script, by dump_rows_for() and restore_row_for().  Those are
 * SECURITY DEFINER, and so cannot tell who has called them.  Users may not call them directly, but
 * only through dump_rows() and restore_row(), which pass on the current user.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/objectaddress.h"
#include "commands/trigger.h"
#include "miscadmin.h"
#include "utils/array.h"
#include "utils/guc_tables.h"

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
PG_FUNCTION_INFO_V1(pushidx_anonymous_claims);
PG_FUNCTION_INFO_V1(pushidx_imposed_claims);

/*
 * dump_rows(): the rows of dumped_channels that the current user may dump.  dump_rows_for() puts
 * them directly into this call's result set.
 */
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

/*
 * restore_row(): the trigger on dumped_channels.  It passes each row to restore_row_for(), and lets
 * none into the table.
 *
 * A channel's row is followed by the rows of its subscriptions and events, possibly in later
 * transactions.  So the session remembers which channel it is restoring.
 */
Datum
pushidx_restore_row(PG_FUNCTION_ARGS)
{
	static NullableDatum channel = {.isnull = true}; /* the id of the channel being restored */
	static FullTransactionId begun_in;				 /* the transaction that created that channel */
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

	/*
	 * Once the channel has been committed, others can drop it, and the purge of its rows must not
	 * have to wait for this transaction.  So keep the channel from being dropped, or if the channel
	 * is gone already, skip the rest of its rows.
	 */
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

/*
 * name_is_in_memory(name): does a channel in shared memory have this name?  The answer may not
 * last, since a restore cannot keep a lock on the name of each of a dump's channels.  The recovery
 * worker therefore checks again.
 */
Datum
pushidx_name_is_in_memory(PG_FUNCTION_ARGS)
{
	int64 id;

	if (!shmem_is_preloaded())
		PG_RETURN_BOOL(false);
	live_enter();
	PG_RETURN_BOOL(session_knows(arg_string(fcinfo, 0), &id));
}

/* setting_is_secret(name): does SHOW refuse this setting to ordinary users? */
Datum
pushidx_setting_is_secret(PG_FUNCTION_ARGS)
{
	PG_RETURN_BOOL((GetConfigOptionFlags(arg_string(fcinfo, 0), true) & GUC_SUPERUSER_ONLY) != 0);
}

/* anonymous_claims(claims): those of the claims that a plain filter cannot do without. */
Datum
pushidx_anonymous_claims(PG_FUNCTION_ARGS)
{
	PG_RETURN_ARRAYTYPE_P(
		strlist_to_textarray(claims_anonymize(array_strings(PG_GETARG_DATUM(0)))));
}

/*
 * imposed_claims(): claims, in the form of live/filter/claims.h, for the settings that an
 * administrator has given this session and that an ordinary user's SET cannot change.
 *
 * No worker applies the values of such settings, so the values are left empty.  The names are
 * listed so that a policy that reads such a setting is not evaluated with the worker's own value of
 * it.
 */
Datum
pushidx_imposed_claims(PG_FUNCTION_ARGS)
{
	List *claims = NIL;
	int count;
	struct config_generic **settings = compat_list_settings(&count);

	for (int i = 0; i < count; i++)
	{
		if (settings[i]->context == PGC_USERSET || settings[i]->source <= PGC_S_ARGV ||
			settings[i]->source == PGC_S_OVERRIDE)
			continue;
		claims = list_concat(claims, list_make2(pstrdup(settings[i]->name), ""));
	}
	PG_RETURN_ARRAYTYPE_P(strlist_to_textarray(list_concat(claims, claims_add_system_user(NIL))));
}
