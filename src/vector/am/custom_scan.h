/*
 * custom_scan.h
 *	  The custom scan that returns a table's rows from near to far, as a side index finds them.
 */
#ifndef PUSHIDX_AM_CUSTOM_SCAN_H
#define PUSHIDX_AM_CUSTOM_SCAN_H

#include "nodes/extensible.h"

/* Its custom_exprs: the query vector, and the number of rows that the LIMIT will ask for. */
#define CUSTOM_SCAN_QUERY 0
#define CUSTOM_SCAN_COUNT 1

/* Its custom_private, an OID list. */
#define CUSTOM_SCAN_INDEX 0
#define CUSTOM_SCAN_IS_FINAL 1		  /* does it return just that many rows, in order? */
#define CUSTOM_SCAN_ROWS_PER_RESULT 2 /* a guess at how many it must look at for each */

extern const CustomScanMethods custom_scan_methods;

#endif /* PUSHIDX_AM_CUSTOM_SCAN_H */
