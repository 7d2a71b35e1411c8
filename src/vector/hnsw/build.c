/*
 * build.c
 *	  Building a graph that is the same however many processes work on it.
 *
 * The nodes are stored in the input's random order; each higher level repeats the first 1/m of the
 * vectors of the level below.  The levels are linked from the top down, in batches.  Each batch has
 * three steps:
 *
 * 1.  Each node of the batch finds its route down through the levels above.
 *
 * 2.  Each node of the batch chooses its links among the nodes of earlier batches, which do not
 * change in this step.
 *
 * 3.  The nodes that were chosen get links back.
 *
 * Within a step no two processes write one node, or read what another writes.  The last two steps
 * take the nodes in order of their routes, so that each search finds most of what it visits in the
 * CPU's cache, where the searches for its neighbours left it.
 *
 * Workers begin as soon as the upper levels are stored.  The leader joins them when it has stored
 * all the nodes.
 *
 * The second step also nominates a node of each tight cluster that seems to have none at level 1.
 * At the end the leader takes the nominees in order, and raises those that are still needed.
 */
#include "postgres.h"

#include "access/parallel.h"
#include "access/xact.h"
#include "miscadmin.h"
#include "port/pg_bitutils.h"
#include "storage/barrier.h"
#include "storage/condition_variable.h"

#include "base/compat.h"
#include "vector/hnsw/hnsw.h"
#include "vector/hnsw/walk.h"
#include "vector/index/input.h"
#include "vector/index/progress.h"
#include "vector/index/sketches.h"

/*
 * The nodes of one batch cannot link to each other, so a batch is kept to a small fraction of the
 * nodes before it in its level.
 */
#define BATCH_DIVISOR 16
#define MAX_BATCH 16384

/* A process claims up to this many nodes of a batch at a time. */
#define MAX_CLAIM 16

/* The leader tells the workers each time it has stored this many more nodes. */
#define STORED_INTERVAL 256

/* Room is left to raise one node in this many, so that the file seldom has to grow for them. */
#define NODES_PER_SPARE 1024

#define MIN_PARALLEL_VECTORS 2000
#define SHARED_KEY 1

enum
{
	STEP_ROUTE,
	STEP_CHOOSE,
	STEP_LINK_BACK,
	NUM_STEPS
};

/* The slots of one level, which are consecutive. */
typedef struct Level
{
	uint32 first;
	uint32 end;
	uint32 promoted_end; /* the nodes before this have one above them */
} Level;

/* A node of the batch, and where its search starts. */
typedef struct Route
{
	uint64 way; /* the low bits of the last nodes on its route, as a sort key */
	uint32 slot;
	uint32 start; /* NO_SLOT for a copy, which needs no links */
} Route;

/*
 * What the processes of a build share.  After the routes come a bitmap of the nominees, and then
 * the image of the nodes' pages.
 */
typedef struct SharedBuild
{
	Oid index;

	int nlevels;
	Level levels[MAX_LEVEL + 1];
	uint32 processes; /* at most */
	uint32 largest_batch;
	uint32 nominee_words; /* the length of the bitmap */
	BlockNumber image_start;
	Size image_size;

	pg_atomic_uint32 stored; /* how many nodes of level 0 the leader has stored */
	ConditionVariable stored_more;
	Barrier barrier;					 /* its phase counts the steps */
	pg_atomic_uint32 claimed[NUM_STEPS]; /* tasks that have been claimed, for each step */
	Route routes[FLEXIBLE_ARRAY_MEMBER];
} SharedBuild;

/* One process's state while it links. */
typedef struct Linker
{
	SharedBuild *shared;
	Graph *graph;
	LocalCode local;
	int level; /* this and the next two describe the current batch */
	uint32 first;
	uint32 end;
	Route *routes; /* the batch's, sorted */
} Linker;

/* The leader's progress through the input. */
typedef struct Storing
{
	BuildInput *input;
	Graph *graph;
	Entry *entry;
	uint32 count;
	uint64 last_hash;
} Storing;

extern PGDLLEXPORT void pushidx_build_main(dsm_segment *segment, shm_toc *toc);

