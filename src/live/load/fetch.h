/*
 * fetch.h
 *	  Running the query for one item of a load, through the planner.
 */
#ifndef PUSHIDX_LOAD_FETCH_H
#define PUSHIDX_LOAD_FETCH_H

#include "utils/snapshot.h"

#include "live/load/load_plan.h"

typedef struct FetchTarget
{
	Snapshot snapshot;
	CommitPosition cut;
	Spool *spool; /* NULL in a sandbox worker, which sends the rows to its session */
	FILE *file;
} FetchTarget;

/* Spool the item's rows, in the sandbox.  Its table is locked and suits its template. */
extern Failure fetch_item(const LoadItem *item, const TableInfo *table, const FetchTarget *target);

#endif /* PUSHIDX_LOAD_FETCH_H */
