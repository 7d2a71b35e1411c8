/*
 * offload.h
 *	  Running an item of a load in the reader if that is harmless, and else in a sandbox worker.
 */
#ifndef PUSHIDX_LOAD_OFFLOAD_H
#define PUSHIDX_LOAD_OFFLOAD_H

#include "live/load/fetch.h"

/*
 * Before a cut: those of these locked tables whose rows can be loaded now.  If the subscriptions
 * that are due on some need a worker, it is acquired, or else those tables are left out.
 */
extern List *offload_prepare(Channel *channel, List *relids);

/* Like fetch_item().  If the worker could not be had or has gone, "interrupted" is set. */
extern Failure offload_item(const LoadItem *item, const TableInfo *table, const FetchTarget *target,
							bool *interrupted);

/* The worker's side of that. */
extern void offload_serve(StringInfo request, StringInfo result);

#endif /* PUSHIDX_LOAD_OFFLOAD_H */