static inline int
compare_routes(const Route *a, const Route *b)
{
	if (a->way != b->way)
		return a->way < b->way ? -1 : 1;
	return (a->slot > b->slot) - (a->slot < b->slot);
}

#define ST_SORT sort_routes
#define ST_ELEMENT_TYPE Route
#define ST_COMPARE(a, b) compare_routes(a, b)
#define ST_SCOPE static
#define ST_DEFINE
#include "lib/sort_template.h"

/*
 * Store the input's next vector, which must exist.  Returns false if it is stored as a copy of the
 * vector before it.
 */
static bool
store_vector(SideIndex *side, Storing *storing)
{
	Entry *entry = storing->entry;
	uint32 slot = storing->count++;
	ItemPointerData tid;
	const float *vector = input_next(storing->input, &tid);

	entry_fill(side, entry, &tid, vector, &storing->input->keys);
	((Links *) node_own_part(entry->node))->next = NO_SLOT;
	if (slot > 0 && storing->input->hash == storing->last_hash)
	{
		entry->node->kind = NODE_COPY;
		(void) graph_replace_next(storing->graph, slot - 1, NO_SLOT, slot);
	}
	node_write(side, slot, entry);
	storing->last_hash = storing->input->hash;
	progress_report(storing->count);
	return entry->node->kind == NODE_PLAIN;
}

/* Store the vectors that reach level 1, which their hashes decide, and return their number. */
static uint32
store_promoted(SideIndex *side, Storing *storing)
{
	uint32 m = side->store.meta.m;
	uint32 promoted = 0;

	while (promoted < storing->input->counts.vectors / m &&
		   storing->count < storing->input->counts.vectors)
	{
		bool is_distinct = store_vector(side, storing);

		if (storing->last_hash >= INPUT_HASH_RANGE / m)
			break;
		promoted += is_distinct;
	}
	return promoted;
}

/*
 * Fill in the levels, store the nodes above level 0 without links, and set the entry.  Level 0 will
 * have "count" nodes, and level 1 has "promoted".
 */
static void
store_upper_levels(SideIndex *side, SharedBuild *shared, uint32 count, uint32 promoted)
{
	Entry *entry = entry_make(side);
	Level *level = &shared->levels[0];

	*level = (Level){0, count, count};
	for (shared->nlevels = 1; promoted > 0; shared->nlevels++, level++)
	{
		uint32 below = level->first;

		level[1] = (Level){level->end, level->end + promoted, level->end + promoted};
		for (uint32 slot = level[1].first; slot < level[1].end; slot++)
		{
			while (node_read(side, below).kind == NODE_COPY)
				below++;
			entry_load(side, entry, below);
			entry->node->level = shared->nlevels;
			ItemPointerSetInvalid(&entry->node->tid);
			((Links *) node_own_part(entry->node))->next = below++;
			node_write(side, slot, entry);
			CHECK_FOR_INTERRUPTS();
		}
		level->promoted_end = below;
		promoted /= side->store.meta.m;
	}
	store_skip_used(&side->store, AREA_NODES, level->end);
	graph_set_entry(&side->store, level->first, shared->nlevels - 1);
}

/* Store the rest of level 0, telling the workers as it goes. */
static void
store_rest(SideIndex *side, SharedBuild *shared, Storing *storing)
{
	do
	{
		for (int i = 0; i < STORED_INTERVAL && storing->count < storing->input->counts.vectors; i++)
			(void) store_vector(side, storing);
		(void) pg_atomic_exchange_u32(&shared->stored, storing->count);
		ConditionVariableBroadcast(&shared->stored_more);
	} while (storing->count < storing->input->counts.vectors);
}

/* Wait until the leader has stored this many nodes of level 0. */
static void
wait_for_stored(SharedBuild *shared, uint32 count, uint32 wait_event)
{
	while (pg_atomic_read_u32(&shared->stored) < count)
		ConditionVariableSleep(&shared->stored_more, wait_event);
	ConditionVariableCancelSleep();
	pg_read_barrier();
}

static uint32
batch_size(uint32 earlier)
{
	return Min(earlier / BATCH_DIVISOR + 1, MAX_BATCH);
}

