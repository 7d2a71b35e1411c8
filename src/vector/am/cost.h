/*
 * cost.h
 *	  What the planner is told that a search costs.
 */
#ifndef PUSHIDX_AM_COST_H
#define PUSHIDX_AM_COST_H

#include "nodes/pathnodes.h"

extern void cost_index_scan(PlannerInfo *root, IndexPath *path, double loops, Cost *startup,
							Cost *total, Selectivity *selectivity, double *correlation,
							double *pages);
extern void cost_revise_rows(PlannerInfo *root, RelOptInfo *rel);
extern double cost_selected_rows(PlannerInfo *root, const IndexOptInfo *index, List *conditions);
extern bool cost_prefers_lookup(PlannerInfo *root, const IndexOptInfo *index, double searched,
								const Path *other, int64 page_size);
extern void cost_custom_scan(PlannerInfo *root, IndexOptInfo *index, List *conditions, Path *path);

#endif /* PUSHIDX_AM_COST_H */
