/*
 * bind_value.c
 *	  Turning a value of a subscription's bind_on column into the form that its Binding holds.
 *
 * bind(), unbind() and the recovery worker share this code.  The functions take Database.lock
 * themselves.
 */
#include "postgres.h"

#include "utils/guc.h"
#include "utils/lsyscache.h"

#include "base/compat.h"
#include "live/filter/tree.h"
#include "live/guard/equality.h"
#include "live/resolve/bind_value.h"
#include "live/subscription/binding.h"

/*
 * Return the value's packed bytes, for binding_find().  "share" is its equality_bound_share().
 *
 * Equal values can have different bytes, as 1.0 and 1.00 do.  If the subscription with this id
 * already has a value that is equal, the result is that value's bytes.  The equality operator can
 * run any code, so it is applied to copies, without the lock.
 */
StringInfo
bind_value_pack(int64 id, const Template *template, Form_pg_attribute column, Datum value,
				uint64 share)
{
	StringInfo packed = makeStringInfo();
	List *copies = NIL;
	Subscription *sub;
	ListCell *cell;

	LWLockAcquire(&database->lock, LW_SHARED);
	if ((sub = registry_find(id)) != NULL)
		copies = binding_find_all(sub, share);
	foreach(cell, copies)
		lfirst(cell) = binding_copy(lfirst(cell));
	LWLockRelease(&database->lock);

	foreach_ptr(Binding, known, copies)
		if (DatumGetBool(OidFunctionCall2Coll(get_opcode(template->bind_operator),
											  column->attcollation, binding_value(known), value)))
			value = binding_value(known);
	pack_datum(packed, value, column->attlen, column->attbyval);
	return packed;
}

/*
 * In the recovery worker, index a value that was stored as text, for the subscription that has just
 * been registered from this request.  Returns the value's Binding.
 *
 * A delta of zero means that the value was bound as of the channel's stored position, so it takes
 * effect at once.  A delta of 1 or -1 stands for a later bind or unbind, and the caller files a
 * command for the Binding.
 */
dsa_pointer
bind_value_recover(const SubscriptionRequest *request, const TableInfo *table, char *text,
				   int delta)
{
	Form_pg_attribute column = TupleDescAttr(table->desc, request->template->bind_on - 1);
	int level = sandbox_pin_settings();
	Datum value = tree_read_constant(getBaseType(column->atttypid), InvalidOid, text)->constvalue;
	uint64 share =
		equality_bound_share(equality_bound_part(column, request->template->bind_operator), value);
	StringInfo packed;
	Binding *binding;
	Subscription *sub;
	dsa_pointer pointer;

	AtEOXact_GUC(false, level);
	packed = bind_value_pack(request->id, request->template, column, value, share);

	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	sub = registry_find(request->id);
	binding = binding_find(sub, share, packed, true);
	pointer = binding->self;
	binding_expect(sub, binding, delta < 0 ? -1 : 1);
	if (delta == 0 && binding_apply(sub, binding, 1, InvalidXLogRecPtr))
		binding_accept_changes(sub);
	LWLockRelease(&database->lock);
	return pointer;
}
