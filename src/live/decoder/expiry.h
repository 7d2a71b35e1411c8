/*
 * expiry.h
 *	  The decoder's subscriptions that have an expires_at, in the order in which they expire.
 */
#ifndef PUSHIDX_DECODER_EXPIRY_H
#define PUSHIDX_DECODER_EXPIRY_H

#include "live/subscription/subscription.h"

extern void expiry_remember(Subscription *sub);
extern void expiry_forget(Subscription *sub);
extern TimestampTz expiry_next(void);
extern List *expiry_take(TimestampTz time);

#endif /* PUSHIDX_DECODER_EXPIRY_H */
