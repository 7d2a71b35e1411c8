/*
 * calibration.h
 *	  Measuring how much effort a search of an index needs, and choosing the effort from that.
 *
 * A search's "effort" is the width of its beam in hnsw, and the number of lists in ivf.  A
 * calibration takes some of the index's own vectors as queries, hides each from its own search, and
 * records the share of the true neighbours that is missed at each of several efforts.
 *
 * A calibration is only advice.  It is no part of a fingerprint or a saved state, and an index that
 * has none is searched with its method's usual effort.
 */
#ifndef PUSHIDX_INDEX_CALIBRATION_H
#define PUSHIDX_INDEX_CALIBRATION_H

#include "vector/index/side_index.h"

/* The callers of these three are building the index, or share its LOCK_INDEX_LENGTH. */
extern void calibration_measure(SideIndex *side);
extern void calibration_after_insert(SideIndex *side);
extern void calibration_after_vacuum(SideIndex *side);

extern int calibration_effort(const SideIndex *side, int64 wanted);

#endif /* PUSHIDX_INDEX_CALIBRATION_H */
