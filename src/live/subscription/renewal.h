/*
 * renewal.h
 *	  The extra shared state of a subscription that has a policy or a subquery.
 *
 * The constants of such a subscription hold the results of evaluating its policies and subqueries,
 * and so can go stale.  Two things detect that.  The subscription's "dependencies" are hidden
 * subscriptions that accept the rows which its subqueries could have read; it is called their
 * "owner".  And the decoder compares the digest of the subscription's policies with the catalog.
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

	/*
	 * This counter rises whenever the owner is found stale.  A successor starts with the value that
	 * the renewer read from the stale subscription.
	 */
	uint64 epoch;

	/*
	 * A digest of the server's settings that the owner depends on, as the decoder sees them.  The
	 * owner is valid only under those values.  Once the owner is stale, this is the digest under
	 * which its successor must be valid.  A setting of the database or of a role can make the
	 * digest that the renewer computes differ permanently from the decoder's.  So the renewer adds
	 * that difference, Resolving.settings_bias, to the digest that it computes.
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
