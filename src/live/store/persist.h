/*
 * persist.h
 *	  Moving a durable channel's events from its queue to its tables.
 *
 * Every change to the stored state of the channel's subscriptions passes through the queue too, in
 * order with the events.  So the tables always hold the channel exactly as it was at one LSN, that
 * of its row in durable_tails.  The exception is the commands that committed later, which wait in
 * durable_steps, together with the rows of the subscriptions that they create.
 *
 * Callers do not hold Database.lock.
 */
#ifndef PUSHIDX_STORE_PERSIST_H
#define PUSHIDX_STORE_PERSIST_H

#include "live/store/durable.h"

/* What persist_channel() has done. */
typedef struct PersistResult
{
	Channel *channel;
	int64 events;		   /* how many it has stored */
	int64 tail_bytes;	   /* the new DurableState.tail.bytes */
	int64 discarded_bytes; /* the new DurableState.discarded.bytes */
	XLogRecPtr lsn;		   /* of the last record, if there was any */
	bool drained;		   /* was nothing left to read in the queue? */
} PersistResult;

extern PersistResult persist_channel(Channel *channel, int64 enough);
extern void persist_announce(int64 id, const PersistResult *stored);
extern void persist_event(int64 id, const Event *event);
extern void persist_commands(int64 id);
extern void persist_remove_subscription(int64 id, int64 subscription);

#endif /* PUSHIDX_STORE_PERSIST_H */
