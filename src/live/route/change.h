/*
 * change.h
 *	  From a change of a leaf's tuples to rows of the tables that it belongs to.
 *
 * These functions are the decoder's, and all but the last two need a leaf that has been prepared.
 */
#ifndef PUSHIDX_ROUTE_CHANGE_H
#define PUSHIDX_ROUTE_CHANGE_H

#include "live/route/leaf.h"
#include "live/route/prefilter.h"
#include "live/route/route.h"

typedef struct LeafChange
{
	EventCause cause;
	Recipients recipients;
	HeapTuple tuples[NUM_VERSIONS]; /* NULL for a version that there is not */
	HeapTuple replaced; /* the version just before the new one, whose TOASTed values that shares */
} LeafChange;

/* Is it worth gathering a run of the leaf's changes? */
extern bool change_can_prefilter(const Leaf *leaf);

/* If so: a bit for each of these changes that has to be routed. */
extern uint32 change_prefilter(const Leaf *leaf, const Run *run);

extern void change_route(const Leaf *leaf, const LeafChange *source, CommitPosition commit);

/* Add to the changes that pushidx.workers shows. */
extern void change_count(const Leaf *leaf, int count);

/* The leaf's rows have changed in a way that no event will tell. */
extern void change_leave_gap(const Leaf *leaf, EventCause cause);

/* Reset the subscriptions of the tables that this transaction has left a gap in. */
extern void change_report_gaps(void);

#endif /* PUSHIDX_ROUTE_CHANGE_H */
