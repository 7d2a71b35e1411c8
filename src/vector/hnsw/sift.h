/*
 * sift.h
 *	  Finding the nearest of the selected nodes by their sketches, without the graph.
 */
#ifndef PUSHIDX_HNSW_SIFT_H
#define PUSHIDX_HNSW_SIFT_H

#include "vector/index/selection.h"

extern int hnsw_sift(SideIndex *side, const Target *target, const Selection *selection, int count,
					 Scored *found, void **progress);

#endif /* PUSHIDX_HNSW_SIFT_H */
