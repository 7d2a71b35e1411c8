/*
 * hnsw.h
 *	  The parts of hnsw_method that are not in hnsw.c.
 *
 * They are in build.c, sift.c, vacuum.c, check.c and state.c.  SideMethod says what each must do.
 */
#ifndef PUSHIDX_HNSW_HNSW_H
#define PUSHIDX_HNSW_HNSW_H

#include "vector/hnsw/graph.h"

extern void hnsw_build(SideIndex *side, BuildInput *input);
extern int hnsw_sift(SideIndex *side, const Target *target, const Selection *selection, int count,
					 Scored *found, void **progress);
extern void hnsw_reclaim(SideIndex *side);
extern void hnsw_check(SideIndex *side, CheckState *check);
extern uint64 hnsw_fingerprint(SideIndex *side, const uint64 *digests, uint32 count);
extern const StateMethod hnsw_state_method;

#endif /* PUSHIDX_HNSW_HNSW_H */
