/*
 * hnsw.c
 *	  The hnsw method: searching the graph, and inserting into it.
 *
 * Inserters share LOCK_INDEX_STRUCTURE, and hold it exclusively if they may replace the graph's
 * entry node.  VACUUM takes the lock for a moment, to wait for the inserters that may not have seen
 * its latest changes.
 */
#include "postgres.h"

#include "base/fault.h"
#include "base/settings.h"
#include "vector/hnsw/hnsw.h"
#include "vector/hnsw/walk.h"
#include "vector/index/calibration.h"
#include "vector/math/hash.h"

/* A graph that was fitted to fewer vectors than this has a poor centre, and is worth refitting. */
#define STABLE_GRAPH_SIZE 1000

/* From this ef_search on, a search follows every node that it keeps. */
#define FULL_SEARCH_EF 64

/*
 * A search is made again, twice as wide, if the query's score is twice the scores within a cluster.
 * At the greater ratio the links into the right cluster can be very few, and it takes a wider beam.
 */
#define TRAPPED_RATIO 2
#define TRAPPED_WIDENING 2
#define FAR_TRAPPED_RATIO 8
#define FAR_TRAPPED_WIDTH 512

/* The best node's cluster is measured by the nearest few of a sample of the beam. */
#define TRAPPED_SAMPLES 12
#define TRAPPED_TWINS 2

/* The narrowest beam that is calibrated. */
#define LEAST_EF 16

/* A beam that holds one node in this many is slower than a sweep, unless it is narrow anyway. */
#define NODES_PER_EF 10
#define NARROW_EF 256

/* One level of a new tower: its links, and how many of them are to be answered. */
typedef struct Storey
{
	Links links;
	int answered;
} Storey;

static Efforts
efforts(const SideIndex *side, int64 wanted)
{
	uint32 nodes = side->store.areas[AREA_NODES].capacity;
	int most = (int) Min(Max(nodes / NODES_PER_EF, NARROW_EF), MAX_EF_SEARCH);

	return (Efforts){(int) Min(Max(wanted, LEAST_EF), most), setting_usual_ef_search(nodes), most};
}

/* Return the ef_search for this many rows, or zero for a sweep. */
static int
min_width(const SideIndex *side, int64 wanted)
{
	int ef = side->trial.effort > 0 ? side->trial.effort : setting_effective_ef_search();

	return ef > 0 ? ef : calibration_effort(side, wanted);
}

/*
 * Return how many nodes a search of this width may follow.  A search for many rows is wider than
 * ef_search, and a low ef_search then makes it give up early instead.
 */
static int
max_followed(int ef, int count)
{
	return ef < FULL_SEARCH_EF && ef < count ? FULL_SEARCH_EF + count * ef / FULL_SEARCH_EF
											 : INT_MAX;
}

/*
 * A search is "trapped" if it has filled its beam from a few tight clusters that the query is well
 * outside of.  It then had no room to try the ways out, and a nearer cluster may have gone unseen.
 * Return the width with which to search the upper levels again, or zero if there is no need.
 */
static int
width_to_escape(Graph *graph)
{
	SideIndex *side = graph->side;
	const Shortlist *beam = &graph->beam;
	int wider = TRAPPED_WIDENING * beam->capacity;
	Scored twins[TRAPPED_TWINS];
	Shortlist apart = {twins, 0, TRAPPED_TWINS};
	LocalCode best;
	double spread;

	if (beam->count <= TRAPPED_SAMPLES)
		return 0;
	best.code = code_make(side);
	local_code_load(side, &best, beam->items[0].slot);
	for (int i = 1; i <= TRAPPED_SAMPLES; i++)
		graph_offer(graph, &best, beam->items[i * (beam->count - 1) / TRAPPED_SAMPLES].slot, 0,
					&apart);
	if (apart.count < TRAPPED_TWINS)
		return 0;
	spread = apart.items[0].score;

	/* An inner product does not say how far the query is, so measure from the centre instead. */
	if (side->space.metric == METRIC_IP)
		return 2 * TRAPPED_RATIO * spread * coarse_squared_length(&best.code.coarse) < 1 ? wider
																						 : 0;
	if (FAR_TRAPPED_RATIO * spread < beam->items[0].score)
		return Max(wider, FAR_TRAPPED_WIDTH);
	return TRAPPED_RATIO * spread < beam->items[0].score ? wider : 0;
}

