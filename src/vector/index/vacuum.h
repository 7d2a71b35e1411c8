/*
 * vacuum.h
 *	  x
 */
#ifndef PUSHIDX_INDEX_VACUUM_H
#define PUSHIDX_INDEX_VACUUM_H

#include "vector/index/side_index.h"

extern void side_remove_rows(SideIndex *side, IndexBulkDeleteCallback is_dead, void *arg,
							 IndexBulkDeleteResult *stats);
extern void side_reclaim(SideIndex *side);
extern void side_reclaim_slots(SideIndex *side);

#endif /* PUSHIDX_INDEX_VACUUM_H */
