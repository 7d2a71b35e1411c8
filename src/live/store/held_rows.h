/*
 * held_rows.h
 *	  Keeping the stored baselines of a durable channel in step with the events that are stored.
 *
 * A stored baseline is the fold of the events that have been stored for a subscription to a query,
 * with a digest in place of each row.  Subscriptions that get the same events share one, and are
 * called its "holders".  A subscription that has had no row since its last reset has none.
 *
 * Only the process that is storing the channel's events may call these, within one transaction.
 */
#ifndef PUSHIDX_STORE_HELD_ROWS_H
#define PUSHIDX_STORE_HELD_ROWS_H

#include "live/channel/event.h"

typedef struct HeldRows HeldRows;

extern HeldRows *held_rows_begin(int64 channel);
extern void held_rows_apply(HeldRows *held, const Event *event, int64 seq);
extern void held_rows_release(HeldRows *held, ResultRow *subscription);
extern void held_rows_end(HeldRows *held);

#endif /* PUSHIDX_STORE_HELD_ROWS_H */
