/*
 * overflow.h
 *	  Giving up events for want of room, and resetting the subscriptions that lose them.
 *
 * The other subscriptions of the channel go on as they were.  The decoder calls these functions
 * without Database.lock.
 */
#ifndef PUSHIDX_DECODER_OVERFLOW_H
#define PUSHIDX_DECODER_OVERFLOW_H

#include "live/channel/channel.h"

extern void overflow_refuse(Channel *channel, const Event *event);
extern void overflow_discard(Channel *channel);
extern void overflow_discard_stored(Channel *channel, CommitPosition commit_pos);

#endif /* PUSHIDX_DECODER_OVERFLOW_H */
