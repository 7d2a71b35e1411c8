/*
 * custom_scan.h
 *	  The custom scan "PushidxNearest", which returns a table's rows from near to far as a side
 *	  index finds them. plan.c plans it.
 */
#ifndef PUSHIDX_AM_CUSTOM_SCAN_H
#define PUSHIDX_AM_CUSTOM_SCAN_H

#include "nodes/extensible.h"

/*
 * Positions in custom_exprs: the query vector, and the number of rows that the LIMIT will ask for.
 * The distance follows; see vector/type/nearest.h.
 */
#define CUSTOM_SCAN_QUERY 0
#define CUSTOM_SCAN_COUNT 1

/* Positions in custom_private, which is an OID list. */
#define CUSTOM_SCAN_INDEX 0
#define CUSTOM_SCAN_IS_FINAL 1		  /* must it return just those rows, sorted? */
#define CUSTOM_SCAN_ROWS_PER_RESULT 2 /* rows it may look at for each that passes */

extern const CustomScanMethods custom_scan_methods;

#endif /* PUSHIDX_AM_CUSTOM_SCAN_H */
