/*
 * steer.h
 *	  Searching a level of the graph by the nodes' sketches.
 */
#ifndef PUSHIDX_HNSW_STEER_H
#define PUSHIDX_HNSW_STEER_H

#include "vector/hnsw/graph.h"

extern bool steer_search(Graph *graph, LocalCode *local, uint32 start, int level);
extern bool steer_widen(Graph *graph, LocalCode *local, const SlotSet *followed);

#endif /* PUSHIDX_HNSW_STEER_H */
