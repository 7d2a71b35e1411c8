/*
 * steer.h
 *	  Searching a level of the graph by the nodes' sketches.
 */
#ifndef PUSHIDX_HNSW_STEER_H
#define PUSHIDX_HNSW_STEER_H

#include "vector/hnsw/graph.h"
#include "vector/index/sketches.h"

/* The time to keep a search's leads in order grows as the square of its width. */
#define MAX_STEERED_WIDTH 4096

extern Steering *steer_begin(SideIndex *side, int widest_beam);
extern bool steer_search(Graph *graph, LocalCode *local, uint32 start, int level);
extern bool steer_widen(Graph *graph, LocalCode *local, const SlotSet *followed);

#endif /* PUSHIDX_HNSW_STEER_H */
