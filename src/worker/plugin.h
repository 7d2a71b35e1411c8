/*
 * plugin.h
 *	  The output plugin: it writes no output, but hands each change to the router.
 */
#ifndef PUSHIDX_PLUGIN_H
#define PUSHIDX_PLUGIN_H

#include "replication/logical.h"

#include "channel/event.h"

/* Only a process that has called this may use the plugin. */
extern void plugin_permit(void);

/* The next changes to be replayed are this commit's.  Until the first call, none is routed. */
extern void plugin_expect_commit(LogicalDecodingContext *decoding, Moment moment);

#endif /* PUSHIDX_PLUGIN_H */
