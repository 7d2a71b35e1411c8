/*
 * purge.h
 *	  Deleting the stored rows that nobody needs: consumed events, and dropped channels' rows.
 */
#ifndef PUSHIDX_STORE_PURGE_H
#define PUSHIDX_STORE_PURGE_H

/* For the applier, in a transaction.  Returns how many; if that is the limit, there may be more. */
extern int64 purge_channels(int64 limit);

#endif /* PUSHIDX_STORE_PURGE_H */
