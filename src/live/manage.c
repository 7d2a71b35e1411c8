/*
 * manage.c
 *	  unsubscribe(), resend(), bind() and unbind(): steps on an existing subscription.
 */
#include "postgres.h"

#include "access/relation.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "base/compat.h"
#include "base/lock.h"
#include "base/sqlcall.h"
#include "channel/session.h"
#include "guard/equality.h"
#include "live/batch.h"
#include "live/binding.h"
#include "live/transaction.h"

/* A backend's copy of what it needs from a subscription. */
typedef struct Handle
{
	int64 id;
	Template *template;
	uint64 bound_base;
} Handle;

PG_FUNCTION_INFO_V1(pushidx_unsubscribe);
PG_FUNCTION_INFO_V1(pushidx_resend);
PG_FUNCTION_INFO_V1(pushidx_bind);
PG_FUNCTION_INFO_V1(pushidx_unbind);

static void
report_missing(int64 id)
{
	ereport(ERROR,
			(errcode(ERRCODE_UNDEFINED_OBJECT),
			 errmsg("subscription " INT64_FORMAT " does not exist", id),
			 errhint("It may have ended; pushidx.subscriptions lists those that have not.")));
}

/* Find the subscription that the first argument names, if the caller may manage it. */
static bool
open_subscription(FunctionCallInfo fcinfo, Handle *handle)
{
	Channel *channel = NULL;
	Subscription *sub;

	live_enter();
	arg_require(fcinfo, 0, "subscription");
	handle->id = PG_GETARG_INT64(0);

	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	if ((sub = registry_find(handle->id)) != NULL && subscription_is_visible(sub))
	{
		handle->template = template_copy(subscription_template(sub));
		handle->bound_base = sub->bound_base;
		channel = subscription_channel(sub);
		session_pin(channel);
	}
	LWLockRelease(&database->lock);

	if (channel == NULL)
		return false;
	if (!session_may_manage(channel->self, channel->owner))
		ereport(ERROR,
				(errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				 errmsg("permission denied for subscription " INT64_FORMAT, handle->id),
				 errhint("Manage it as a role with the privileges of its channel's owner.")));
	session_await_commit(channel);
	return true;
}

Datum
pushidx_unsubscribe(PG_FUNCTION_ARGS)
{
	Handle handle;
	Subscription *sub;

	if (!open_subscription(fcinfo, &handle))
		PG_RETURN_BOOL(false);
	batch_add(STEP_UNSUBSCRIBE, handle.id, InvalidDsaPointer);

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

	if (!open_subscription(fcinfo, &handle))
		report_missing(handle.id);
	batch_add(STEP_RESEND, handle.id, InvalidDsaPointer);
	PG_RETURN_VOID();
}

/* As an assignment would, or else through text; never cutting or rounding to a typmod. */
static Datum
coerce_value(Datum value, Oid from, Oid to)
{
	const Const *cast;
	Oid function;
	Oid ioparam;
	bool varlena;
	char *text;

	if (from == to)
		return value;
	cast = arg_cast(value, from, to, COERCION_ASSIGNMENT);
	if (cast != NULL && !cast->constisnull)
		return cast->constvalue;

	getTypeOutputInfo(from, &function, &varlena);
	text = OidOutputFunctionCall(function, value);
	getTypeInputInfo(to, &function, &ioparam);
	return OidInputFunctionCall(function, text, ioparam, -1);
}

/*
 * Pack the value as the subscription already has it, if it does: 1.0 and 1.00 are one
 * value.  Comparing runs code of any kind, so it works on copies, without the lock.
 */
