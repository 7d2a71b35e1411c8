/*
 * radius.h
 *	  Matching a query's bounds on distance to a pushidx index.
 */
#ifndef PUSHIDX_PLAN_RADIUS_H
#define PUSHIDX_PLAN_RADIUS_H

#include "nodes/pathnodes.h"

extern Node *radius_match_distance(IndexOptInfo *index, Node *expr, Node **column);
extern bool radius_has_similar(PlannerInfo *root, IndexOptInfo *index, List *restrictions);
extern List *radius_list_balls(PlannerInfo *root, IndexOptInfo *index, List *restrictions);
extern Cost radius_add_paths(PlannerInfo *root, IndexOptInfo *index);

#endif /* PUSHIDX_PLAN_RADIUS_H */
