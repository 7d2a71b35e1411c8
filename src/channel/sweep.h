/*
 * sweep.h
 *	  Deleting the stored rows that nobody needs: consumed events, and dropped channels' rows.
 */
#ifndef PUSHIDX_CHANNEL_SWEEP_H
#define PUSHIDX_CHANNEL_SWEEP_H

/* For the applier, in a transaction.  Returns how many; if that is the limit, there may be more. */
extern int64 sweep_channels(int64 limit);

#endif /* PUSHIDX_CHANNEL_SWEEP_H */
