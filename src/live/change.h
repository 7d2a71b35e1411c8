/*
 * change.h
 *	  From a decoded change of a table or partition to rows of the tables it belongs to.
 */
#ifndef PUSHIDX_CHANGE_H
#define PUSHIDX_CHANGE_H

#include "utils/rel.h"

#include "live/sieve.h"

/* A relation whose changes are those of one or more routed tables. */
typedef struct Leaf Leaf;

/* NULL if nobody has subscribed to the relation, or to a table that it is part of. */
extern Leaf *change_find_leaf(Oid relid);

/* A bit for each of these changes that has to be routed.  The others are done with. */
extern uint32 change_sift(Leaf *leaf, Relation rel, const Run *run);

/* Is it worth gathering a run for that? */
extern bool change_can_sift(const Leaf *leaf);

extern void change_route(Leaf *leaf, Relation rel, EventCause cause, HeapTuple old, HeapTuple new,
						 Moment moment);
extern void change_truncate(Leaf *leaf);

/* Reset the subscriptions of the tables that this transaction has left a gap in. */
extern void change_report_gaps(void);

#endif /* PUSHIDX_CHANGE_H */
