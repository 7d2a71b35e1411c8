/*
 * graph.c
 *	  The hnsw method's graph: walking it, and choosing links.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/memutils.h"

#include "vector/hnsw/graph.h"
#include "vector/hnsw/steer.h"

/* A search visits about this many nodes for each that it keeps. */
#define VISITS_PER_WIDTH 12

/* A search mostly waits for memory.  It prefetches this much of a node, this many nodes early. */
#define PREFETCH_BYTES 1024
#define PREFETCH_AHEAD 2

/*
 * After following this many nodes a search is near its goal, and follows two at once to wait less.
 */
#define PAIRING_FROM 8

/* A link covers a bridge only if its score with the far end is below this part of the bridge's. */
#define BRIDGE_COVER 0.85

/* Return the size of the method's part of a node.  This is hnsw's lay_out(). */
Size
graph_links_size(SideIndex *side)
{
	return offsetof(Links, slots) + 2 * (Size) side->store.meta.m * sizeof(uint32);
}

/* Make a workspace for searches of up to this width. */
Graph *
graph_begin(SideIndex *side, int widest_beam)
{
	Graph *graph = palloc0(sizeof(Graph));

	graph->side = side;
	graph->max_links = 2 * (int) side->store.meta.m;
	graph->max_followed = INT_MAX;
	graph->upper_width = 1;
	graph->keeps_bridges = true;
	graph->links_size = graph_links_size(side);
	graph->beam.items = palloc(widest_beam * sizeof(Scored));
	graph->frontier = (Shortlist){palloc(2 * sizeof(Scored) * widest_beam), 0, 2 * widest_beam};
	graph->steering = steer_begin(side, widest_beam);
	slot_set_init(&graph->visited, graph->steering != NULL ? 0 : widest_beam * VISITS_PER_WIDTH);
	return graph;
}

/* Copy a node's links, and return its kind.  A copy or a free slot has no links. */
NodeKind
graph_read_links(Graph *graph, uint32 slot, Links *links)
{
	struct
	{
		SideNode node;
		Links links;
	} head;

	store_read(&graph->side->store, AREA_NODES, slot, 0, &head,
			   sizeof(SideNode) + graph->links_size);
	if (head.links.count > (uint32) graph->max_links)
		side_report_damage(graph->side, AREA_NODES, slot, "Node %u has too many links.", slot);
	links->next = head.node.kind != NODE_FREE ? head.links.next : NO_SLOT;
	links->count = head.node.kind != NODE_FREE ? head.links.count : 0;
	memcpy(links->slots, head.links.slots, links->count * sizeof(uint32));
	return head.node.kind;
}

/*
 * Replace a node's links if they are still "old".  Returns false if another process has changed
 * them.
 */
bool
graph_replace_links(Graph *graph, uint32 slot, const Links *old, const Links *new)
{
	PageEdit edit = store_edit(&graph->side->store, AREA_NODES, slot);
	Links *links = node_own_part((SideNode *) edit.data);

	if (links->count != old->count ||
		memcmp(links->slots, old->slots, old->count * sizeof(uint32)) != 0)
	{
		store_cancel(edit);
		return false;
	}
	links->count = new->count;
	memcpy(links->slots, new->slots, new->count * sizeof(uint32));
	store_commit(edit);
	return true;
}

/*
 * Set the next copy in a node's chain to "new", provided that Links.next is still "old".  Returns
 * false if Links.next has changed, or if the node is free or half-dead: no copy may be added to
 * such a node.
 */
bool
graph_replace_next(Graph *graph, uint32 slot, uint32 old, uint32 new)
{
	PageEdit edit = store_edit(&graph->side->store, AREA_NODES, slot);
	SideNode *node = (SideNode *) edit.data;
	Links *links = node_own_part(node);

	if (links->next != old || (node->kind != NODE_PLAIN && node->kind != NODE_COPY))
	{
		store_cancel(edit);
		return false;
	}
	links->next = new;
	store_commit(edit);
	return true;
}

static inline void
note_copies(Graph *graph, const SideNode *node)
{
	graph->met_copies |= node->level == 0 && ((Links *) node_own_part(node))->next != NO_SLOT;
}

/*
 * Score the node in a slot, under its page's lock.  Returns false unless it is a plain node of this
 * level, or a half-dead one and those are allowed.
 */
static bool
score_locked(Graph *graph, LocalCode *local, uint32 slot, int level, bool even_half_dead,
			 double *score)
{
	View view = store_view(&graph->side->store, AREA_NODES, slot);
	const SideNode *node = (const SideNode *) view.data;
	bool counts = node->level == level &&
				  (node->kind == NODE_PLAIN || (even_half_dead && node->kind == NODE_HALF_DEAD));

	if (counts)
	{
		Code code = node_code(graph->side, node);

		*score = node_score(graph->side, local, &code, slot);
		note_copies(graph, node);
	}
	store_release(view);
	return counts;
}