/* Step to the next batch, or return false at the end.  A level's first node needs no linking. */
static bool
next_batch(Linker *linker)
{
	const Level *level = &linker->shared->levels[linker->level];
	uint32 end;

	while (linker->end == level->end)
	{
		if (linker->level-- == 0)
			return false;
		linker->end = (--level)->first + 1;
	}
	linker->first = linker->end;
	end = linker->first < level->promoted_end ? level->promoted_end : level->end;
	linker->end += Min(batch_size(linker->first - level->first), end - linker->first);
	return true;
}

static pg_atomic_uint32 *
nominees(SharedBuild *shared)
{
	return (pg_atomic_uint32 *) (shared->routes + shared->largest_batch);
}

static StartPoint
top_start(const SharedBuild *shared)
{
	return graph_entry(shared->levels[shared->nlevels - 1].first, shared->nlevels - 1);
}

/* Step 1: find where the search for a node's links should start. */
static Route
find_route(Linker *linker, uint32 slot)
{
	const SharedBuild *shared = linker->shared;
	const Level *level = &shared->levels[linker->level];
	StartPoint start = top_start(shared);
	uint64 way = 0;

	if (node_read(linker->graph->side, slot).kind == NODE_COPY)
		return (Route){0, slot, NO_SLOT};

	/*
	 * A route through the levels above is usable only once every node that they lead down to is
	 * linked.  Until then, start at this level's first node.
	 */
	if (slot < level->promoted_end)
		return (Route){0, slot, level->first};
	local_code_load(linker->graph->side, &linker->local, slot);
	while (start.level > linker->level)
	{
		start = walk_descend(linker->graph, &linker->local, start, start.level - 1);
		way = way << 12 | (start.slot & 0xFFF);
	}
	return (Route){way, slot, start.slot};
}

/*
 * If the last search ended in a tight cluster that seems to have no node at level 1, nominate the
 * cluster's first node, on which most of its members will agree.  The search began at "start".
 */
static void
nominate(Linker *linker, uint32 start)
{
	Graph *graph = linker->graph;
	const Shortlist *beam = &graph->beam;
	double cluster = graph_cluster_score(graph);
	uint32 first = NO_SLOT;
	double above;

	for (int i = 0; i < beam->count && !graph_is_bridge(beam->items[i].score, cluster); i++)
		first = Min(first, beam->items[i].slot);
	if (first != NO_SLOT && first >= linker->shared->levels[0].promoted_end &&
		graph_score_locked(graph, &linker->local, start, 0, false, &above) &&
		graph_is_bridge(above, cluster))
		(void) pg_atomic_fetch_or_u32(&nominees(linker->shared)[first / 32], 1U << first % 32);
}

/* Step 2: search the earlier nodes of the level, and give the node its links. */
static void
choose_links(Linker *linker, Route route)
{
	Graph *graph = linker->graph;
	Links none;
	Links links;

	if (route.start == NO_SLOT)
		return;
	local_code_load(graph->side, &linker->local, route.slot);
	walk_search(graph, &linker->local, graph_entry(route.start, linker->level),
				graph->side->store.meta.ef_construction);
	(void) graph_choose(graph, &graph->beam, &links);
	none.count = 0;
	(void) graph_replace_links(graph, route.slot, &none, &links);
	if (linker->level == 0)
		nominate(linker, route.start);
}

/*
 * Step 3: add links back to the batch, from the earlier nodes whose slot is "share" modulo
 * "shares".
 */
static void
link_back(Linker *linker, uint32 share, uint32 shares)
{
	Graph *graph = linker->graph;

	for (uint32 n = 0; n < linker->end - linker->first; n++)
	{
		uint32 slot = linker->routes[n].slot;
		uint32 count = 0;
		Links links;

		(void) graph_read_links(graph, slot, &links);
		for (uint32 i = 0; i < links.count; i++)
			if (links.slots[i] % shares == share)
				links.slots[count++] = links.slots[i];
		for (uint32 i = 0; i < count; i++)
			store_prefetch(&graph->side->store, AREA_NODES, links.slots[i],
						   graph->side->code_offset);
		for (uint32 i = 0; i < count; i++)
			graph_link(graph, links.slots[i], slot, linker->level);
		CHECK_FOR_INTERRUPTS();
	}
}

