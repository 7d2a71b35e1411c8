/*
 * plugin.h
 *	  The logical decoding output plugin, which writes no output but journals each change.
 */
#ifndef PUSHIDX_WORKER_PLUGIN_H
#define PUSHIDX_WORKER_PLUGIN_H

#include "access/xact.h"
#include "replication/logical.h"

#include "live/channel/event.h"

extern void plugin_permit(void);
extern void plugin_expect_commit(CommitPosition commit_pos, bool ran_ddl);
extern ReorderBufferTXN *plugin_find_plain(LogicalDecodingContext *decoding, TransactionId xid,
										   const xl_xact_parsed_commit *record);
extern void plugin_replay_plain(ReorderBufferTXN *txn);

#endif /* PUSHIDX_WORKER_PLUGIN_H */
