/*
 * binding.h
 *	  The values that are bound to a subscription's bind_on column.
 *
 * A value is indexed by the backend that binds it, before the filter can accept it,
 * and stays indexed until after the filter has stopped.  So the guard index is a
 * superset at every moment.  All of this needs Database.lock.
 */
#ifndef PUSHIDX_SUBSCRIPTION_BINDING_H
#define PUSHIDX_SUBSCRIPTION_BINDING_H

#include "base/pack.h"
#include "live/subscription/subscription.h"

typedef struct Binding
{
	GuardMember member; /* must come first */
	SharedLink link;
	dsa_pointer self;
	int64 stacked; /* binds less unbinds, as far as they have been decoded */
	int32 binds;   /* those that have not */
	int32 unbinds;
	uint32 value_size;
	bool accepted; /* does the filter accept it? */
	bool changed;  /* is that to be reconsidered at the next cut? */
	PackHeader value[FLEXIBLE_ARRAY_MEMBER];
} Binding;

static inline Datum
binding_value(const Binding *binding)
{
	const char *cursor = (const char *) binding->value;

	return pack_next(&cursor);
}

/* For a backend.  A binding stays allocated while it has work that is not decoded. */
extern List *binding_find_all(const Subscription *sub, uint64 key);
extern Binding *binding_find(Subscription *sub, uint64 key, StringInfo packed, bool make);
extern Binding *binding_copy(const Binding *binding);
extern void binding_expect(Subscription *sub, Binding *binding, int delta);
extern void binding_cancel(Subscription *sub, Binding *binding, int delta);

/* For the decoder.  A delta is 1 for a bind and -1 for an unbind. */
extern bool binding_apply(Subscription *sub, Binding *binding, int delta);
extern void binding_settle_all(Subscription *sub);

extern void binding_free_all(Subscription *sub);

#endif /* PUSHIDX_SUBSCRIPTION_BINDING_H */
