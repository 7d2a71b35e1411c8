/*
 * census.h
 *	  Counting a side index's vectors, and from that the inserts since its fit.
 */
#ifndef PUSHIDX_INDEX_CENSUS_H
#define PUSHIDX_INDEX_CENSUS_H

#include "vector/index/side_index.h"

extern int64 side_count_odd_rows(SideIndex *side, OddKind kind);
extern bool side_has_vectors(SideIndex *side);
extern int64 side_count_vectors(SideIndex *side);
extern int64 side_most_vectors(const SideIndex *side);
extern int64 side_drifting_inserts(const SideIndex *side, int64 vectors);
extern int64 side_drifting_removals(const SideIndex *side);
extern void side_count_renewal(SideIndex *side);

#endif /* PUSHIDX_INDEX_CENSUS_H */
