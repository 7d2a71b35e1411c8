/*
 * hnsw.c
 *	  The hnsw method: searching the graph, and inserting into it.
 *
 * Inserters share LOCK_INDEX_STRUCTURE, and hold it alone to raise the entry.  VACUUM takes it
 * for a moment, to outwait those that may not have seen what it has done.
 */
#include "postgres.h"

#include "base/fault.h"
#include "base/settings.h"
#include "vector/hnsw/hnsw.h"
#include "vector/math/hash.h"

/* A graph that began smaller than this has a poor centre, and is worth building again. */
#define STABLE_GRAPH_SIZE 1000

/* From this ef_search on, a search follows every node that it keeps. */
#define FULL_SEARCH_EF 64

static int
min_width(const SideIndex *side)
{
	return setting_effective_ef_search(side->store.areas[AREA_NODES].capacity);
}

/* A search for many rows is wider than ef_search, which then says how soon it may give up. */
static int
max_followed(int ef, int count)
{
	return ef < FULL_SEARCH_EF && ef < count ? FULL_SEARCH_EF + count * ef / FULL_SEARCH_EF
											 : INT_MAX;
}

static int
search(SideIndex *side, const Target *target, int64 wanted, int count, Scored *found)
{
	LocalCode local = {target->code, NO_SLOT};
	int nfound = 0;
	Graph *graph;

	if (side->store.meta.entry == NO_SLOT)
		return 0;
	graph = graph_begin(side, count);
	graph->max_followed = max_followed(min_width(side), count);
	graph_search(graph, &local, graph_descend(graph, &local, graph_top(graph), 0), count);

	for (int i = 0; i < graph->beam.count && nfound < count; i++)
	{
		Scored item = graph->beam.items[i];

		do
		{
			found[nfound++] = item;
			item.slot = graph->met_copies ? graph_read_next(graph, item.slot) : NO_SLOT;
		} while (item.slot != NO_SLOT && nfound < count);
	}
	return nfound;
}

/* Each level has one vector in m of the level below. */
static int
choose_level(const SideIndex *side, const float *vector)
{
	const Space *space = &side->space;
	uint64 draw = seed_draw(distance_hash(space->metric, space->seed, vector, space->dims), 0);
	uint64 limit = PG_UINT64_MAX;
	int level = 0;

	while (level < MAX_LEVEL && draw < (limit /= side->store.meta.m))
		level++;
	return level;
}

/* The nearest node that was found, if it has the very same code. */
static uint32
find_original(Graph *graph, const Entry *entry)
{
	SideIndex *side = graph->side;
	double own_score =
		code_score(side->space.metric, side->space.width, &entry->code, &entry->code);
	LocalCode other = {code_make(side)};

	/* Under an inner product, a vector need not be the nearest to itself. */
	for (int i = 0; i < graph->beam.count && (i == 0 || graph->beam.items[i].score <= own_score);
		 i++)
	{
		if (side->space.metric == METRIC_IP && graph->beam.items[i].score != own_score)
			continue;
		local_code_load(side, &other, graph->beam.items[i].slot);
		if (other.code.coarse.scale != entry->code.coarse.scale)
			continue;
		local_code_complete(side, &other);
		if (code_equal(side->space.width, &other.code, &entry->code))
			return graph->beam.items[i].slot;
	}
	return NO_SLOT;
}

/*
 * Equal vectors would all link to each other and trap a search, so they hang from the first.
 * If that is doomed meanwhile, this returns false, and the slot is left to VACUUM.
 */
static bool
add_copy(Graph *graph, Entry *entry, uint32 original)
{
	Store *store = &graph->side->store;
	Links *links = node_own_part(entry->node);
	uint32 slot;
	Links head;
	PageEdit edit;

	entry->node->kind = NODE_COPY;
	links->count = 0;
	links->next = graph_read_next(graph, original);
	slot = node_add(graph->side, entry);

	while (!graph_replace_next(graph, original, links->next, slot))
	{
		if (graph_read_links(graph, original, &head) != NODE_PLAIN)
		{
			edit = store_edit(store, AREA_NODES, slot);
			ItemPointerSetInvalid(&((SideNode *) edit.data)->tid);
			store_commit(edit);
			entry->node->kind = NODE_PLAIN;
			return false;
		}
		(void) graph_replace_next(graph, slot, links->next, head.next);
		links->next = head.next;
	}
	return true;
}

/* Choose the links for each level of a new tower, leaving level 0's search in the beam. */
static void
plan_tower(Graph *graph, const Entry *entry, int top, Links *tower)
{
	const Meta *meta = &graph->side->store.meta;
	LocalCode local = {entry->code, NO_SLOT};
	StartPoint start = graph_top(graph);

	if (meta->entry == NO_SLOT)
		return;
	for (start = graph_descend(graph, &local, start, top);; start = graph_step_down(graph, start))
	{
		Links *links = &tower[start.level];

		graph_search(graph, &local, start, meta->ef_construction);
		graph_choose(graph, &graph->beam, links);

		/* All that is near may be doomed, but the entry's tower never is. */
		if (links->count == 0)
			links->slots[links->count++] = start.fallback;
		if (start.level == 0)
			break;
	}
}

/* From the bottom up, so that whoever finds a node can go down from it. */
static uint32
add_tower(Graph *graph, Entry *entry, int top, Links *tower)
{
	uint32 slot = NO_SLOT;

	for (int level = 0; level <= top; level++)
	{
		tower[level].next = slot;
		memcpy(node_own_part(entry->node), &tower[level], graph->links_size);
		entry->node->level = level;
		if (level > 0)
			ItemPointerSetInvalid(&entry->node->tid);
		slot = node_add(graph->side, entry);
		for (uint32 i = 0; i < tower[level].count; i++)
		{
			graph_link(graph, tower[level].slots[i], slot, level);
			fault_point("insert_link");
		}
	}
	return slot;
}

static bool
raises_entry(const Meta *meta, int level)
{
	return meta->entry == NO_SLOT || (uint32) level > meta->entry_level;
}

static void
insert(SideIndex *side, Entry *entry, const float *vector)
{
	Store *store = &side->store;
	int top = choose_level(side, vector);
	LOCKMODE mode = raises_entry(&store->meta, top) ? ExclusiveLock : ShareLock;
	Graph *graph = graph_begin(side, store->meta.ef_construction);
	Links *tower = palloc0((top + 1) * sizeof(Links));
	uint32 original;

	/* The entry only ever rises, so a shared lock cannot turn out to be too weak. */
	store_lock(store->file, LOCK_INDEX_STRUCTURE, 0, mode);
	store_refresh(store);
	plan_tower(graph, entry, top, tower);
	original = find_original(graph, entry);

	if (original == NO_SLOT || !add_copy(graph, entry, original))
	{
		uint32 slot = add_tower(graph, entry, top, tower);

		if (raises_entry(&store->meta, top))
		{
			fault_point("insert_entry");
			graph_set_entry(store, slot, top);
		}
	}
	store_unlock(store->file, LOCK_INDEX_STRUCTURE, 0, mode);
}

const SideMethod hnsw_method = {
	.name = "hnsw",
	.rotates = true,
	.stable_from = STABLE_GRAPH_SIZE,
	.state = &hnsw_state_method,
	.lay_out = graph_links_size,
	.build = hnsw_build,
	.insert = insert,
	.reclaim = hnsw_reclaim,
	.min_width = min_width,
	.search = search,
	.fingerprint = hnsw_fingerprint,
	.check = hnsw_check,
};
