/*
 * takeover.h
 *	  The decoder's taking over of subscriptions that are older than it is.
 *
 * Those that an earlier decoder left are taken over at its start, and those that have been
 * restored when it reaches their channel's place in the WAL.  "seamless" says that it has read
 * on from where they stood, and so has missed nothing.  The functions that wake need a
 * transaction and the historic snapshot.
 */
#ifndef PUSHIDX_DECODER_TAKEOVER_H
#define PUSHIDX_DECODER_TAKEOVER_H

#include "live/subscription/registry.h"

/*
 * For a decoder that could go on from "point", which may be invalid, with a slot that reaches back
 * to "earliest".  Returns where it is to start, which is earlier if a channel has come late.
 */
extern XLogRecPtr takeover_rewind(XLogRecPtr point, XLogRecPtr earliest);

/* Will the present commit be read again for this channel?  Then its steps must be kept. */
extern bool takeover_comes_later(const Channel *channel);

extern void takeover_survivors(bool seamless);

extern bool takeover_is_due(XLogRecPtr position);
extern void takeover_channels(XLogRecPtr position);
extern void takeover_subscription(Subscription *sub, bool seamless);

/* Begin to route for a subscription.  False if it has ended or gone stale instead. */
extern bool takeover_begin_routing(Subscription *sub);

#endif /* PUSHIDX_DECODER_TAKEOVER_H */
