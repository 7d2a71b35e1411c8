/*
 * slot.h
 *	  A decoder's replication slot.
 *
 * It is temporary, and goes when the decoder does, unless there is a durable channel to keep it
 * for.  Then it is confirmed only as far as the applier has stored.
 */
#ifndef PUSHIDX_WORKER_SLOT_H
#define PUSHIDX_WORKER_SLOT_H

#include "replication/logical.h"

/* For the decoder.  The context is ready to read from the start of what the slot retains. */
extern LogicalDecodingContext *slot_create(void);
extern LogicalDecodingContext *slot_resume(void);
extern void slot_keep(bool keep);
extern void slot_advance(XLogRecPtr routed);

/* Where decoding of a database's kept slot can begin; invalid if it has none that is of use. */
extern XLogRecPtr slot_resumable_from(Oid database_oid);

/* Drop a kept slot, if no process has it. */
extern void slot_drop(Oid database_oid);

/* Hold those of databases that have no entry in shared memory to pushidx.max_lag. */
extern void slot_drop_abandoned(void);

/* The WAL that a database's slot retains, or -1 if it has none. */
extern int64 slot_retained_bytes(Oid database_oid);

#endif /* PUSHIDX_WORKER_SLOT_H */
