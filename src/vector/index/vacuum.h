/*
 * vacuum.h
 *	  Taking dead rows out of a side index.
 *
 * First the dead rows' nodes lose their TIDs, after which the heap may use those TIDs again.  Such
 * a node still guides searches in a graph, until the method reclaims its slot at the end of this
 * VACUUM or a later one.
 *
 * The caller has opened the index by side_begin_writing(), and VACUUM's lock on the table keeps
 * other VACUUMs out.
 */
#ifndef PUSHIDX_INDEX_VACUUM_H
#define PUSHIDX_INDEX_VACUUM_H

#include "vector/index/side_index.h"

extern void side_remove_rows(SideIndex *side, IndexBulkDeleteCallback is_dead, void *arg,
							 IndexBulkDeleteResult *stats);
extern void side_reclaim(SideIndex *side);
extern void side_reclaim_slots(SideIndex *side);

#endif /* PUSHIDX_INDEX_VACUUM_H */
