/*
 * failure.h
 *	  Turning an error in a subscriber's code into the cause and the detail of an event.
 */
#ifndef PUSHIDX_SUBSCRIPTION_FAILURE_H
#define PUSHIDX_SUBSCRIPTION_FAILURE_H

#include "live/channel/event.h"
#include "live/sandbox/sandbox.h"

extern EventCause failure_routing_cause(Failure failure);
extern EventCause failure_resolving_cause(Failure failure);
extern const char *failure_clip_detail(const char *detail);

#endif /* PUSHIDX_SUBSCRIPTION_FAILURE_H */
