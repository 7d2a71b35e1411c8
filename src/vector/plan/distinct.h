/*
 * distinct.h
 *	  The plan node "PushidxDistinct", which removes duplicates from rows that are nearly sorted.
 */
#ifndef PUSHIDX_PLAN_DISTINCT_H
#define PUSHIDX_PLAN_DISTINCT_H

#include "nodes/pathnodes.h"

extern void distinct_init(void);
extern Path *distinct_path(PlannerInfo *root, RelOptInfo *rel, Path *input, double rows);

#endif /* PUSHIDX_PLAN_DISTINCT_H */
