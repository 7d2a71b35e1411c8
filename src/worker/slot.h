/*
 * slot.h
 *	  A decoder's replication slot.
 *
 * The slot is temporary, and goes when the decoder does, unless the database has a durable channel.
 * Then it is "kept": it is persistent, and is confirmed only as far as the channel writer has
 * stored.
 */
#ifndef PUSHIDX_WORKER_SLOT_H
#define PUSHIDX_WORKER_SLOT_H

#include "replication/logical.h"

/* For the decoder. */
extern LogicalDecodingContext *slot_create(void);
extern LogicalDecodingContext *slot_resume(void);
extern void slot_keep(bool keep);
extern void slot_advance(XLogRecPtr routed);

/* For any process. */
extern XLogRecPtr slot_resumable_from(Oid database_oid);
extern int64 slot_retained_bytes(Oid database_oid);
extern void slot_drop(Oid database_oid);
extern void slot_drop_abandoned(void);

#endif /* PUSHIDX_WORKER_SLOT_H */
