/*
 * fetch.h
 *	  Running the query for one item of a load, through the planner.
 */
#ifndef PUSHIDX_FETCH_H
#define PUSHIDX_FETCH_H

#include "utils/snapshot.h"

#include "live/order.h"

typedef struct FetchTarget
{
	Snapshot snapshot;
	Moment cut;
	Spool *spool; /* NULL in a sandbox worker, which sends the rows to its session */
	FILE *file;
} FetchTarget;

/* Spool the item's rows, in the sandbox.  Its table is locked and suits its template. */
extern Failure fetch_item(const OrderItem *item, const TableInfo *table, const FetchTarget *target);

#endif /* PUSHIDX_FETCH_H */
