/*
 * window.h
 *	  Describing the part of an ordered node's rows that was read.
 *
 * Each function returns clauses that hold for the rows up to and including the last one that the
 * node returned, or NIL if the node was read to its end or has no known order.  The node must have
 * been scanned only once.
 */
#ifndef PUSHIDX_NARROW_WINDOW_H
#define PUSHIDX_NARROW_WINDOW_H

#include "nodes/execnodes.h"
#include "nodes/parsenodes.h"

extern List *window_of_sort(PlanState *state);
extern List *window_of_query(PlanState *state, const Query *query);
extern List *window_of_scan(ScanState *state);

#endif /* PUSHIDX_NARROW_WINDOW_H */