static void
pack_as_bound(const Handle *handle, Form_pg_attribute column, Datum value, uint64 key,
			  StringInfo packed)
{
	List *copies = NIL;
	Subscription *sub;
	ListCell *cell;

	LWLockAcquire(&database->lock, LW_SHARED);
	if ((sub = registry_find(handle->id)) != NULL)
		copies = binding_find_all(sub, key);
	foreach(cell, copies)
		lfirst(cell) = binding_copy(lfirst(cell));
	LWLockRelease(&database->lock);

	foreach(cell, copies)
		if (DatumGetBool(OidFunctionCall2Coll(get_opcode(handle->template->bind_operator),
											  column->attcollation, binding_value(lfirst(cell)),
											  value)))
			value = binding_value(lfirst(cell));
	initStringInfo(packed);
	pack_datum(packed, value, column->attlen, column->attbyval);
}

static void
change_value(const Handle *handle, Form_pg_attribute column, Datum value, uint64 key, StepKind kind)
{
	StringInfoData packed;
	Binding *binding = NULL;
	Subscription *sub;
	ListCell *cell;

	pack_as_bound(handle, column, value, key, &packed);
	batch_reserve();

	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	if ((sub = registry_find(handle->id)) == NULL)
		report_missing(handle->id);
	foreach(cell, binding_find_all(sub, key))
	{
		Binding *known = lfirst(cell);

		if (known->value_size == packed.len && memcmp(known->value, packed.data, packed.len) == 0)
			binding = known;
	}
	if (binding == NULL && kind == STEP_BIND)
		binding = binding_add(sub, key, packed.data, packed.len);
	if (binding != NULL)
	{
		binding_expect(sub, binding, kind == STEP_BIND ? 1 : -1);
		batch_add(kind, handle->id, binding->self);
	}
	LWLockRelease(&database->lock);
}

static void
change_values(FunctionCallInfo fcinfo, StepKind kind)
{
	Handle handle;
	Relation rel;
	const TableInfo *table;
	Form_pg_attribute column;
	ShapePart *part;
	ArrayType *array;
	ArrayIterator iterator;
	MemoryContext scratch;
	Datum value;
	bool isnull;

	if (!open_subscription(fcinfo, &handle))
		report_missing(handle.id);
	if (handle.template->bind_on == 0)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("subscription " INT64_FORMAT " has no column to bind on", handle.id),
						errhint("Name one with the bind_on argument of pushidx.subscribe().")));
	arg_require(fcinfo, 1, "vals");

	table = table_lock(handle.template->relid, &rel);
	problem_raise(template_check(handle.template, table));
	column = TupleDescAttr(table->desc, handle.template->bind_on - 1);
	part = equality_bound_part(column, handle.template->bind_operator);
	array = PG_GETARG_ARRAYTYPE_P(1);
	iterator = array_create_iterator(array, 0, NULL);
	scratch = AllocSetContextCreate(CurrentMemoryContext, "pushidx bind", ALLOCSET_DEFAULT_SIZES);

	lock_acquire(LOCK_BOUND_VALUES, handle.id);
	while (array_iterate(iterator, &value, &isnull))
	{
		MemoryContext caller;

		CHECK_FOR_INTERRUPTS();
		if (isnull && kind == STEP_BIND)
			ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("cannot bind NULL"),
							errhint("Subscribe to those rows with IS NULL in a filter.")));
		if (isnull)
			continue;
		caller = MemoryContextSwitchTo(scratch);
		value = coerce_value(value, ARR_ELEMTYPE(array), getBaseType(column->atttypid));
		change_value(&handle, column, value, handle.bound_base + equality_bound_share(part, value),
					 kind);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(scratch);
	}
	lock_release(LOCK_BOUND_VALUES, handle.id);

	MemoryContextDelete(scratch);
	relation_close(rel, NoLock);
}

Datum
pushidx_bind(PG_FUNCTION_ARGS)
{
	change_values(fcinfo, STEP_BIND);
	PG_RETURN_VOID();
}

Datum
pushidx_unbind(PG_FUNCTION_ARGS)
{
	change_values(fcinfo, STEP_UNBIND);
	PG_RETURN_VOID();
}
