/*
 * wake.h
 *	  The decoder's taking over of subscriptions that are older than it is.
 *
 * Those that an earlier decoder left are taken over at its start, and those that have been
 * restored when it reaches their channel's place in the WAL.  "seamless" says that it has read
 * on from where they stood, and so has missed nothing.  All but wake_is_due() need a transaction
 * and the historic snapshot.
 */
#ifndef PUSHIDX_WAKE_H
#define PUSHIDX_WAKE_H

#include "live/registry.h"

extern void wake_survivors(bool seamless);

extern bool wake_is_due(XLogRecPtr position);
extern void wake_channels(XLogRecPtr position);
extern void wake_subscription(Subscription *sub, bool seamless);

#endif /* PUSHIDX_WAKE_H */
