/*
 * walk.c
 *	  Searching the levels of the graph.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "vector/hnsw/steer.h"
#include "vector/hnsw/walk.h"
#include "vector/index/sketches.h"

/* A search mostly waits for memory.  It prefetches a node this many nodes early. */
#define PREFETCH_AHEAD 2

/*
 * After following this many nodes a search is near its goal, and follows two at once to wait less.
 */
#define PAIRING_FROM 8

/*
 * Add a node to the beam if it is near enough, and then to the frontier too.  The frontier's scores
 * are negated, so that its "worst" item is the nearest.
 */
static inline void
offer_to_beam(Graph *graph, uint32 slot, double score)
{
	Shortlist *frontier = &graph->frontier;

	if (!shortlist_admits(&graph->beam, score))
		return;
	shortlist_add(&graph->beam, score, slot);
	if (frontier->count == frontier->capacity)
		frontier->items = repalloc(frontier->items, (frontier->capacity *= 2) * sizeof(Scored));
	shortlist_add(frontier, -score, slot);
}

/* Offer a node that the search has just scored to the beam, and note it in any trail. */
static inline void
meet(Graph *graph, uint32 slot, double score)
{
	if (graph->trail != NULL)
		*trail_extend(&graph->trail->met, 1) = (Scored){score, slot};
	offer_to_beam(graph, slot, score);
}

/* Put a search's first node in the beam, unless it is no longer a plain node of this level. */
static void
visit_start(Graph *graph, LocalCode *local, uint32 slot, int level)
{
	double score;

	if (slot != NO_SLOT && slot_set_add(&graph->visited, slot) &&
		graph_score_locked(graph, local, slot, level, false, &score))
		meet(graph, slot, score);
}

/* Score these nodes and offer them to the beam, prefetching ahead. */
static void
visit_all(Graph *graph, LocalCode *local, const uint32 *slots, int count, int level)
{
	Store *store = &graph->side->store;
	Size length = node_prefetch_size(graph->side);
	UnpinnedRead unpinned[2 * MAX_LINKS];

	for (int i = 0; i < count; i++)
	{
		unpinned[i] = store_locate_unpinned(store, AREA_NODES, slots[i]);
		unpinned_prefetch(unpinned[i], 1);
	}
	for (int i = -PREFETCH_AHEAD; i < count; i++)
	{
		double score;

		if (i + PREFETCH_AHEAD < count)
			unpinned_prefetch(unpinned[i + PREFETCH_AHEAD], length);
		if (i >= 0 &&
			(graph_score_unpinned(graph, local, unpinned[i], level, &score) ||
			 graph_score_locked(graph, local, slots[i], level, true, &score)) &&
			score != graph->side->trial.hidden)
			meet(graph, slots[i], score);
	}
}

/* Is there a node in the beam whose links have not been followed? */
static inline bool
may_go_on(const Graph *graph)
{
	return graph->frontier.count > 0 &&
		   (graph->beam.count < graph->beam.capacity ||
			-graph->frontier.items[0].score <= graph->beam.items[0].score);
}

/*
 * Take the nearest node off the frontier.  Write those of its links that have not been visited to
 * "fresh", and return their number.
 */
static int
follow_nearest(Graph *graph, uint32 *fresh)
{
	Scored nearest = shortlist_pop_worst(&graph->frontier);
	int count = 0;
	Links links;

	if (graph->trail != NULL)
		*trail_extend(&graph->trail->followed, 1) = (Scored){-nearest.score, nearest.slot};
	(void) graph_read_links(graph, nearest.slot, &links);
	for (uint32 i = 0; i < links.count; i++)
	{
		fresh[count] = links.slots[i];
		count += slot_set_add(&graph->visited, links.slots[i]);
	}
	return count;
}

/* Follow the frontier until nothing on it can improve the beam, and sort the beam. */
static void
follow_frontier(Graph *graph, LocalCode *local, int level)
{
	Shortlist *beam = &graph->beam;

	for (int followed = 0;
		 may_go_on(graph) && (beam->count < beam->capacity || followed < graph->max_followed);)
	{
		uint32 fresh[2 * MAX_LINKS];
		int count = follow_nearest(graph, fresh);

		if (++followed >= PAIRING_FROM && may_go_on(graph))
		{
			count += follow_nearest(graph, fresh + count);
			followed++;
		}
		visit_all(graph, local, fresh, count, level);
		CHECK_FOR_INTERRUPTS();
	}
	shortlist_sort(beam);
}

