/*
 * custom_path.h
 *	  The planner's path for the custom scan.
 */
#ifndef PUSHIDX_PLAN_CUSTOM_PATH_H
#define PUSHIDX_PLAN_CUSTOM_PATH_H

#include "vector/am/custom_scan.h"
#include "vector/plan/shape.h"

extern Node *custom_path_query(PlannerInfo *root, IndexOptInfo *index, const Shape *shape);
extern Path *custom_path_make(PlannerInfo *root, IndexOptInfo *index, const Shape *shape,
							  Relids outer);
extern bool custom_path_is(const Path *path);
extern IndexOptInfo *custom_path_index(const Path *path);
extern Path *custom_path_for_page(PlannerInfo *root, const Path *path, ScanExtent extent);

#endif /* PUSHIDX_PLAN_CUSTOM_PATH_H */
