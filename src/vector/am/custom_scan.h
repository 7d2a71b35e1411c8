/*
 * custom_scan.h
 *	  The custom scan "PushidxNearest", which returns a table's rows from near to far as a side
 *	  index finds them.  ../plan plans it.
 */
#ifndef PUSHIDX_AM_CUSTOM_SCAN_H
#define PUSHIDX_AM_CUSTOM_SCAN_H

#include "vector/type/nearest.h"

/* Positions in custom_exprs, after that in vector/type/nearest.h. */
#define CUSTOM_SCAN_QUERY 1	 /* the query vector */
#define CUSTOM_SCAN_COUNT 2	 /* LIMIT */
#define CUSTOM_SCAN_OFFSET 3 /* OFFSET, which is never NULL */

/* From here on come Conditions.values, and then balls that hold all rows that pass the quals. */
#define CUSTOM_SCAN_CONDITIONS 4

/* Positions in custom_private, likewise. */
#define CUSTOM_SCAN_INDEX 2
#define CUSTOM_SCAN_EXTENT 3	  /* a ScanExtent */
#define CUSTOM_SCAN_FIRST_ROUND 4 /* the rows that it first looks for */
#define CUSTOM_SCAN_IS_VOLATILE 5 /* must the quals run only once for a row? */
#define CUSTOM_SCAN_NUM_VALUES 6  /* Conditions.described follows */

/* Which rows the scan returns. */
typedef enum ScanExtent
{
	EXTENT_ALL,
	EXTENT_FIRST_ROWS, /* as many as OFFSET and LIMIT need */
	EXTENT_PAGE		   /* the same, but those after OFFSET are sorted */
} ScanExtent;

/* How many more rows some scans may return between them.  After that they end early. */
typedef struct Allowance
{
	int64 rows;
	bool ran_out;
} Allowance;

extern const CustomScanMethods custom_scan_methods;

extern void custom_scan_limit(PlanState *scan, Allowance *allowance);
extern int64 custom_scan_returned(const PlanState *scan);

#endif /* PUSHIDX_AM_CUSTOM_SCAN_H */
