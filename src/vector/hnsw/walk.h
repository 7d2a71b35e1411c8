/*
 * walk.h
 *	  Searching the levels of the graph.
 */
#ifndef PUSHIDX_HNSW_WALK_H
#define PUSHIDX_HNSW_WALK_H

#include "vector/hnsw/graph.h"

/* Where a search of some level starts. */
typedef struct StartPoint
{
	uint32 slot;
	uint32 fallback; /* the node of the entry's tower, which VACUUM never removes */
	int level;
} StartPoint;

/* Return a start point that has no other node to fall back on. */
static inline StartPoint
graph_entry(uint32 slot, int level)
{
	return (StartPoint){slot, slot, level};
}

/* Return the entry that the metapage named when we last read it. */
static inline StartPoint
graph_top(const Graph *graph)
{
	const Meta *meta = &graph->side->store.meta;

	return graph_entry(meta->entry, Min(meta->entry_level, MAX_LEVEL));
}

extern void walk_search(Graph *graph, LocalCode *local, StartPoint start, int width);
extern void walk_keep_trail(Graph *graph);
extern void walk_widen(Graph *graph, LocalCode *local, int width);
extern StartPoint walk_step_down(Graph *graph, StartPoint start);
extern StartPoint walk_descend(Graph *graph, LocalCode *local, StartPoint start, int level);

#endif /* PUSHIDX_HNSW_WALK_H */