/* Claim and do tasks of one step of the current batch, until none is left. */
static void
run_step(Linker *linker, int step)
{
	SharedBuild *shared = linker->shared;
	uint32 size = linker->end - linker->first;
	uint32 shares = shared->processes > 1 ? 2 * shared->processes : 1;
	uint32 tasks = step == STEP_LINK_BACK ? shares : size;
	uint32 claim = Min(tasks / (32 * shared->processes) + 1, MAX_CLAIM);
	uint32 first;

	/* Each process sorts for itself, which takes less time than waiting for another would. */
	if (step != STEP_ROUTE)
		sort_routes(memcpy(linker->routes, shared->routes, size * sizeof(Route)), size);
	while ((first = pg_atomic_fetch_add_u32(&shared->claimed[step], claim)) < tasks)
	{
		for (uint32 task = first; task < Min(first + claim, tasks); task++)
		{
			if (step == STEP_ROUTE)
				shared->routes[task] = find_route(linker, linker->first + task);
			else if (step == STEP_CHOOSE)
				choose_links(linker, linker->routes[task]);
			else
				link_back(linker, task, tasks);
		}
	}
	pg_atomic_write_u32(&shared->claimed[(step + 1) % NUM_STEPS], 0);
}

/*
 * Link every level.  The leader and each worker run this; one that starts late skips the steps that
 * are done.
 */
static void
link_levels(SideIndex *side, SharedBuild *shared)
{
	Linker linker = {.shared = shared,
					 .graph = graph_begin(side, side->store.meta.ef_construction),
					 .local = {code_make(side)},
					 .level = shared->nlevels - 1,
					 .end = shared->levels[shared->nlevels - 1].first + 1,
					 .routes = palloc(shared->largest_batch * sizeof(Route))};
	uint32 wait_event = compat_wait_event("PushidxBuild");
	int missed = BarrierAttach(&shared->barrier);
	int64 linked = 0;

	/* The first nodes of a random order are far apart, and so make enough bridges. */
	linker.graph->keeps_bridges = false;
	while (next_batch(&linker))
	{
		if (linker.level == 0)
			wait_for_stored(shared, linker.end, wait_event);
		for (int step = 0; step < NUM_STEPS; step++)
		{
			if (missed-- > 0)
				continue;
			run_step(&linker, step);
			(void) BarrierArriveAndWait(&shared->barrier, wait_event);
		}
		if (!IsParallelWorker())
			progress_report(linked += linker.end - linker.first);
	}
	(void) BarrierDetach(&shared->barrier);
}

/* Add a node above the one in this slot, if its cluster needs one as an inserter would judge. */
static void
raise_nominee(Graph *graph, StartPoint top, Entry *entry, uint32 slot)
{
	Links links = {.next = slot};
	LocalCode local;
	double cluster;

	entry_load(graph->side, entry, slot);
	local = (LocalCode){entry->code, NO_SLOT, true};
	walk_search(graph, &local, graph_entry(slot, 0), REPRESENTED_FROM);
	cluster = graph_cluster_score(graph);
	walk_search(graph, &local, walk_descend(graph, &local, top, 1), graph->widest_beam);
	if (graph->beam.count > 0 && graph_is_bridge(graph->beam.items[0].score, cluster))
		(void) graph_add_node(graph, entry, 1, &links, graph_choose(graph, &graph->beam, &links));
}

static void
raise_nominees(SideIndex *side, SharedBuild *shared)
{
	Graph *graph = graph_begin(side, Max(side->store.meta.ef_construction, REPRESENTED_FROM));
	Entry *entry = entry_make(side);

	for (uint32 word = 0; word < shared->nominee_words; word++)
		for (uint32 bits = pg_atomic_read_u32(&nominees(shared)[word]); bits != 0; bits &= bits - 1)
			raise_nominee(graph, top_start(shared), entry,
						  word * 32 + pg_rightmost_one_pos32(bits));
}

static void
attach_image(SideIndex *side, SharedBuild *shared)
{
	store_attach_image(&side->store, shared->image_start,
					   (char *) CACHELINEALIGN(nominees(shared) + shared->nominee_words),
					   shared->image_size);
}

