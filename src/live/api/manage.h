/*
 * manage.h
 *	  Finding the subscription that a SQL function is to act on.
 */
#ifndef PUSHIDX_API_MANAGE_H
#define PUSHIDX_API_MANAGE_H

#include "fmgr.h"

#include "live/subscription/command.h"

/* A backend's copy of what it needs from a subscription, which the decoder may free at any time. */
typedef struct SubscriptionHandle
{
	int64 id;
	Channel *channel; /* pinned until the transaction ends */
	const Template *template;
} SubscriptionHandle;

extern SubscriptionHandle manage_open(FunctionCallInfo fcinfo, CommandKind kind);
extern void manage_report_missing(int64 id);

#endif /* PUSHIDX_API_MANAGE_H */
