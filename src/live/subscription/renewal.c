/*
 * renewal.c
 *	  The extra shared state of a subscription that has a policy or a subquery.
 */
#include "postgres.h"

#include "live/subscription/renewal.h"

static Size
source_offset(const Renewal *renewal)
{
	return offsetof(Renewal, dependencies) + renewal->ndependencies * sizeof(dsa_pointer);
}

/*
 * Give a new subscription its Renewal, which is a copy of "model" followed by the packed source.
 * The caller then adds as many dependencies as the model counts.
 */
void
renewal_attach(Subscription *sub, const Renewal *model, StringInfo source)
{
	Size size = source_offset(model) + source->len;
	Renewal *renewal;

	shmem_require_heap(size);
	sub->renewal = shmem_alloc0(ACCOUNT_SUBSCRIPTIONS, size);
	renewal = subscription_renewal(sub);
	*renewal = *model;
	renewal->owner = sub->self;
	renewal->size = size;
	memcpy((char *) renewal + source_offset(renewal), source->data, source->len);
	subscription_count_bytes(sub, size, 1);
}

/* Put a dependency in the first free place of its owner's Renewal. */
void
renewal_add_dependency(Subscription *sub, Subscription *dependency)
{
	dsa_pointer *place = subscription_renewal(sub)->dependencies;

	AssertLockedExclusively();
	while (DsaPointerIsValid(*place))
		place++;
	*place = dependency->self;
	dependency->renewal = sub->renewal;
}

/* The packed Source, from which the renewer resolves the subscription again. */
const char *
renewal_source(const Renewal *renewal)
{
	return (const char *) renewal + source_offset(renewal);
}

/* List a subscription's dependencies.  The list is NIL if it is a dependency itself. */
List *
renewal_dependencies(const Subscription *sub)
{
	const Renewal *renewal = subscription_renewal(sub);
	List *dependencies = NIL;

	for (int i = 0; renewal != NULL && renewal->owner == sub->self && i < renewal->ndependencies;
		 i++)
		dependencies = lappend(dependencies, shmem_address(renewal->dependencies[i]));
	return dependencies;
}

/* Free the Renewal of a subscription that is being removed, if it has one. */
void
renewal_free(Subscription *sub)
{
	Renewal *renewal = subscription_renewal(sub);

	if (renewal == NULL)
		return;
	shmem_free_bytes(&renewal->failure);
	subscription_count_bytes(sub, renewal->size, -1);
	shmem_free(ACCOUNT_SUBSCRIPTIONS, sub->renewal, renewal->size);
}
