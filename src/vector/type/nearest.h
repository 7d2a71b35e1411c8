/*
 * nearest.h
 *	  What the rest of pushidx may know of the vector index's custom scan.
 */
#ifndef PUSHIDX_TYPE_NEAREST_H
#define PUSHIDX_TYPE_NEAREST_H

#include "nodes/extensible.h"

#define NEAREST_SCAN_NAME "PushidxNearest"
#define NEAREST_STEP_PREFIX "Pushidx"

/* The position in custom_exprs of the float8 by which the scan orders its table's rows. */
#define NEAREST_SCAN_KEY 0

/* The positions in custom_private, which is an OID list, of the flags of that order. */
#define NEAREST_SCAN_DESCENDING 0
#define NEAREST_SCAN_NULLS_FIRST 1

/* Is this that scan?  It returns only rows that pass Plan.qual, and has no custom_scan_tlist. */
static inline bool
nearest_is_scan(const Plan *plan)
{
	return IsA(plan, CustomScan) &&
		   strcmp(((const CustomScan *) plan)->methods->CustomName, NEAREST_SCAN_NAME) == 0;
}

/* The start of the executor's state for each of the nodes that we put above that scan. */
typedef struct NearestStep
{
	CustomScanState scan;
	int inputs_used; /* the rest of custom_ps have had no bearing on its rows */
} NearestStep;

/* Is this such a node?  It reads nothing but its custom plans. */
static inline bool
nearest_is_step(const Plan *plan)
{
	const CustomScan *step = (const CustomScan *) plan;

	return IsA(plan, CustomScan) && step->custom_plans != NIL &&
		   strncmp(step->methods->CustomName, NEAREST_STEP_PREFIX, strlen(NEAREST_STEP_PREFIX)) ==
			   0;
}

/* Is "child" an input that such a node has had no use for? */
static inline bool
nearest_is_unused(const PlanState *parent, const PlanState *child)
{
	const NearestStep *step = (const NearestStep *) parent;

	return nearest_is_step(parent->plan) &&
		   list_member_ptr(list_copy_tail(step->scan.custom_ps, step->inputs_used), child);
}

#endif /* PUSHIDX_TYPE_NEAREST_H */
