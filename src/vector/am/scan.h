/*
 * scan.h
 *	  The access method's index and bitmap scans, which are exact.
 */
#ifndef PUSHIDX_AM_SCAN_H
#define PUSHIDX_AM_SCAN_H

#include "access/genam.h"

extern IndexScanDesc scan_begin(Relation index, int nkeys, int norderbys);
extern void scan_restart(IndexScanDesc scan, ScanKey keys, int nkeys, ScanKey orderbys,
						 int norderbys);
extern bool scan_get_tuple(IndexScanDesc scan, ScanDirection direction);
extern int64 scan_get_bitmap(IndexScanDesc scan, TIDBitmap *bitmap);
extern void scan_end(IndexScanDesc scan);

#endif /* PUSHIDX_AM_SCAN_H */
