/*
 * overflow.h
 *	  Giving up events for want of room, and resetting the subscriptions that lose them.
 *
 * The other subscriptions of the channel go on as they were.  These are for the decoder.
 */
#ifndef PUSHIDX_DECODER_OVERFLOW_H
#define PUSHIDX_DECODER_OVERFLOW_H

#include "live/channel/channel.h"

/* This event is not going to be staged. */
extern void overflow_refuse(Channel *channel, const Event *event);

/*
 * Discard the unread events of a channel in memory, or of a durable one.  Its reader may hold half
 * a transaction, which only a reset may follow; so it takes no more rows until it is published.
 */
extern void overflow_discard(Channel *channel);
extern void overflow_discard_stored(Channel *channel, CommitPosition commit_pos);

#endif /* PUSHIDX_DECODER_OVERFLOW_H */
