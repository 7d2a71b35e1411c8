/*
 * graph.h
 *	  The hnsw method's graph (Malkov and Yashunin, 2016): reading its nodes, and choosing links.
 *
 * Each level is a separate graph with its own nodes.  A vector that reaches level 2 has three nodes
 * with the same code, a "tower", of which only the bottom one has its TID.  Searches begin at the
 * "entry", a node of the highest level.  Further rows with the same code are "copies", which are
 * chained to the bottom node and have no links.
 *
 * A node's links are only ever replaced whole, under its page's lock, and only if they are still as
 * they were read.
 */
#ifndef PUSHIDX_HNSW_GRAPH_H
#define PUSHIDX_HNSW_GRAPH_H

#include "lib/stringinfo.h"

#include "vector/index/node.h"
#include "vector/page/slot_set.h"

#define MAX_LINKS (2 * MAX_M)
#define MAX_LEVEL 31

/* A tight cluster gets a node at level 1 once it has this many. */
#define REPRESENTED_FROM 8

/* The method's part of a node, which has room for 2 * m links. */
typedef struct Links
{
	uint32 next; /* at level 0 the next copy, or NO_SLOT; above it, the node below */
	uint32 count;
	uint32 slots[MAX_LINKS];
} Links;

typedef struct Steering Steering;

/* What a search has done, so that it can be widened later.  The arrays are of Scored. */
typedef struct Trail
{
	bool is_steered;		 /* are the scores in "met" only guesses? */
	StringInfoData met;		 /* every node that it has looked at */
	StringInfoData followed; /* those whose links it has followed, with their true scores */
} Trail;

/*
 * One process's workspace, good for any number of operations on one graph.  The "width" of a search
 * is how many nodes its beam holds, and to "follow" a node is to visit the nodes that it links to.
 */
typedef struct Graph
{
	SideIndex *side;
	int max_links;
	Size links_size;
	int widest_beam;
	int max_followed;	/* with its beam full, a search follows no more nodes than this */
	int upper_width;	/* of the searches on the way down to a level; at most the widest beam */
	bool keeps_bridges; /* should graph_choose() favour them? */
	bool met_copies;	/* has a search seen a node that has copies? */
	Trail *trail;		/* of the last search, if walk_keep_trail() was called */
	Steering *steering; /* NULL until a search uses sketches; see steer.c */
	SlotSet visited;
	Shortlist beam;		/* the nearest nodes that the last search found, in order */
	Shortlist frontier; /* nodes whose links the search has yet to follow */
	LocalCode *kept;	/* the codes of the links that graph_choose() has chosen */
	LocalCode owner;	/* the code of the node whose links graph_link() is changing */
} Graph;

/*
 * A "bridge" is a link that leaves a tight cluster: one that is over twice as long as the way to
 * the nearest node.  Scores are squared lengths.
 */
static inline bool
graph_is_bridge(double score, double nearest)
{
	return score > 4 * nearest;
}

/*
 * Return the size of the cluster that a search of level 0 has ended in, as the score of the last of
 * its nearest few.  If the way to the nearest node of level 1 is a bridge by that measure, the
 * cluster is tight and needs a node there.  A search that is trapped in another cluster looks for
 * the way out at that level, and so do the inserters that make bridges.
 */
static inline double
graph_cluster_score(const Graph *graph)
{
	const Shortlist *beam = &graph->beam;

	return beam->count >= REPRESENTED_FROM ? beam->items[REPRESENTED_FROM - 1].score : INFINITY;
}

/* Make room for more items at the end of one of a trail's arrays, and return the first. */
static inline Scored *
trail_extend(StringInfo array, int count)
{
	int size = count * (int) sizeof(Scored);

	if (unlikely(array->len + size >= array->maxlen))
		enlargeStringInfo(array, size);
	array->len += size;
	return (Scored *) (array->data + array->len - size);
}

/* Return one of a trail's arrays, in the order of arrival. */
static inline Shortlist
trail_items(const StringInfoData *array)
{
	return (Shortlist){(Scored *) array->data, array->len / (int) sizeof(Scored)};
}

extern Size graph_links_size(SideIndex *side);
extern Graph *graph_begin(SideIndex *side, int widest_beam);

extern NodeKind graph_read_links(Graph *graph, uint32 slot, Links *links);
extern uint32 graph_read_next(Graph *graph, uint32 slot);
extern void graph_set_entry(Store *store, uint32 slot, int level);
extern bool graph_replace_links(Graph *graph, uint32 slot, const Links *old, const Links *new);
extern bool graph_replace_next(Graph *graph, uint32 slot, uint32 old, uint32 new);

static inline void
graph_note_copies(Graph *graph, const SideNode *node)
{
	graph->met_copies |= node->level == 0 && ((Links *) node_own_part(node))->next != NO_SLOT;
}

/* Try to score a node without a pin.  Returns false if graph_score_locked() must do it. */
static inline bool
graph_score_unpinned(Graph *graph, const LocalCode *local, UnpinnedRead unpinned, int level,
					 double *score)
{
	const SideNode *node = node_unpinned(graph->side, unpinned);

	if (node == NULL || node->level != level)
		return false;
	graph_note_copies(graph, node);
	return node_score_unpinned(graph->side, local, unpinned, score);
}

extern bool graph_score_locked(Graph *graph, LocalCode *local, uint32 slot, int level,
							   bool even_half_dead, double *score);
extern bool graph_visit(Graph *graph, LocalCode *local, uint32 slot, int level, double *score,
						Links *links);

extern int graph_choose(Graph *graph, const Shortlist *candidates, Links *links);

extern void graph_offer(Graph *graph, LocalCode *local, uint32 slot, int level, Shortlist *list);

extern void graph_link(Graph *graph, uint32 from, uint32 to, int level);
extern uint32 graph_add_node(Graph *graph, Entry *entry, int level, const Links *links,
							 int answered);

#endif /* PUSHIDX_HNSW_GRAPH_H */
