/*
 * first_rows.h
 *	  Planning what lies above the custom scan, so that the query's rows come out in order.
 */
#ifndef PUSHIDX_PLAN_FIRST_ROWS_H
#define PUSHIDX_PLAN_FIRST_ROWS_H

#include "vector/plan/shape.h"

extern void first_rows_plan(PlannerInfo *root, const Shape *shape, UpperRelationKind stage,
							RelOptInfo *input, RelOptInfo *output);

#endif /* PUSHIDX_PLAN_FIRST_ROWS_H */
