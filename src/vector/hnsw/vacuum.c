/*
 * vacuum.c
 *	  Taking nodes that have lost their rows out of the graph, while readers and inserters run.
 *
 * 1.  Dead copies are unlinked from their chains.  A node with no row and no copy is made
 * half-dead, and so is the rest of its tower.  Searches still pass through such nodes, but no new
 * link is made to them.
 *
 * 2.  Once earlier inserters are done, each node that links to a half-dead node chooses its links
 * again, among its other links and the nodes that the half-dead ones link to.
 *
 * 3.  Once inserters that may be passing through the half-dead nodes are done, the slots are freed.
 *
 * The entry's tower is never made half-dead, so every search has somewhere to begin.  Whatever an
 * error or a crash interrupts, the next VACUUM finishes.
 */
#include "postgres.h"

#include "base/compat.h"
#include "base/fault.h"
#include "vector/hnsw/hnsw.h"
#include "vector/hnsw/walk.h"

/* How many candidates, and how many half-dead nodes, one repair looks at; in units of 2 * m. */
#define CANDIDATE_FACTOR 4

/* One run of hnsw_reclaim(). */
typedef struct Reclaiming
{
	Graph *graph;
	uint32 capacity; /* slots past this are newer than anything we could free */
	uint8 *to_free;	 /* a bit for each slot that is to be freed */
	bool any_to_free;
	BufferAccessStrategy strategy; /* for the passes over the slots */
	uint32 spared;				   /* the bottom of the entry's tower */
	LocalCode local;			   /* the code of the node being repaired */
	Shortlist candidates;		   /* for that node's links */
} Reclaiming;

static bool
is_to_free(const Reclaiming *work, uint32 slot)
{
	return slot < work->capacity && (work->to_free[slot / 8] & (1 << slot % 8));
}

static void
mark_to_free(Reclaiming *work, uint32 slot)
{
	work->to_free[slot / 8] |= 1 << slot % 8;
	work->any_to_free = true;
}

/* Call "visit" with the header of each node before slot "end", holding no page. */
static void
for_each_slot(Reclaiming *work, uint32 end, void (*visit)(Reclaiming *, uint32, SideNode))
{
	SideIndex *side = work->graph->side;

	for (uint32 slot = 0; slot < end; slot++)
	{
		SideNode node = node_read(side, slot);

		if (node.kind != NODE_FREE)
			visit(work, slot, node);
		side->store.strategy = work->strategy;
		if (slot % 16 == 0)
			compat_vacuum_delay();
	}
}

/* Wait until every insert that is under way has finished, and then read the metapage again. */
static void
wait_for_inserters(SideIndex *side)
{
	store_lock(side->store.file, LOCK_INDEX_STRUCTURE, 0, ExclusiveLock);
	store_unlock(side->store.file, LOCK_INDEX_STRUCTURE, 0, ExclusiveLock);
	store_refresh(&side->store);
}

static uint32
bottom_of_tower(Graph *graph, uint32 slot, int level)
{
	while (level-- > 0)
		slot = graph_read_next(graph, slot);
	return slot;
}

/*
 * Note the copies that have no row, including any that an unfinished insert left in no chain; and
 * the half-dead nodes that an interrupted VACUUM left.
 */
static void
find_dead_copy(Reclaiming *work, uint32 slot, SideNode node)
{
	if (node.kind == NODE_HALF_DEAD || (node.kind == NODE_COPY && !ItemPointerIsValid(&node.tid)))
		mark_to_free(work, slot);
}

/* Take the copies that are to be freed out of a node's chain. */
static void
unlink_dead_copies(Reclaiming *work, uint32 original)
{
	Graph *graph = work->graph;
	uint32 previous = original;
	uint32 next;

	for (uint64 steps = 0; (next = graph_read_next(graph, previous)) != NO_SLOT; steps++)
	{
		if (steps > 2 * (uint64) graph->side->store.areas[AREA_NODES].capacity)
			side_report_damage(graph->side, AREA_NODES, previous,
							   "The copies of node %u have no end.", original);
		if (is_to_free(work, next))
			(void) graph_replace_next(graph, previous, next, graph_read_next(graph, next));
		else
			previous = next;
	}
}

/*
 * Make a node half-dead, unless it has a copy.  That is checked under the page's lock, as an
 * inserter may just have added one.
 */
static void
mark_half_dead(Reclaiming *work, uint32 slot)
{
	PageEdit edit = store_edit(&work->graph->side->store, AREA_NODES, slot);
	SideNode *node = (SideNode *) edit.data;

	if (node->level == 0 && ((Links *) node_own_part(node))->next != NO_SLOT)
	{
		store_cancel(edit);
		return;
	}
	node->kind = NODE_HALF_DEAD;
	store_commit(edit);
	mark_to_free(work, slot);
	fault_point("vacuum_doom");
}

/* For a node of level 0: unlink its dead copies, and make it half-dead if it has no row left. */
static void
mark_bottom_node(Reclaiming *work, uint32 slot, SideNode node)
{
	if (node.kind != NODE_PLAIN || node.level > 0)
		return;
	unlink_dead_copies(work, slot);
	if (!ItemPointerIsValid(&node.tid) && slot != work->spared && slot < work->capacity)
		mark_half_dead(work, slot);
}

/* Make a node of an upper level half-dead if the bottom of its tower is to be freed. */
static void
mark_upper_node(Reclaiming *work, uint32 slot, SideNode node)
{
	if (node.kind == NODE_PLAIN && node.level > 0 &&
		is_to_free(work, bottom_of_tower(work->graph, slot, node.level)))
		mark_half_dead(work, slot);
}

