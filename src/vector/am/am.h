/*
 * am.h
 *	  The index access method "pushidx".
 *
 * Its own scans are exact.  Approximate search needs to know the LIMIT, which no access method
 * is told, so that is a custom scan; see plan.c.
 */
#ifndef PUSHIDX_AM_AM_H
#define PUSHIDX_AM_AM_H

#include "access/amapi.h"
#include "nodes/pathnodes.h"

#include "vector/index/state.h"

extern void am_init(void);

/* lookup.c */
extern bool am_owns_index(Oid relation);
extern bool am_index_is_live(Oid index);

/* The lasting pushidx indexes of a table, or given InvalidOid of all; valid or not, by OID. */
extern List *am_list_indexes(Oid heap);

/*
 * Its expressions or predicate, from that column of pg_index.  The relcache would fold their
 * constants, and so run the owner's code as the caller.
 */
extern Node *am_stored_tree(Oid index, AttrNumber column);

/* build.c */
extern IndexBuildResult *build_index(Relation heap, Relation index, struct IndexInfo *info);
extern void build_empty_index(Relation index);

/* seed.c */
extern uint64 seed_of_index(Relation heap, Relation index, bool concurrent);

/* options.c */
extern void options_init(void);
extern bytea *options_parse(Datum reloptions, bool validate);
extern Meta options_initial_meta(Relation index, uint64 default_seed);
extern double options_drift_limit(Relation index, int64 fitted);
extern const char *options_state(Relation index);
extern const char *options_conflict(Relation index, const StateHeader *header);

/* scan.c */
extern IndexScanDesc scan_begin(Relation index, int nkeys, int norderbys);
extern void scan_restart(IndexScanDesc scan, ScanKey keys, int nkeys, ScanKey orderbys,
						 int norderbys);
extern bool scan_get_tuple(IndexScanDesc scan, ScanDirection direction);
extern int64 scan_get_bitmap(IndexScanDesc scan, TIDBitmap *bitmap);
extern void scan_end(IndexScanDesc scan);
extern SideIndex *scan_open_side(Relation index, Snapshot snapshot);

/* standby.c */
extern void standby_init(void);
extern SideIndex *standby_open_side(Relation index, Snapshot snapshot);

/* cost.c */
extern void cost_index_scan(PlannerInfo *root, IndexPath *path, double loops, Cost *startup,
							Cost *total, Selectivity *selectivity, double *correlation,
							double *pages);
extern void cost_nearest(PlannerInfo *root, IndexOptInfo *index, Path *path);

/* plan.c */
extern void plan_init(void);

#endif /* PUSHIDX_AM_AM_H */
