/*
 * nearest.h
 *	  What the rest of pushidx may know of the vector index's custom scan.
 */
#ifndef PUSHIDX_TYPE_NEAREST_H
#define PUSHIDX_TYPE_NEAREST_H

#include "nodes/extensible.h"

#define NEAREST_SCAN_NAME "PushidxNearest"
#define NEAREST_DISTINCT_NAME "PushidxDistinct"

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

/* Is this the node that does DISTINCT above that scan?  It reads only its one custom plan. */
static inline bool
nearest_is_distinct(const Plan *plan)
{
	return IsA(plan, CustomScan) &&
		   strcmp(((const CustomScan *) plan)->methods->CustomName, NEAREST_DISTINCT_NAME) == 0;
}

#endif /* PUSHIDX_TYPE_NEAREST_H */
