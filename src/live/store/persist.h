/*
 * persist.h
 *	  Moving a durable channel's events from its queue to its tables.
 *
 * All that changes the stored state of its subscriptions passes through the queue too, in
 * order.  So the tables always hold the channel exactly as it was at its tail's LSN.
 */
#ifndef PUSHIDX_STORE_PERSIST_H
#define PUSHIDX_STORE_PERSIST_H

#include "live/store/durable.h"

typedef struct PersistResult
{
	Channel *channel;
	int64 events;
	int64 tail_bytes;
	int64 discarded_bytes;
	XLogRecPtr lsn; /* of the last record, if there was any */
	bool drained;
} PersistResult;

/* Store whole transactions, and stop at the first boundary after "enough" records. */
extern PersistResult persist_channel(Channel *channel, int64 enough);

/* Tell the decoder and the readers, once that has committed.  The id outlasts the channel. */
extern void persist_announce(int64 id, const PersistResult *stored);

/* For the restorer, which leaves the tail's LSN alone. */
extern void persist_event(int64 id, const Event *event);
extern void persist_commands(int64 id);

/* For a subscription that is not in memory, and so has nothing in the queue. */
extern void persist_remove_subscription(int64 id, int64 subscription);

#endif /* PUSHIDX_STORE_PERSIST_H */
