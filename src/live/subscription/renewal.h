/*
 * renewal.h
 *	  The extra shared state of a subscription that has a policy or a subquery.
 *
 * The constants of such a subscription hold the outcome of those, and so can go stale.  Two things
 * detect that.  Its "dependencies" are hidden subscriptions that accept the rows which its
 * subqueries could have read.  And the decoder compares its policy digest with the catalog.
 * live/resolve/renew.c explains how a stale subscription is replaced.
 *
 * Changing a Renewal needs Database.lock exclusively.  Reading one needs the lock too, except that
 * the decoder reads without it the fields that no other process changes.
 */
#ifndef PUSHIDX_SUBSCRIPTION_RENEWAL_H
#define PUSHIDX_SUBSCRIPTION_RENEWAL_H

#include "live/subscription/subscription.h"

typedef struct Renewal
{
	dsa_pointer owner;			/* the Subscription */
	Size size;					/* of the whole allocation */
	uint64 digest;				/* of all that its source resolved to */
	uint64 dependencies_digest; /* of its dependencies alone */

	/* Rises whenever the owner is found stale.  A successor starts with what the renewer read. */
	uint64 epoch;

	/*
	 * The decoder's digest of the inherited settings under which the owner is valid; or once it is
	 * stale, under which its successor must be.  A setting of the database or of a role can make
	 * the renewer's digest differ permanently, so the renewer adds that difference to its own.
	 */
	uint64 settings;

	SharedBytes failure; /* the message, if it could not be renewed */
	int sqlerrcode;		 /* of that failure */
	int ndependencies;
	dsa_pointer dependencies[FLEXIBLE_ARRAY_MEMBER];

	/* The packed Source follows. */
} Renewal;

/* Return the Renewal, or NULL if there is none.  A dependency shares its owner's. */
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

extern void renewal_attach(Subscription *sub, const Renewal *model, StringInfo source);
extern void renewal_add_dependency(Subscription *sub, Subscription *dependency);
extern void renewal_free(Subscription *sub);
extern const char *renewal_source(const Renewal *renewal);
extern List *renewal_dependencies(const Subscription *sub);

#endif /* PUSHIDX_SUBSCRIPTION_RENEWAL_H */
