/*
 * graph.c
 *	  The hnsw method's graph: reading its nodes, and choosing links.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "base/fault.h"
#include "vector/hnsw/graph.h"
#include "vector/index/sketches.h"

/* A search visits about this many nodes for each that it keeps. */
#define VISITS_PER_WIDTH 12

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
	graph->widest_beam = widest_beam;
	slot_set_init(&graph->visited, sketches_exist(side) ? 0 : widest_beam * VISITS_PER_WIDTH);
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

/*
 * Score the node in a slot, under its page's lock.  Returns false unless it is a plain node of this
 * level, or a half-dead one and those are allowed.
 */
bool
graph_score_locked(Graph *graph, LocalCode *local, uint32 slot, int level, bool even_half_dead,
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
		graph_note_copies(graph, node);
	}
	store_release(view);
	return counts;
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
		graph_score_unpinned(graph, local, unpinned, level, score))
		return true;
	return graph_score_locked(graph, local, slot, level, true, score) &&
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

	if (graph_score_locked(graph, local, slot, level, false, &score) &&
		shortlist_admits(list, score))
		shortlist_add(list, score, slot);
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

/* Store a node with these links, link the first "answered" of them back, and return its slot. */
uint32
graph_add_node(Graph *graph, Entry *entry, int level, const Links *links, int answered)
{
	uint32 slot;

	memcpy(node_own_part(entry->node), links, graph->links_size);
	entry->node->level = level;
	if (level > 0)
		ItemPointerSetInvalid(&entry->node->tid);
	slot = node_add(graph->side, entry);
	for (int i = 0; i < answered; i++)
	{
		graph_link(graph, links->slots[i], slot, level);
		fault_point("insert_link");
	}
	return slot;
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
