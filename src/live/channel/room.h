/*
 * room.h
 *	  Sharing the memory for subscriptions among channel owners.
 *
 * Each channel has a weight, which estimates the memory of its subscriptions.  What several of
 * them share counts for each, so the estimate errs upwards.  The more an owner's channels weigh,
 * the earlier that owner is refused, and so there is room left for lighter ones.
 */
#ifndef PUSHIDX_CHANNEL_ROOM_H
#define PUSHIDX_CHANNEL_ROOM_H

#include "live/channel/channel.h"

typedef enum RoomPurpose
{
	ROOM_NEW,	  /* a channel or a subscription */
	ROOM_GROWTH,  /* more for a subscription that exists */
	ROOM_ADMITTED /* what had its room before, and only the system can refuse */
} RoomPurpose;

/* With Database.lock held: raise an error unless the owner may take this much more. */
extern void room_require(Oid owner, Size size, RoomPurpose purpose);

#endif /* PUSHIDX_CHANNEL_ROOM_H */
