/*
 * fallback.h
 *	  The plan node "PushidxFallback", which gives up on a search if a join turns its rows down.
 */
#ifndef PUSHIDX_PLAN_FALLBACK_H
#define PUSHIDX_PLAN_FALLBACK_H

#include "nodes/pathnodes.h"

extern void fallback_init(void);
extern void fallback_add_to_paths(PlannerInfo *root, RelOptInfo *join);

#endif /* PUSHIDX_PLAN_FALLBACK_H */
