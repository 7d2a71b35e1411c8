/*
 * router.h
 *	  What the decoder does between changes: at its start, at each commit, and for housekeeping.
 *
 * "catalog" is a historic snapshot as of the last commit that was decoded.  These functions are
 * called without Database.lock, and outside any transaction but that of router_enter_catalog(),
 * which they may end.  They allocate freely in the current memory context, and publish what they
 * stage; see publish_all().
 */
#ifndef PUSHIDX_ROUTE_ROUTER_H
#define PUSHIDX_ROUTE_ROUTER_H

#include "utils/snapshot.h"

#include "live/query/batch.h"
#include "live/subscription/command.h"

extern void router_enter_catalog(Snapshot catalog);
extern void router_leave_catalog(void);
extern void router_start(Snapshot catalog, CommitPosition commit_pos, List *command_lists);
extern void router_resume(Snapshot catalog, CommitPosition commit_pos);
extern void router_reach(Snapshot catalog, CommitPosition commit_pos);
extern void router_commit(Snapshot catalog, CommitPosition commit_pos, CommandList *command_list,
						  bool ran_ddl);
extern void router_serve_queries(Snapshot catalog, Batch *done[NUM_LANES], uint64 request,
								 CommitPosition commit_pos);
extern void router_do_housekeeping(Snapshot catalog, uint64 request, CommitPosition commit_pos);

#endif /* PUSHIDX_ROUTE_ROUTER_H */
