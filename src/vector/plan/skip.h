/*
 * skip.h
 *	  The plan node "PushidxSkip", which sorts only the rows that come after an OFFSET.
 */
#ifndef PUSHIDX_PLAN_SKIP_H
#define PUSHIDX_PLAN_SKIP_H

#include "vector/plan/shape.h"

extern void skip_init(void);
extern Path *skip_path(PlannerInfo *root, const Shape *shape, RelOptInfo *rel, Path *input);

#endif /* PUSHIDX_PLAN_SKIP_H */