/*
 * Collect candidates for a node's new links: its neighbours that are not to be freed, and the nodes
 * that can be reached through its half-dead neighbours, breadth first.
 */
static void
gather_candidates(Reclaiming *work, uint32 slot, int level)
{
	Graph *graph = work->graph;
	uint32 queue[CANDIDATE_FACTOR * MAX_LINKS] = {slot};
	int queued = 1;
	int direct = 1;

	work->candidates.count = 0;
	slot_set_clear(&graph->visited);
	(void) slot_set_add(&graph->visited, slot);
	for (int i = 0; i < queued && (i < direct || work->candidates.count < graph->max_links); i++)
	{
		Links links;

		(void) graph_read_links(graph, queue[i], &links);
		for (uint32 j = 0; j < links.count; j++)
			store_prefetch(&graph->side->store, AREA_NODES, links.slots[j], 256);
		for (uint32 j = 0; j < links.count; j++)
		{
			if (!slot_set_add(&graph->visited, links.slots[j]))
				continue;
			if (!is_to_free(work, links.slots[j]))
				graph_offer(graph, &work->local, links.slots[j], level, &work->candidates);
			else if (queued < CANDIDATE_FACTOR * graph->max_links)
				queue[queued++] = links.slots[j];
		}
		if (i == 0)
			direct = queued;
	}
}

/*
 * Add candidates by searching from the entry, as an insert would.  This is for a node whose whole
 * neighbourhood is half-dead.
 */
static void
search_candidates(Reclaiming *work, uint32 slot, int level)
{
	Graph *graph = work->graph;
	const Meta *meta = &graph->side->store.meta;
	StartPoint start = walk_descend(graph, &work->local, graph_top(graph), level);

	walk_search(graph, &work->local, start, meta->ef_construction);
	slot_set_clear(&graph->visited);
	(void) slot_set_add(&graph->visited, slot);
	for (int i = 0; i < work->candidates.count; i++)
		(void) slot_set_add(&graph->visited, work->candidates.items[i].slot);
	for (int i = 0; i <= graph->beam.count; i++)
	{
		uint32 found = i < graph->beam.count ? graph->beam.items[i].slot : start.fallback;

		if (slot_set_add(&graph->visited, found))
			graph_offer(graph, &work->local, found, level, &work->candidates);
	}
}

static bool
has_link(const Links *links, uint32 slot)
{
	for (uint32 i = 0; i < links->count; i++)
		if (links->slots[i] == slot)
			return true;
	return false;
}

/*
 * If a plain node links to one that is to be freed, choose its links again, and link the newly
 * chosen nodes back to it.
 */
static void
repair(Reclaiming *work, uint32 slot, SideNode node)
{
	Graph *graph = work->graph;
	Links old;
	Links new;

	do
	{
		bool broken = false;

		if (graph_read_links(graph, slot, &old) != NODE_PLAIN)
			return;
		for (uint32 i = 0; i < old.count; i++)
			broken |= is_to_free(work, old.slots[i]);
		if (!broken)
			return;

		/* A repair comes back to the same pages again and again, which a small ring would lose. */
		graph->side->store.strategy = NULL;
		local_code_load(graph->side, &work->local, slot);
		gather_candidates(work, slot, node.level);
		if (work->candidates.count < graph->max_links / 4)
			search_candidates(work, slot, node.level);
		shortlist_sort(&work->candidates);
		(void) graph_choose(graph, &work->candidates, &new);

		/*
		 * An old link may be the only way to reach the node that it leads to, so keep it if there
		 * is room.
		 */
		for (uint32 i = 0; i < old.count && new.count < (uint32) graph->max_links; i++)
			if (!is_to_free(work, old.slots[i]) && !has_link(&new, old.slots[i]))
				new.slots[new.count++] = old.slots[i];
	} while (!graph_replace_links(graph, slot, &old, &new));

	fault_point("vacuum_repair");
	for (uint32 i = 0; i < new.count; i++)
		if (!has_link(&old, new.slots[i]))
			graph_link(graph, new.slots[i], slot, node.level);
}

static void
free_if_marked(Reclaiming *work, uint32 slot, SideNode node)
{
	if (is_to_free(work, slot))
		node_free(work->graph->side, slot);
}

/* hnsw's SideMethod.reclaim, by the steps above.  A build that adopts a state calls it too. */
void
hnsw_reclaim(SideIndex *side)
{
	Store *store = &side->store;
	Reclaiming work = {.strategy = store->strategy};

	wait_for_inserters(side);
	if (store->meta.entry == NO_SLOT)
		return;
	work.graph = graph_begin(side, store->meta.ef_construction);
	work.capacity = store->areas[AREA_NODES].capacity;
	work.to_free = palloc_extended(work.capacity / 8 + 1, MCXT_ALLOC_HUGE | MCXT_ALLOC_ZERO);
	work.spared = bottom_of_tower(work.graph, store->meta.entry, graph_top(work.graph).level);
	work.local.code = code_make(side);
	work.candidates.capacity = CANDIDATE_FACTOR * work.graph->max_links;
	work.candidates.items = palloc(work.candidates.capacity * sizeof(Scored));

	for_each_slot(&work, work.capacity, find_dead_copy);
	for_each_slot(&work, store->areas[AREA_NODES].capacity, mark_bottom_node);
	if (work.any_to_free)
	{
		for_each_slot(&work, work.capacity, mark_upper_node);

		wait_for_inserters(side);
		for_each_slot(&work, store->areas[AREA_NODES].capacity, repair);

		wait_for_inserters(side);
		for_each_slot(&work, work.capacity, free_if_marked);
	}
	store_rewind_hint(store, AREA_NODES);
}
