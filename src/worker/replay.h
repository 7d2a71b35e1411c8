/*
 * replay.h
 *	  Replaying plain transactions without the server's help.
 */
#ifndef PUSHIDX_WORKER_REPLAY_H
#define PUSHIDX_WORKER_REPLAY_H

#include "access/xact.h"
#include "replication/logical.h"

extern ReorderBufferTXN *replay_find_plain(LogicalDecodingContext *decoding, TransactionId xid,
										   const xl_xact_parsed_commit *commit);
extern void replay_plain(ReorderBufferTXN *txn);

#endif /* PUSHIDX_WORKER_REPLAY_H */
