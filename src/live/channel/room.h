/*
 * room.h
 *	  Sharing the memory for subscriptions among channel owners.
 *
 * Each channel has a weight, which estimates the memory of its subscriptions.  Memory that several
 * subscriptions share counts for each of them, so the estimate errs upwards.  The more an owner's
 * channels weigh, the earlier that owner is refused, which leaves room for lighter owners.
 */
#ifndef PUSHIDX_CHANNEL_ROOM_H
#define PUSHIDX_CHANNEL_ROOM_H

/* What the memory is wanted for, which decides how full the memory may get. */
typedef enum RoomPurpose
{
	ROOM_NEW,	  /* a new channel or subscription */
	ROOM_GROWTH,  /* more for a subscription that exists */
	ROOM_ADMITTED /* something accepted earlier, which only the system can refuse */
} RoomPurpose;

/* These need Database.lock. */
extern bool room_admits(Oid owner, int64 size, RoomPurpose purpose);
extern void room_require(Oid owner, Size size, RoomPurpose purpose);

#endif /* PUSHIDX_CHANNEL_ROOM_H */
