/*
 * renewal.h
 *	  What a subscription with a policy or a subquery has besides, in shared memory.
 *
 * Its constants hold the outcome of those, and so can go stale.  Hidden subscriptions, its
 * "sentinels", accept the rows that its subqueries could have read; the decoder compares its
 * terms with the catalog.  renew.c tells how a stale one is replaced.  All of this needs
 * Database.lock.
 */
#ifndef PUSHIDX_SUBSCRIPTION_RENEWAL_H
#define PUSHIDX_SUBSCRIPTION_RENEWAL_H

#include "live/subscription/subscription.h"

typedef struct Renewal
{
	dsa_pointer owner;
	Size size;
	uint64 digest;				/* of all that its source resolved to */
	uint64 dependencies_digest; /* of them alone */

	/* Rises whenever it is found stale.  A successor starts with what its maker saw. */
	uint64 epoch;

	/*
	 * The decoder's digest of the inherited settings that it is good for; or once it is stale,
	 * that its successor must be good for.  A setting of the database's or of a role's can make
	 * the renewer's digest differ for good, so the renewer adds that difference to its own.
	 */
	uint64 settings;

	SharedBytes failure; /* the message, if it could not be renewed */
	int sqlerrcode;
	int ndependencies;
	dsa_pointer dependencies[FLEXIBLE_ARRAY_MEMBER];

	/* Then its packed Source. */
} Renewal;

/* A sentinel shares its owner's. */
static inline Renewal *
subscription_renewal(const Subscription *sub)
{
	return shmem_address(sub->renewal);
}

static inline bool
subscription_is_dependency(const Subscription *sub)
{
	return subscription_template(sub)->kind == TEMPLATE_DEPENDENCY;
}

/* The Renewal is a model for the new one.  Sentinels are then added one by one. */
extern void renewal_attach(Subscription *sub, const Renewal *model, StringInfo source);
extern void renewal_add_dependency(Subscription *sub, Subscription *dependency);
extern void renewal_free(Subscription *sub);

extern const char *renewal_source(const Renewal *renewal);

/* Those that the subscription has; NIL for a sentinel. */
extern List *renewal_dependencies(const Subscription *sub);

#endif /* PUSHIDX_SUBSCRIPTION_RENEWAL_H */
