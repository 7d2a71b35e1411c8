/*
 * router.h
 *	  What the decoder does between changes: at its start, at each commit, and when asked.
 *
 * A "catalog" is a historic snapshot as of the last commit that was decoded.  All of
 * these allocate freely in the current context, and leave nothing staged.
 */
#ifndef PUSHIDX_ROUTE_ROUTER_H
#define PUSHIDX_ROUTE_ROUTER_H

#include "utils/snapshot.h"

#include "live/subscription/command.h"

/* Take over what earlier decoders left, and the batches that committed before now. */
extern void router_start(Snapshot catalog, CommitPosition commit_pos, List *command_lists);

/* Instead: go on from where an earlier decoder, or the stored channels, stopped. */
extern void router_resume(Snapshot catalog, CommitPosition commit_pos);

/* Wake the channels, and end the subscriptions, that were waiting for this moment. */
extern void router_reach(Snapshot catalog, CommitPosition commit_pos);

/*
 * A transaction has been replayed.  The batch is its own, or NULL.  If it has run DDL, its changes
 * are still in the journal, since they can be routed only after the review.
 */
extern void router_commit(Snapshot catalog, CommitPosition commit_pos, CommandList *command_list,
						  bool ran_ddl);

/* All the WAL that was written before this ticket and this time has been routed. */
extern void router_do_housekeeping(Snapshot catalog, uint64 request, CommitPosition commit_pos);

#endif /* PUSHIDX_ROUTE_ROUTER_H */
