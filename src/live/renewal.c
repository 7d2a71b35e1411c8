/*
 * renewal.c
 *	  What a subscription with a policy or a subquery has besides, in shared memory.
 */
#include "postgres.h"

#include "live/renewal.h"

static Size
source_offset(const Renewal *renewal)
{
	return offsetof(Renewal, sentinels) + renewal->nsentinels * sizeof(dsa_pointer);
}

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
	registry_count_bytes(sub, size, 1);
}

void
renewal_add_sentinel(Subscription *sub, Subscription *sentinel)
{
	dsa_pointer *place = subscription_renewal(sub)->sentinels;

	while (DsaPointerIsValid(*place))
		place++;
	*place = sentinel->self;
	sentinel->renewal = sub->renewal;
}

const char *
renewal_source(const Renewal *renewal)
{
	return (const char *) renewal + source_offset(renewal);
}

List *
renewal_sentinels(const Subscription *sub)
{
	const Renewal *renewal = subscription_renewal(sub);
	List *sentinels = NIL;

	for (int i = 0; renewal != NULL && renewal->owner == sub->self && i < renewal->nsentinels; i++)
		sentinels = lappend(sentinels, shmem_address(renewal->sentinels[i]));
	return sentinels;
}

/* With its sentinels.  Allocates nothing, as it runs at abort. */
void
renewal_free(Subscription *sub)
{
	Renewal *renewal = subscription_renewal(sub);

	if (renewal == NULL || renewal->owner != sub->self)
		return;
	for (int i = 0; i < renewal->nsentinels && DsaPointerIsValid(renewal->sentinels[i]); i++)
		registry_remove(shmem_address(renewal->sentinels[i]));
	shmem_free_parcel(&renewal->failure);
	registry_count_bytes(sub, renewal->size, -1);
	shmem_free(ACCOUNT_SUBSCRIPTIONS, sub->renewal, renewal->size);
}
