/*
 * subscription.c
 *	  Reading one subscription, and keeping its channel's lists and weight up to date.
 *
 * These functions need Database.lock; exclusively, if they change anything.
 */
#include "postgres.h"

#include "base/pack.h"
#include "live/channel/room.h"
#include "live/channel/session.h"
#include "live/guard/label.h"
#include "live/subscription/subscription.h"

StaticAssertDecl(offsetof(Subscription, in_channel) == CHANNEL_LINK_OFFSET,
				 "channels must find their link in a subscription");

/*
 * Add an allocation to the totals of a subscription's table and channel, or if "delta" is -1, take
 * it out.
 */
void
subscription_count_bytes(const Subscription *sub, Size size, int delta)
{
	int64 bytes = delta * (int64) shmem_footprint(size);

	AssertLockedExclusively();
	subscription_table(sub)->bytes += bytes;
	subscription_channel(sub)->weight += bytes;
}

/* Raise an error unless an existing subscription may take this much more memory. */
void
subscription_require_growth(const Subscription *sub, Size size)
{
	const Channel *channel = subscription_channel(sub);

	room_require(channel->owner, size,
				 channel->maker == MAKER_RECOVERY ? ROOM_ADMITTED : ROOM_GROWTH);
}

/* Return local copies of the parameters' texts, as the subscriber gave them. */
List *
subscription_params(const Subscription *sub)
{
	const char *next = subscription_constants(sub) + sub->constants_size;

	return pack_next_strings(&next);
}

/* Return a plain filter's interned names and claims, or an invalid pointer if it keeps none. */
dsa_pointer
subscription_claims(const Subscription *sub)
{
	const Interned *filter = shmem_address(sub->filter);
	dsa_pointer claims = InvalidDsaPointer;

	if (filter != NULL)
		memcpy(&claims, (char *) intern_data(filter) + filter->data_size - sizeof(claims),
			   sizeof(claims));
	return claims;
}

/* Return the text of the subscription's guard, as the subscriptions view shows it. */
char *
subscription_guard_text(const Subscription *sub)
{
	return label_restore(intern_data(shmem_address(sub->label)), subscription_params(sub));
}

/* True if the subscription exists for the current transaction.  A successor never does. */
bool
subscription_is_visible(const Subscription *sub)
{
	AssertLocked();
	return sub->id > 0 && (sub->maker == 0 || sub->maker == MyProcPid) &&
		   sub->remover != REMOVER_COMMITTED && sub->remover != MyProcPid &&
		   sub->state != SUBSCRIPTION_ENDING && session_sees(subscription_channel(sub));
}

/* The list of its channel that a subscription is in. */
static SharedList *
channel_list_of(const Subscription *sub)
{
	Channel *channel = subscription_channel(sub);

	return sub->place == PLACE_DUE ? &channel->due : &channel->settled;
}

/* Take a subscription that is being removed out of its channel's list. */
void
subscription_unlink(Subscription *sub)
{
	shared_list_delete(channel_list_of(sub), sub->self);
	channel_set_work_list(subscription_channel(sub), WORK_DUE,
						  subscription_channel(sub)->due.count > 0);
}

/* Move a subscription to another of its channel's lists. */
void
subscription_move(Subscription *sub, SubscriptionPlace place)
{
	AssertLockedExclusively();
	if (sub->place == place)
		return;
	shared_list_delete(channel_list_of(sub), sub->self);
	sub->place = place;
	shared_list_push_tail(channel_list_of(sub), sub->self);
	channel_set_work_list(subscription_channel(sub), WORK_DUE,
						  subscription_channel(sub)->due.count > 0);
}
