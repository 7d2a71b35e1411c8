/*
 * manage.h
 *	  Finding the subscription that a SQL function is to act on.
 */
#ifndef PUSHIDX_API_MANAGE_H
#define PUSHIDX_API_MANAGE_H

#include "fmgr.h"

#include "live/subscription/registry.h"

/* A backend's copy of what it needs from a subscription, which the decoder may free at any time. */
typedef struct SubscriptionHandle
{
	int64 id;
	Channel *channel; /* pinned until the transaction ends */
	const Template *template;
	uint64 bound_base; /* see Guard, in live/index/guard_spec.h */
} SubscriptionHandle;

extern SubscriptionHandle manage_open(FunctionCallInfo fcinfo);
extern SubscriptionHandle manage_open_as_subscriber(FunctionCallInfo fcinfo);
extern void manage_report_missing(int64 id);

#endif /* PUSHIDX_API_MANAGE_H */