/* The entry point of a parallel worker that links the graph. */
void
pushidx_build_main(dsm_segment *segment, shm_toc *toc)
{
	SharedBuild *shared = shm_toc_lookup(toc, SHARED_KEY, false);
	Relation index = index_open(shared->index, RowExclusiveLock);
	SideIndex *side = side_open(index, true);

	attach_image(side, shared);
	link_levels(side, shared);
	index_close(index, RowExclusiveLock);
}

/*
 * Return how many bytes of pages to keep in plain memory.  Only the sketches and the nodes count,
 * as linking hardly ever reads the details.  A sixteenth of maintenance_work_mem is left for the
 * linking itself.
 */
static Size
choose_image_size(const SideIndex *side)
{
	const AreaMap *areas = side->store.areas;
	Size allowed = (Size) maintenance_work_mem * 1024 / 16 * (METHOD_SHARE - 1) / BLCKSZ;

	return Min(allowed, areas[AREA_SKETCHES].pages + areas[AREA_NODES].pages) * BLCKSZ;
}

/* hnsw's SideMethod.build, which runs in the leader. */
void
hnsw_build(SideIndex *side, BuildInput *input)
{
	Relation index = side->store.rel;
	BlockNumber start = RelationGetNumberOfBlocks(index);
	int workers = input->counts.vectors >= MIN_PARALLEL_VECTORS ? input->workers : 0;
	ParallelContext *parallel = NULL;
	Storing storing = {input, graph_begin(side, 1), entry_make(side)};
	uint32 largest_batch = batch_size(input->counts.vectors);
	uint32 nominee_words = input->counts.vectors / 32 + 1;
	uint64 nodes = input->counts.vectors + input->counts.vectors / (side->store.meta.m - 1) +
				   input->counts.vectors / NODES_PER_SPARE;
	SharedBuild *shared;
	Size image_size;
	Size size;

	/* The image holds the earliest pages, and the sketches are read the most. */
	sketches_reserve(side, nodes + side->store.areas[AREA_NODES].per_page);
	node_reserve(side, nodes);
	image_size = choose_image_size(side);
	size = sizeof(SharedBuild) + largest_batch * sizeof(Route) +
		   nominee_words * sizeof(pg_atomic_uint32) + PG_CACHE_LINE_SIZE + image_size;
	if (workers > 0)
	{
		EnterParallelMode();
		parallel = CreateParallelContext("pushidx", "pushidx_build_main", workers);
		shm_toc_estimate_chunk(&parallel->estimator, size);
		shm_toc_estimate_keys(&parallel->estimator, 1);
		InitializeParallelDSM(parallel);
		shared = memset(shm_toc_allocate(parallel->toc, size), 0, size);
		shm_toc_insert(parallel->toc, SHARED_KEY, shared);
	}
	else
		shared = palloc_extended(size, MCXT_ALLOC_HUGE | MCXT_ALLOC_ZERO);

	*shared = (SharedBuild){.index = RelationGetRelid(index),
							.processes = workers + 1,
							.largest_batch = largest_batch,
							.nominee_words = nominee_words,
							.image_start = start,
							.image_size = image_size};
	BarrierInit(&shared->barrier, 0);
	for (size_t i = 0; i < lengthof(shared->claimed); i++)
		pg_atomic_init_u32(&shared->claimed[i], 0);
	for (uint32 i = 0; i < nominee_words; i++)
		pg_atomic_init_u32(&nominees(shared)[i], 0);
	pg_atomic_init_u32(&shared->stored, 0);
	ConditionVariableInit(&shared->stored_more);
	attach_image(side, shared);

	progress_enter_phase(PHASE_STORING, input->counts.vectors);
	input_rewind(input, true);
	store_upper_levels(side, shared, input->counts.vectors, store_promoted(side, &storing));
	if (parallel != NULL)
		LaunchParallelWorkers(parallel);
	store_rest(side, shared, &storing);

	progress_enter_phase(PHASE_LINKING, shared->levels[shared->nlevels - 1].end - shared->nlevels);
	link_levels(side, shared);
	if (parallel != NULL)
		WaitForParallelWorkersToFinish(parallel);
	raise_nominees(side, shared);

	if (parallel != NULL)
	{
		store_write_image(&side->store);
		DestroyParallelContext(parallel);
		ExitParallelMode();
	}
}
