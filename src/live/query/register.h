/*
 * register.h
 *	  Adding a subscription to a query to the registry.
 */
#ifndef PUSHIDX_QUERY_REGISTER_H
#define PUSHIDX_QUERY_REGISTER_H

#include "live/subscription/live_query.h"
#include "live/subscription/registry.h"

extern Subscription *register_query(SubscriptionRequest *request, const SelectSource *source);

#endif /* PUSHIDX_QUERY_REGISTER_H */
