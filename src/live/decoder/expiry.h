/*
 * expiry.h
 *	  The decoder's calendar of subscriptions that have an expires_at.
 */
#ifndef PUSHIDX_DECODER_EXPIRY_H
#define PUSHIDX_DECODER_EXPIRY_H

#include "live/subscription/registry.h"

extern void expiry_remember(Subscription *sub);
extern void expiry_forget(Subscription *sub);

/* The earliest expires_at, or DT_NOEND. */
extern TimestampTz expiry_next(void);

/* Take off the calendar, and return, the subscriptions that have expired by then. */
extern List *expiry_take(TimestampTz time);

#endif /* PUSHIDX_DECODER_EXPIRY_H */