/* Search from the entry, with these widths for the upper levels and for level 0. */
static Graph *
search_from_top(SideIndex *side, LocalCode *local, int upper_width, int width, int most_followed)
{
	Graph *graph = graph_begin(side, Max(upper_width, width));
	StartPoint start;

	graph->upper_width = upper_width;
	graph->max_followed = most_followed;
	start = walk_descend(graph, local, graph_top(graph), 0);
	walk_keep_trail(graph);
	walk_search(graph, local, start, width);
	return graph;
}

/*
 * hnsw's SideMethod.search, whose progress is a Graph.  In the result, a node's copies come
 * directly after the node.
 */
static int
search(SideIndex *side, const Target *target, int64 wanted, int count, Scored *found,
	   void **progress)
{
	LocalCode local = {target->code, NO_SLOT};
	int most_followed = max_followed(min_width(side, wanted), count);
	Graph *graph = *progress;
	int nfound = 0;
	int upper_width;

	if (side->store.meta.entry == NO_SLOT)
		return 0;
	if (graph == NULL)
		graph = search_from_top(side, &local, 1, count, most_followed);
	else if (graph->upper_width > 1)
		walk_widen(graph, &local, TRAPPED_WIDENING * count);
	else
	{
		graph->max_followed = most_followed;
		walk_widen(graph, &local, count);
	}
	if (graph->upper_width == 1 && (upper_width = width_to_escape(graph)) > 0)
		graph = search_from_top(side, &local, upper_width, TRAPPED_WIDENING * count, INT_MAX);
	*progress = graph;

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

/*
 * Return the top level of a vector's tower, by its hash.  One in m of the vectors of a level reach
 * the next.
 */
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

/*
 * Return the nearest node in the beam if it has the very same code as the new vector, or NO_SLOT.
 */
static uint32
find_original(Graph *graph, const Entry *entry)
{
	SideIndex *side = graph->side;
	LocalCode other = {code_make(side)};

	if (graph->beam.count == 0)
		return NO_SLOT;
	local_code_load(side, &other, graph->beam.items[0].slot);
	if (other.code.coarse.scale != entry->code.coarse.scale)
		return NO_SLOT;
	local_code_complete(side, &other);
	return code_equal(side->space.width, &other.code, &entry->code) ? graph->beam.items[0].slot
																	: NO_SLOT;
}

/*
 * Store the new vector as a copy, chained to "original".  As nodes of their own, equal vectors
 * would all link to each other and trap a search.
 *
 * Returns false if VACUUM makes the original half-dead meanwhile.  The copy's slot is then left to
 * VACUUM, with no TID, and the caller must add a tower after all.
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

/*
 * Choose a new node's links among the nodes in the beam, and those below "above", which are what
 * the search of the next level up found.  The beam may hold nothing but the parts of one document.
 * The level above is sparser, and so offers links to the documents around it.
 */
static void
choose_links(Graph *graph, LocalCode *local, const Shortlist *above, Storey *storey)
{
	const Shortlist *beam = &graph->beam;
	int room = beam->count + above->count;
	Shortlist candidates = {palloc(room * sizeof(Scored)), beam->count, room};

	memcpy(candidates.items, beam->items, beam->count * sizeof(Scored));
	for (int i = 0; i < above->count && beam->count > 0; i++)
	{
		Scored item = above->items[i];

		if (item.score > beam->items[beam->count - 1].score &&
			graph_is_bridge(item.score, beam->items[0].score) &&
			(item.slot = graph_read_next(graph, item.slot)) != NO_SLOT)
			candidates.items[candidates.count++] = item;
	}
	storey->answered = graph_choose(graph, &candidates, &storey->links);
}

/*
 * Choose the links for each level of a new tower, leaving level 0's search in the beam.
 *
 * Returns false if the tower is too low: if it joins a tight cluster, such as the parts of one
 * document, that has no node at level 1.
 */
static bool
plan_tower(Graph *graph, const Entry *entry, int top, Storey *tower)
{
	const Meta *meta = &graph->side->store.meta;
	int width = (int) meta->ef_construction;
	LocalCode local = {entry->code, NO_SLOT, true};
	Shortlist above = {palloc(width * sizeof(Scored)), 0, width};

	if (meta->entry == NO_SLOT)
		return true;
	for (StartPoint start = graph_top(graph);; start = walk_step_down(graph, start))
	{
		walk_search(graph, &local, start, start.level > top ? (width + 1) / 2 : width);
		if (start.level <= top)
		{
			Storey *storey = &tower[start.level];

			choose_links(graph, &local, &above, storey);

			/* All the near nodes may be half-dead, but the entry's tower never is. */
			if (storey->links.count == 0)
				*storey = (Storey){{.count = 1, .slots = {start.fallback}}, 1};
		}
		if (start.level == 0)
			break;
		above.count = graph->beam.count;
		memcpy(above.items, graph->beam.items, above.count * sizeof(Scored));
	}
	return top > 0 || above.count == 0 ||
		   !graph_is_bridge(above.items[0].score, graph_cluster_score(graph));
}

/*
 * Store a tower's nodes, link their neighbours back to them, and return the top node.  The nodes
 * are stored from the bottom up, so that whoever finds a node can go down from it.
 */
static uint32
add_tower(Graph *graph, Entry *entry, int top, Storey *tower)
{
	uint32 slot = NO_SLOT;

	for (int level = 0; level <= top; level++)
	{
		tower[level].links.next = slot;
		slot = graph_add_node(graph, entry, level, &tower[level].links, tower[level].answered);
	}
	return slot;
}

/* Would a tower that reaches this level become the entry? */
static bool
raises_entry(const Meta *meta, int level)
{
	return meta->entry == NO_SLOT || (uint32) level > meta->entry_level;
}

/* hnsw's SideMethod.insert: add the vector as a copy or as a tower, under LOCK_INDEX_STRUCTURE. */
static void
insert(SideIndex *side, Entry *entry, const float *vector)
{
	Store *store = &side->store;
	int top = choose_level(side, vector);
	LOCKMODE mode = raises_entry(&store->meta, top) ? ExclusiveLock : ShareLock;
	Graph *graph = graph_begin(side, store->meta.ef_construction);
	Storey *tower = palloc0((top + 2) * sizeof(Storey));
	uint32 original;

	/* The entry's level only ever rises, so a shared lock cannot turn out to be too weak. */
	store_lock(store->file, LOCK_INDEX_STRUCTURE, 0, mode);
	store_refresh(store);
	while (!plan_tower(graph, entry, top, tower))
		top++;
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

static bool
has_twin(SideIndex *side, uint32 slot)
{
	return node_read(side, slot).kind == NODE_COPY;
}

const SideMethod hnsw_method = {
	.name = "hnsw",
	.rotates = true,
	.uses_sketches = true,
	.width_is_effort = true,
	.stable_from = STABLE_GRAPH_SIZE,
	.state = &hnsw_state_method,
	.lay_out = graph_links_size,
	.build = hnsw_build,
	.insert = insert,
	.reclaim = hnsw_reclaim,
	.efforts = efforts,
	.min_width = min_width,
	.search = search,
	.sift = hnsw_sift,
	.has_twin = has_twin,
	.fingerprint = hnsw_fingerprint,
	.check = hnsw_check,
};
