/*
 * purge.h
 *	  Deleting the stored rows that nobody needs: consumed or discarded events, and all rows of
 *	  dropped channels.
 */
#ifndef PUSHIDX_STORE_PURGE_H
#define PUSHIDX_STORE_PURGE_H

extern int64 purge_channels(int64 limit);

#endif /* PUSHIDX_STORE_PURGE_H */
