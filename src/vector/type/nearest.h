/*
 * nearest.h
 *	  What the rest of pushidx may know of the vector index's custom scan.
 */
#ifndef PUSHIDX_TYPE_NEAREST_H
#define PUSHIDX_TYPE_NEAREST_H

#include "nodes/extensible.h"

#define NEAREST_SCAN_NAME "PushidxNearest"

/* The position in custom_exprs of the distance by which the scan orders its table's rows. */
#define NEAREST_SCAN_DISTANCE 2

/* Is this that scan?  It returns only rows that pass Plan.qual, and has no custom_scan_tlist. */
static inline bool
nearest_is_scan(const Plan *plan)
{
	return IsA(plan, CustomScan) &&
		   strcmp(((const CustomScan *) plan)->methods->CustomName, NEAREST_SCAN_NAME) == 0;
}

#endif /* PUSHIDX_TYPE_NEAREST_H */
