/*
 * slot.h
 *	  A decoder's replication slot, which is temporary and goes when the decoder does.
 */
#ifndef PUSHIDX_SLOT_H
#define PUSHIDX_SLOT_H

#include "replication/logical.h"

/* For the decoder.  The context is ready to read from the start of what the slot retains. */
extern LogicalDecodingContext *slot_create(void);
extern void slot_advance(XLogRecPtr routed);

/* The WAL that a database's slot retains, or -1 if it has none. */
extern int64 slot_retained_bytes(Oid database_oid);

#endif /* PUSHIDX_SLOT_H */
