/*
 * store.h
 *	  Moving a durable channel's events from its queue to its tables.
 *
 * All that changes the stored state of its subscriptions passes through the queue too, in
 * order.  So the tables always hold the channel exactly as it was at its tail's LSN.
 */
#ifndef PUSHIDX_STORE_H
#define PUSHIDX_STORE_H

#include "channel/durable.h"

typedef struct StoreResult
{
	Channel *channel;
	int64 events;
	int64 tail_bytes;
	int64 discarded_bytes;
	XLogRecPtr lsn; /* of the last record, if there was any */
	bool drained;
} StoreResult;

/* Store whole transactions, and stop at the first boundary after "enough" records. */
extern StoreResult store_channel(Channel *channel, int64 enough);

/* Tell the decoder and the readers, once that has committed.  The id outlasts the channel. */
extern void store_announce(int64 id, const StoreResult *stored);

/* For the restorer, which leaves the tail's LSN alone. */
extern void store_event(int64 id, const Event *event);
extern void store_apply_steps(int64 id);

/* For a subscription that is not in memory, and so has nothing in the queue. */
extern void store_remove_subscription(int64 id, int64 subscription);

#endif /* PUSHIDX_STORE_H */
