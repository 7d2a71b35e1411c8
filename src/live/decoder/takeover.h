/*
 * takeover.h
 *	  Taking over the subscriptions that an earlier decoder has left, or that have been recovered.
 *
 * The decoder takes over an earlier decoder's subscriptions when it starts.  Recovered
 * subscriptions are "parked", which means that they get no events, until the decoder reaches their
 * channel's position in the WAL and takes them over.  A takeover is "seamless" if the decoder reads
 * on from where the subscriptions stood, and so has missed nothing.
 */
#ifndef PUSHIDX_DECODER_TAKEOVER_H
#define PUSHIDX_DECODER_TAKEOVER_H

#include "live/subscription/subscription.h"

extern XLogRecPtr takeover_rewind(XLogRecPtr point, XLogRecPtr earliest);
extern bool takeover_is_due(XLogRecPtr position);
extern bool takeover_will_replay(const Channel *channel);

/* These need a transaction and the historic snapshot, and are called without Database.lock. */
extern void takeover_survivors(bool seamless);
extern void takeover_channels(XLogRecPtr position);
extern void takeover_subscription(Subscription *sub, bool seamless);
extern bool takeover_begin_routing(Subscription *sub);

#endif /* PUSHIDX_DECODER_TAKEOVER_H */
