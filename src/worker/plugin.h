/*
 * plugin.h
 *	  The logical decoding output plugin, which writes no output but journals each change.
 */
#ifndef PUSHIDX_WORKER_PLUGIN_H
#define PUSHIDX_WORKER_PLUGIN_H

#include "replication/reorderbuffer.h"

#include "live/channel/event.h"

extern void plugin_permit(void);
extern void plugin_expect_commit(CommitPosition commit_pos, bool ran_ddl);
extern void plugin_journal(Relation rel, ReorderBufferChange *change, bool in_place);

#endif /* PUSHIDX_WORKER_PLUGIN_H */
