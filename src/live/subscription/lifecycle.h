/*
 * lifecycle.h
 *	  The states that a subscription goes through, and the moves between them.
 */
#ifndef PUSHIDX_SUBSCRIPTION_LIFECYCLE_H
#define PUSHIDX_SUBSCRIPTION_LIFECYCLE_H

#include "live/subscription/subscription.h"

/* How often this process has changed a subscription's state, or removed a subscription. */
extern uint64 subscription_changes;

extern void subscription_transition(Subscription *sub, SubscriptionState to);

#endif /* PUSHIDX_SUBSCRIPTION_LIFECYCLE_H */
