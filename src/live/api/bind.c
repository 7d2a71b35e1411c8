/*
 * bind.c
 *	  The SQL functions bind() and unbind().
 *
 * They run in a backend.  A new value is put in the guard index at once, but the subscription's
 * filter accepts it only after the decoder has read the commit; see live/subscription/binding.h.
 */
#include "postgres.h"

#include "access/relation.h"
#include "utils/array.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"

#include "base/local.h"
#include "base/lock.h"
#include "base/sqlcall.h"
#include "live/api/manage.h"
#include "live/durable/record.h"
#include "live/guard/equality.h"
#include "live/resolve/bind_value.h"
#include "live/subscription/binding.h"

PG_FUNCTION_INFO_V1(pushidx_bind);
PG_FUNCTION_INFO_V1(pushidx_unbind);

/*
 * Convert a value to another type, by an assignment cast or else through text.  No typmod is
 * applied, so the value is not cut or rounded to fit the column.
 */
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

/* Store a bind or unbind of a durable subscription, with the value as text. */
static void
record_value(const SubscriptionHandle *handle, Form_pg_attribute column, const char *packed,
			 CommandKind kind)
{
	int level = sandbox_pin_settings();
	Oid output;
	bool varlena;
	char *text;

	getTypeOutputInfo(column->atttypid, &output, &varlena);
	text = OidOutputFunctionCall(output, pack_next(&packed));
	AtEOXact_GUC(false, level);
	record_command(handle->channel, kind, handle->id, text);
}

/*
 * Add the command that binds or unbinds one value, whose equality_bound_share() is given.
 * Unbinding a value that the subscription does not have does nothing.
 */
static void
change_value(const SubscriptionHandle *handle, Form_pg_attribute column, Datum value, uint64 share,
			 CommandKind kind)
{
	StringInfo packed = bind_value_pack(handle->id, handle->template, column, value, share);
	Binding *binding;
	Subscription *sub;

	command_list_reserve();
	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	if ((sub = registry_find(handle->id)) == NULL)
		manage_report_missing(handle->id);
	if ((binding = binding_find(sub, share, packed, kind == COMMAND_BIND)) != NULL)
	{
		binding_expect(sub, binding, kind == COMMAND_BIND ? 1 : -1);
		command_list_add(kind, handle->id, binding->self);
	}
	LWLockRelease(&database->lock);
	if (binding != NULL && channel_is_durable(handle->channel))
		record_value(handle, column, packed->data, kind);
}

/* Bind or unbind each element of the second argument, for the subscription that the first names. */
static void
change_values(FunctionCallInfo fcinfo, CommandKind kind)
{
	SubscriptionHandle handle = manage_open(fcinfo, COMMAND_BIND);
	Relation rel;
	const TableInfo *table;
	Form_pg_attribute column;
	ShapePart *part;
	ArrayType *array;
	ArrayIterator iterator;
	MemoryContext scratch;
	Datum value;
	bool isnull;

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
	scratch = CHILD_CONTEXT("pushidx bind");

	/* Without this lock, two sessions could each add an equal value, with different bytes. */
	lock_acquire(LOCK_BOUND_VALUES, handle.id);
	while (array_iterate(iterator, &value, &isnull))
	{
		MemoryContext caller;

		CHECK_FOR_INTERRUPTS();
		if (isnull && kind == COMMAND_BIND)
			ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("cannot bind NULL"),
							errhint("Subscribe to those rows with IS NULL in a filter.")));
		if (isnull)
			continue;
		caller = MemoryContextSwitchTo(scratch);
		value = coerce_value(value, ARR_ELEMTYPE(array), getBaseType(column->atttypid));
		change_value(&handle, column, value, equality_bound_share(part, value), kind);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(scratch);
	}
	lock_release(LOCK_BOUND_VALUES, handle.id);

	MemoryContextDelete(scratch);
	relation_close(rel, NoLock);
}

/* bind(subscription, vals): add values to those that the subscription accepts. */
Datum
pushidx_bind(PG_FUNCTION_ARGS)
{
	change_values(fcinfo, COMMAND_BIND);
	PG_RETURN_VOID();
}

/* unbind(subscription, vals): take back one bind() of each value. */
Datum
pushidx_unbind(PG_FUNCTION_ARGS)
{
	change_values(fcinfo, COMMAND_UNBIND);
	PG_RETURN_VOID();
}