/* Try to score a node without a pin.  Returns false if score_locked() must do it. */
static inline bool
score_unpinned(Graph *graph, const LocalCode *local, UnpinnedRead unpinned, int level,
			   double *score)
{
	const SideNode *node = node_unpinned(graph->side, unpinned);

	if (node == NULL || node->level != level)
		return false;
	note_copies(graph, node);
	return node_score_unpinned(graph->side, local, unpinned, score);
}

/*
 * Copy the links of a node that is read without a pin.  Returns false unless they all lead to slots
 * that we know to exist, as they need not if the bytes are another page's.
 */
static inline bool
copy_unpinned_links(const Graph *graph, const SideNode *node, Links *links)
{
	const AreaMap *areas = graph->side->store.areas;
	const volatile Links *stored = node_own_part(node);
	uint32 count = stored->count;
	uint32 highest = 0;

	if (count > (uint32) graph->max_links)
		return false;
	memcpy(links->slots, unvolatize(const uint32 *, &stored->slots[0]), count * sizeof(uint32));
	links->count = count;
	for (uint32 i = 0; i < count; i++)
		highest = Max(highest, links->slots[i]);
	return highest < Min(areas[AREA_NODES].capacity, areas[AREA_SKETCHES].capacity);
}

/*
 * Score a node, and copy the slots that it links to, which may only steer a search.  Returns false
 * unless it is a plain or half-dead node of this level.
 */
bool
graph_visit(Graph *graph, LocalCode *local, uint32 slot, int level, double *score, Links *links)
{
	UnpinnedRead unpinned = store_locate_unpinned(&graph->side->store, AREA_NODES, slot);
	const SideNode *node = node_unpinned(graph->side, unpinned);

	if (node != NULL && copy_unpinned_links(graph, node, links) &&
		score_unpinned(graph, local, unpinned, level, score))
		return true;
	return score_locked(graph, local, slot, level, true, score) &&
		   graph_read_links(graph, slot, links) != NODE_FREE;
}

/*
 * If the slot holds a plain node of this level, score the node against a code, and add it to the
 * shortlist if the score is good enough.
 */
void
graph_offer(Graph *graph, LocalCode *local, uint32 slot, int level, Shortlist *list)
{
	double score;

	if (score_locked(graph, local, slot, level, false, &score) && shortlist_admits(list, score))
		shortlist_add(list, score, slot);
}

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
		score_locked(graph, local, slot, level, false, &score))
		meet(graph, slot, score);
}

