/*
 * change.h
 *	  Turning a change of a leaf's tuples into rows of the compiled tables that it belongs to.
 *
 * A "gap" is a change to a table that row events cannot describe, so that its subscriptions must be
 * reset.  The decoder calls these functions without Database.lock.
 */
#ifndef PUSHIDX_ROUTE_CHANGE_H
#define PUSHIDX_ROUTE_CHANGE_H

#include "live/route/leaf.h"
#include "live/route/prefilter.h"
#include "live/route/route.h"

/* An insert, update or delete, in the layout of its leaf. */
typedef struct LeafChange
{
	EventCause cause;
	Recipients recipients;
	HeapTuple tuples[NUM_VERSIONS]; /* NULL for a version that does not exist */
	HeapTuple replaced; /* the version just before the new one, for unchanged TOASTed values */
} LeafChange;

typedef void (*ChangeKeeper)(const Change *change, void *arg);

/* These need a leaf that has been through leaf_prepare(). */
extern bool change_can_prefilter(const Leaf *leaf);
extern uint32 change_prefilter(const Leaf *leaf, const Run *run);
extern void change_route(const Leaf *leaf, const LeafChange *source, CommitPosition commit);
extern void change_keep(const Leaf *leaf, const LeafChange *source, ChangeKeeper keep, void *arg);
extern void change_count(const Leaf *leaf, int count);

extern void change_leave_gap(const Leaf *leaf, EventCause cause);
extern void change_report_gaps(void);

#endif /* PUSHIDX_ROUTE_CHANGE_H */