static void
restart_trail(Graph *graph, bool is_steered)
{
	if (graph->trail == NULL)
		return;
	graph->trail->is_steered = is_steered;
	resetStringInfo(&graph->trail->met);
	resetStringInfo(&graph->trail->followed);
}

/* Search by the codes alone.  If steering has left something in the beam, start from there. */
static void
search_by_codes(Graph *graph, LocalCode *local, StartPoint start)
{
	if (graph->beam.count > 0)
		start.slot = graph->beam.items[0].slot;
	graph->beam.count = graph->frontier.count = 0;
	restart_trail(graph, false);
	if (graph->visited.count > 0)
		slot_set_clear(&graph->visited);
	visit_start(graph, local, start.slot, start.level);
	if (graph->beam.count == 0)
		visit_start(graph, local, start.fallback, start.level);
	follow_frontier(graph, local, start.level);
}

/*
 * Search one level from a start point, leaving up to "width" near nodes in the beam, nearest first.
 * The search passes through half-dead nodes, and may return them.
 *
 * Where there are sketches they steer it.  If they prove too crude, it goes on from the best node
 * that they found, and scores every node that it meets.
 */
void
walk_search(Graph *graph, LocalCode *local, StartPoint start, int width)
{
	graph->beam.count = 0;
	graph->beam.capacity = width;
	/* A reader may have begun at a former entry, whose tower VACUUM has since removed. */
	if (start.slot == NO_SLOT)
		return;
	restart_trail(graph, true);
	if (!sketches_exist(graph->side) || graph->side->scores_finely ||
		!steer_search(graph, local, start.slot, start.level))
		search_by_codes(graph, local, start);
}

/* Let walk_widen() go on from the searches that follow. */
void
walk_keep_trail(Graph *graph)
{
	graph->trail = palloc0(sizeof(Trail));
	initStringInfo(&graph->trail->met);
	initStringInfo(&graph->trail->followed);
}

/* Go on with the last search, which was of level 0 and left a trail, with a wider beam. */
void
walk_widen(Graph *graph, LocalCode *local, int width)
{
	Shortlist met = trail_items(&graph->trail->met);
	Shortlist done = trail_items(&graph->trail->followed);
	Shortlist *beam = &graph->beam;
	SlotSet followed;

	beam->items = repalloc(beam->items, width * sizeof(Scored));
	beam->capacity = graph->widest_beam = width;
	beam->count = 0;
	slot_set_init(&followed, done.count);
	for (int i = 0; i < done.count; i++)
		if (slot_set_add(&followed, done.items[i].slot) &&
			shortlist_admits(beam, done.items[i].score))
			shortlist_add(beam, done.items[i].score, done.items[i].slot);
	if (graph->trail->is_steered)
	{
		if (!steer_widen(graph, local, &followed))
			search_by_codes(graph, local, graph_entry(NO_SLOT, 0));
		return;
	}

	graph->frontier.count = 0;
	for (int i = 0; i < met.count; i++)
		if (shortlist_admits(beam, met.items[i].score) &&
			!slot_set_contains(&followed, met.items[i].slot))
			offer_to_beam(graph, met.items[i].slot, met.items[i].score);
	follow_frontier(graph, local, 0);
}

/*
 * Return the start point for the next level down: below the best node that the last search found.
 */
StartPoint
walk_step_down(Graph *graph, StartPoint start)
{
	uint32 fallback = start.fallback != NO_SLOT ? graph_read_next(graph, start.fallback) : NO_SLOT;
	uint32 slot =
		graph->beam.count > 0 ? graph_read_next(graph, graph->beam.items[0].slot) : NO_SLOT;

	return (StartPoint){slot != NO_SLOT ? slot : fallback, fallback, start.level - 1};
}

/* Walk through the levels above "level", and return where to start in it. */
StartPoint
walk_descend(Graph *graph, LocalCode *local, StartPoint start, int level)
{
	while (start.level > level)
	{
		walk_search(graph, local, start, graph->upper_width);
		start = walk_step_down(graph, start);
	}
	return start;
}
