/*
 * binding.h
 *	  The values that are bound to a subscription's bind_on column.
 *
 * The backend that binds a value indexes it before the filter can accept it, and the value stays
 * indexed until the filter has stopped accepting it.  So the guard index never misses a value.
 *
 * These functions need Database.lock; exclusively, if they change anything.
 */
#ifndef PUSHIDX_SUBSCRIPTION_BINDING_H
#define PUSHIDX_SUBSCRIPTION_BINDING_H

#include "base/pack.h"
#include "live/subscription/subscription.h"

/* The commits whose LSNs are above "after", up to and including "until". */
typedef struct BoundSpan
{
	XLogRecPtr after;
	XLogRecPtr until;
} BoundSpan;

#define ALWAYS_BOUND ((BoundSpan){InvalidXLogRecPtr, PG_UINT64_MAX})

/* One value that is bound to a subscription, or that a pending command refers to. */
typedef struct Binding
{
	GuardMember member; /* its entry in the guard index; must come first */
	SharedLink link;	/* in Subscription.bindings */
	dsa_pointer self;
	BoundSpan span; /* if it has changed: from its first bind to its last unbind */
	int64 stacked;	/* decoded binds minus decoded unbinds; bound if positive */
	int32 binds;	/* binds that have not been decoded */
	int32 unbinds;	/* likewise */
	uint32 value_size;
	bool accepted;	/* the filter accepts the value */
	bool changed;	/* "accepted" is to be recomputed at the next cut */
	bool was_bound; /* if it has changed: was it bound at the last cut of a stale filter? */
	PackHeader value[FLEXIBLE_ARRAY_MEMBER];
} Binding;

static inline Datum
binding_value(const Binding *binding)
{
	const char *cursor = (const char *) binding->value;

	return pack_next(&cursor);
}

/* For a backend or the recovery worker. */
extern List *binding_find_all(const Subscription *sub, uint64 share);
extern Binding *binding_find(Subscription *sub, uint64 share, StringInfo packed, bool make);
extern Binding *binding_copy(const Binding *binding);
extern void binding_expect(Subscription *sub, Binding *binding, int delta);
extern void binding_cancel(Subscription *sub, Binding *binding, int delta);

/* For the decoder, and for the recovery worker before the decoder sees the subscription. */
extern bool binding_apply(Subscription *sub, Binding *binding, int delta, XLogRecPtr lsn);
extern void binding_accept_changes(Subscription *sub);
extern bool binding_note_cut(Subscription *sub);
extern void binding_accept_cut(Subscription *sub);

extern void binding_free_all(Subscription *sub);
extern void binding_reserve_move(const Subscription *sub, const Subscription *successor);
extern void binding_move_all(Subscription *sub, Subscription *successor);

#endif /* PUSHIDX_SUBSCRIPTION_BINDING_H */
