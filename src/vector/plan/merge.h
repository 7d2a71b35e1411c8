/*
 * merge.h
 *	  The plan node "PushidxMerge", which merges the searches of a nested loop.
 */
#ifndef PUSHIDX_PLAN_MERGE_H
#define PUSHIDX_PLAN_MERGE_H

#include "vector/plan/shape.h"

extern void merge_init(void);
extern Path *merge_path(PlannerInfo *root, const Shape *shape, NestPath *loop);

#endif /* PUSHIDX_PLAN_MERGE_H */
