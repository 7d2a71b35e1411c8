/*
 * am.h
 *	  The index access method "pushidx".
 *
 * Its own scans are exact.  Approximate search needs to know the LIMIT, which no access method
 * is told, so that is a custom scan; see plan.c.
 */
#ifndef PUSHIDX_AM_H
#define PUSHIDX_AM_H

#include "access/amapi.h"
#include "nodes/pathnodes.h"

#include "side/side.h"

extern void am_init(void);

/* options.c */
extern void options_init(void);
extern bytea *options_parse(Datum reloptions, bool validate);
extern Meta options_initial_meta(Relation index, bool concurrent);
extern int options_lists(Relation index);

/* scan.c */
extern IndexScanDesc scan_begin(Relation index, int nkeys, int norderbys);
extern void scan_restart(IndexScanDesc scan, ScanKey keys, int nkeys, ScanKey orderbys,
						 int norderbys);
extern bool scan_get_tuple(IndexScanDesc scan, ScanDirection direction);
extern int64 scan_get_bitmap(IndexScanDesc scan, TIDBitmap *bitmap);
extern void scan_end(IndexScanDesc scan);

/* cost.c */
extern void cost_index_scan(PlannerInfo *root, IndexPath *path, double loops, Cost *startup,
							Cost *total, Selectivity *selectivity, double *correlation,
							double *pages);
extern void cost_nearest(PlannerInfo *root, IndexOptInfo *index, Path *path);

/* plan.c */
extern void plan_init(void);

#endif /* PUSHIDX_AM_H */
