/*
 * recover_query.h
 *	  Bringing a stored subscription to a query back to shared memory.
 *
 * These run in the recovery worker.  Each row is one of durable_subscriptions that has no table.
 */
#ifndef PUSHIDX_DURABLE_RECOVER_QUERY_H
#define PUSHIDX_DURABLE_RECOVER_QUERY_H

#include "utils/hsearch.h"

#include "live/subscription/registry.h"

extern HTAB *recover_query_begin(void);
extern Subscription *recover_query(SubscriptionRequest *request, const ResultRow *row,
								   HTAB *holders);
extern Subscription *recover_query_from_dump(SubscriptionRequest *request, ResultRow *row,
											 List *unrestored);
extern dsa_pointer recover_query_alteration(int64 subscription, const ResultRow *step);

#endif /* PUSHIDX_DURABLE_RECOVER_QUERY_H */
