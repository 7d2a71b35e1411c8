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
#define CUSTOM_SCAN_IS_PAGE 3	  /* must it sort the rows after OFFSET, and end at LIMIT? */
#define CUSTOM_SCAN_FIRST_ROUND 4 /* the rows that it first looks for */
#define CUSTOM_SCAN_IS_VOLATILE 5 /* must the quals run only once for a row? */
#define CUSTOM_SCAN_IS_EXACT 6	  /* whatever the settings say */
#define CUSTOM_SCAN_NUM_VALUES 7  /* Conditions.described follows */

extern const CustomScanMethods custom_scan_methods;

#endif /* PUSHIDX_AM_CUSTOM_SCAN_H */
