/*
 * plugin.h
 *	  The output plugin: it writes no output, but journals each change.
 */
#ifndef PUSHIDX_WORKER_PLUGIN_H
#define PUSHIDX_WORKER_PLUGIN_H

#include "live/channel/event.h"

/* Only a process that has called this may use the plugin. */
extern void plugin_permit(void);

/* The next changes to be replayed are this commit's.  Until the first call, none is routed. */
extern void plugin_expect_commit(CommitPosition commit_pos, bool ran_ddl);

#endif /* PUSHIDX_WORKER_PLUGIN_H */