/* Score these nodes and offer them to the beam, prefetching ahead. */
static void
visit_all(Graph *graph, LocalCode *local, const uint32 *slots, int count, int level)
{
	Store *store = &graph->side->store;
	Size length = Min(store->areas[AREA_NODES].slot_size, PREFETCH_BYTES);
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
			(score_unpinned(graph, local, unpinned[i], level, &score) ||
			 score_locked(graph, local, slots[i], level, true, &score)) &&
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
graph_search(Graph *graph, LocalCode *local, StartPoint start, int width)
{
	graph->beam.count = 0;
	graph->beam.capacity = width;
	/* A reader may have begun at a former entry, whose tower VACUUM has since removed. */
	if (start.slot == NO_SLOT)
		return;
	restart_trail(graph, true);
	if (graph->steering == NULL || graph->side->scores_finely ||
		!steer_search(graph, local, start.slot, start.level))
		search_by_codes(graph, local, start);
}

/* Let graph_widen() go on from the searches that follow. */
void
graph_keep_trail(Graph *graph)
{
	graph->trail = palloc0(sizeof(Trail));
	initStringInfo(&graph->trail->met);
	initStringInfo(&graph->trail->followed);
}

/* Go on with the last search, which was of level 0 and left a trail, with a wider beam. */
void
graph_widen(Graph *graph, LocalCode *local, int width)
{
	Shortlist met = trail_items(&graph->trail->met);
	Shortlist done = trail_items(&graph->trail->followed);
	Shortlist *beam = &graph->beam;
	SlotSet followed;

	beam->items = repalloc(beam->items, width * sizeof(Scored));
	beam->capacity = width;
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

/* Return a node's Links.next: its next copy at level 0, and otherwise the node below it. */
uint32
graph_read_next(Graph *graph, uint32 slot)
{
	uint32 below;

	store_read(&graph->side->store, AREA_NODES, slot, sizeof(SideNode) + offsetof(Links, next),
			   &below, sizeof(below));
	return below;
}

/*
 * Return the start point for the next level down: below the best node that the last search found.
 */
StartPoint
graph_step_down(Graph *graph, StartPoint start)
{
	uint32 fallback = start.fallback != NO_SLOT ? graph_read_next(graph, start.fallback) : NO_SLOT;
	uint32 slot =
		graph->beam.count > 0 ? graph_read_next(graph, graph->beam.items[0].slot) : NO_SLOT;

	return (StartPoint){slot != NO_SLOT ? slot : fallback, fallback, start.level - 1};
}

/* Walk through the levels above "level", and return where to start in it. */
StartPoint
graph_descend(Graph *graph, LocalCode *local, StartPoint start, int level)
{
	while (start.level > level)
	{
		graph_search(graph, local, start, graph->upper_width);
		start = graph_step_down(graph, start);
	}
	return start;
}

/* Allocate the codes that choosing links needs, on first use.  A mere search needs none. */
static void
make_room_to_choose(Graph *graph)
{
	MemoryContext caller;

	if (graph->kept != NULL)
		return;
	caller = MemoryContextSwitchTo(GetMemoryChunkContext(graph));
	graph->kept = palloc(graph->max_links * sizeof(LocalCode));
	for (int i = 0; i < graph->max_links; i++)
		graph->kept[i].code = code_make(graph->side);
	graph->owner.code = code_make(graph->side);
	MemoryContextSwitchTo(caller);
}

/*
 * Is the candidate nearer to one of the links chosen so far than to the node being linked?
 * "nearest" is the score of the best candidate.
 *
 * A bridge must be clearly nearer.  Any near twin of the node is a little nearer to it half the
 * time, so the parts of a document that are inserted together would otherwise displace the few
 * links that lead to other documents.
 */
static bool
is_covered(Graph *graph, const SideNode *node, const Scored *candidate, double nearest, int nkept)
{
	Code code = node_code(graph->side, node);
	double limit = candidate->score;

	if (graph->keeps_bridges && graph_is_bridge(limit, nearest))
		limit *= BRIDGE_COVER;
	for (int i = 0; i < nkept; i++)
		if (node_score(graph->side, &graph->kept[i], &code, candidate->slot) < limit)
			return true;
	return false;
}

/*
 * Choose a node's links among candidates that are sorted by score, taking only plain nodes.  Links
 * should point in different directions, or a search could not leave a cluster.  So a candidate is
 * passed over if it is "covered", that is, nearer to a node already chosen than to the node being
 * linked.
 *
 * Returns how many of the links, from the first, an inserter should answer with a link back.
 */
int
graph_choose(Graph *graph, const Shortlist *candidates, Links *links)
{
	SideIndex *side = graph->side;
	uint32 covered[MAX_LINKS];
	int least = graph->max_links / (sketches_exist(side) ? 2 : 4);
	int ncovered = 0;
	int answered;
	int count = 0;

	make_room_to_choose(graph);
	for (int i = 0; i < candidates->count && count < graph->max_links; i++)
	{
		const Scored *candidate = &candidates->items[i];
		View view = store_view(&side->store, AREA_NODES, candidate->slot);
		const SideNode *node = (const SideNode *) view.data;

		if (node->kind == NODE_PLAIN &&
			!is_covered(graph, node, candidate, candidates->items[0].score, count))
		{
			local_code_copy(side, &graph->kept[count], node, candidate->slot);
			links->slots[count++] = candidate->slot;
		}
		else if (node->kind == NODE_PLAIN && ncovered < graph->max_links)
			covered[ncovered++] = candidate->slot;
		store_release(view);
	}

	/*
	 * One near or long vector can cover all the others, so fill up to a minimum with covered links.
	 * Where there are sketches, a link costs a search so little that more of them pay.  But each
	 * link back costs an inserter a WAL record.
	 */
	answered = Max(count, graph->max_links / 4);
	for (int i = 0; i < ncovered && count < least; i++)
		links->slots[count++] = covered[i];
	links->count = count;
	return Min(answered, count);
}

/*
 * Add a link from one node to another.  If "from" has no room, its links are chosen again, and the
 * new link might not be kept.  This retries if another process changes the links meanwhile.
 */
void
graph_link(Graph *graph, uint32 from, uint32 to, int level)
{
	Scored items[MAX_LINKS + 1];
	Links old;
	Links new;

	do
	{
		Shortlist candidates = {items, 0, lengthof(items)};

		if (graph_read_links(graph, from, &old) != NODE_PLAIN)
			return;
		for (uint32 i = 0; i < old.count; i++)
			if ((new.slots[i] = old.slots[i]) == to)
				return;
		if (old.count < (uint32) graph->max_links)
		{
			new.slots[old.count] = to;
			new.count = old.count + 1;
			continue;
		}

		make_room_to_choose(graph);
		local_code_load(graph->side, &graph->owner, from);
		for (uint32 i = 0; i < old.count; i++)
			store_prefetch(&graph->side->store, AREA_NODES, old.slots[i], 256);
		for (uint32 i = 0; i <= old.count; i++)
			graph_offer(graph, &graph->owner, i < old.count ? old.slots[i] : to, level,
						&candidates);
		shortlist_sort(&candidates);
		(void) graph_choose(graph, &candidates, &new);
	} while (!graph_replace_links(graph, from, &old, &new));
}

/* Make a node the entry.  The caller is building, or holds LOCK_INDEX_STRUCTURE exclusively. */
void
graph_set_entry(Store *store, uint32 slot, int level)
{
	PageEdit edit = store_edit_meta(store);

	edit.meta->entry = slot;
	edit.meta->entry_level = level;
	store_commit(edit);
}
