/*
 * hnsw_build.c
 *	  Building a graph that is the same however many processes work on it.
 *
 * The nodes are stored first, in the feed's random order; each level above is then a copy of
 * the first mth of the one below.  The levels are linked from the top down, in batches of two
 * steps.  In the first, each node of the batch chooses its links among the earlier batches,
 * which stand still.  In the second, each of those gets its links back, in order of their slots.
 * Within a step no two processes write one node, or read what another writes.
 */
#include "postgres.h"

#include "access/parallel.h"
#include "access/xact.h"
#include "miscadmin.h"
#include "storage/barrier.h"
#include "utils/snapmgr.h"

#include "base/compat.h"
#include "side/feed.h"
#include "side/graph.h"

/* A batch's nodes cannot find each other, so it stays a small share of those before it. */
#define BATCH_DIVISOR 32
#define MAX_BATCH 512

#define MIN_PARALLEL_VECTORS 2000
#define SHARED_KEY 1

typedef struct Level
{
	uint32 first;
	uint32 end;
	uint32 promoted_end; /* the nodes before this have one above them */
} Level;

typedef struct SharedBuild
{
	Oid index;

	int nlevels;
	Level levels[MAX_LEVEL + 1];
	uint32 shares; /* that the second step is divided into */
	BlockNumber image_start;
	Size image_size;

	Barrier barrier;			 /* its phase counts the steps */
	pg_atomic_uint32 claimed[3]; /* tasks, by step modulo 3 */
	char image[FLEXIBLE_ARRAY_MEMBER];
} SharedBuild;

typedef struct Batch
{
	int level;
	uint32 first;
	uint32 end;
} Batch;

extern PGDLLEXPORT void pushidx_build_main(dsm_segment *segment, shm_toc *toc);

/* Returns the number of distinct vectors. */
static uint32
store_vectors(SideIndex *side, Feed *feed)
{
	Graph *graph = graph_begin(side, 1);
	Entry *entry = entry_make(side);
	uint32 distinct = 0;
	uint64 last_hash = 0;
	const float *vector;
	ItemPointerData tid;

	build_enter_phase(PHASE_STORING, feed->count);
	for (uint32 slot = 0; (vector = feed_next(feed, &tid)) != NULL; slot++)
	{
		entry_fill(side, entry, &tid, vector);
		((Links *) node_own_part(entry->node))->next = NO_SLOT;
		if (slot > 0 && feed->hash == last_hash)
		{
			entry->node->kind = NODE_COPY;
			(void) graph_replace_next(graph, slot - 1, NO_SLOT, slot);
		}
		else
			distinct++;
		node_write(side, slot, entry);
		last_hash = feed->hash;
		build_report_progress(slot + 1);
	}
	return distinct;
}

static void
store_upper_levels(SideIndex *side, SharedBuild *shared, uint32 count, uint32 distinct)
{
	Entry *entry = entry_make(side);
	Level *level = &shared->levels[0];

	*level = (Level){0, count, count};
	for (shared->nlevels = 1; (distinct /= side->store.meta.m) > 0; shared->nlevels++, level++)
	{
		uint32 below = level->first;

		level[1] = (Level){level->end, level->end + distinct, level->end + distinct};
		for (uint32 slot = level[1].first; slot < level[1].end; slot++)
		{
			while (node_read(side, below).kind == NODE_COPY)
				below++;
			entry_load(side, entry, below);
			entry->node->level = shared->nlevels;
			ItemPointerSetInvalid(&entry->node->tid);
			((Links *) node_own_part(entry->node))->next = below++;
			node_write(side, slot, entry);
		}
		level->promoted_end = below;
	}
	store_skip_used(&side->store, AREA_NODES, level->end);
	graph_set_entry(&side->store, level->first, shared->nlevels - 1);
}

/* Step to the next batch.  A level's first node needs no linking. */
static bool
next_batch(const SharedBuild *shared, Batch *batch)
{
	const Level *level = &shared->levels[batch->level];
	uint32 size;

	while (batch->end == level->end)
	{
		if (batch->level-- == 0)
			return false;
		batch->end = (--level)->first + 1;
	}
	size = Min((batch->end - level->first) / BATCH_DIVISOR + 1, MAX_BATCH);
	batch->first = batch->end;
	batch->end = Min(batch->first + size,
					 batch->first < level->promoted_end ? level->promoted_end : level->end);
	return true;
}

static void
choose_links(Graph *graph, const SharedBuild *shared, const Batch *batch, uint32 slot,
			 HeldCode *held)
{
	const Level *level = &shared->levels[batch->level];
	Foothold foothold = graph_entry(level->first, batch->level);
	Links none;
	Links links;

	if (graph_read_links(graph, slot, &none) == NODE_COPY)
		return;
	held_load(graph->side, held, slot);

	/* The levels above are of use once all that they lead down to is linked. */
	if (batch->first >= level->promoted_end)
		foothold = graph_descend(
			graph, held,
			graph_entry(shared->levels[shared->nlevels - 1].first, shared->nlevels - 1),
			batch->level);
	graph_search(graph, held, foothold, graph->side->store.meta.ef_construction);
	graph_choose(graph, &graph->beam, &links);
	(void) graph_replace_links(graph, slot, &none, &links);
}

static void
link_back(Graph *graph, const Batch *batch, uint32 share, uint32 shares)
{
	Links links;

	for (uint32 slot = batch->first; slot < batch->end; slot++)
	{
		(void) graph_read_links(graph, slot, &links);
		for (uint32 i = 0; i < links.count; i++)
			if (links.slots[i] % shares == share)
				graph_link(graph, links.slots[i], slot, batch->level);
		CHECK_FOR_INTERRUPTS();
	}
}

/* Every participant runs this.  One that comes late skips the steps that are done. */
static void
link_levels(SideIndex *side, SharedBuild *shared)
{
	Graph *graph = graph_begin(side, side->store.meta.ef_construction);
	HeldCode held = {code_make(side)};
	Batch batch = {shared->nlevels - 1, 0, shared->levels[shared->nlevels - 1].first + 1};
	int joined = BarrierAttach(&shared->barrier);
	uint32 wait_event = compat_wait_event("PushidxBuild");
	int64 linked = 0;

	for (int step = 0; step % 2 == 1 || next_batch(shared, &batch); step++)
	{
		uint32 tasks = step % 2 == 0 ? batch.end - batch.first : shared->shares;
		uint32 task;

		if (step < joined)
			continue;
		while ((task = pg_atomic_fetch_add_u32(&shared->claimed[step % 3], 1)) < tasks)
		{
			if (step % 2 == 0)
				choose_links(graph, shared, &batch, batch.first + task, &held);
			else
				link_back(graph, &batch, task, tasks);
		}
		pg_atomic_write_u32(&shared->claimed[(step + 1) % 3], 0);
		(void) BarrierArriveAndWait(&shared->barrier, wait_event);
		if (step % 2 == 1 && !IsParallelWorker())
			build_report_progress(linked += batch.end - batch.first);
	}
	(void) BarrierDetach(&shared->barrier);
}

void
pushidx_build_main(dsm_segment *segment, shm_toc *toc)
{
	SharedBuild *shared = shm_toc_lookup(toc, SHARED_KEY, false);
	Relation index = index_open(shared->index, RowExclusiveLock);
	SideIndex *side = side_open(index, true);

	build_attach_image(side, shared->image_start, (char *) CACHELINEALIGN(shared->image),
					   shared->image_size);
	link_levels(side, shared);
	index_close(index, RowExclusiveLock);
}

static int
choose_workers(SideIndex *side, const Feed *feed)
{
	Relation heap = RelationIdGetRelation(side->store.rel->rd_index->indrelid);
	int workers = RelationGetParallelWorkers(heap, max_parallel_maintenance_workers);

	RelationClose(heap);
	if (feed->count < MIN_PARALLEL_VECTORS || RelationUsesLocalBuffers(side->store.rel) ||
		!IsUnderPostmaster || IsInParallelMode() || !ActiveSnapshotSet())
		return 0;
	return Min(workers, max_parallel_maintenance_workers);
}

void
hnsw_build(SideIndex *side, Feed *feed)
{
	Relation index = side->store.rel;
	BlockNumber start = RelationGetNumberOfBlocks(index);
	int workers = choose_workers(side, feed);
	ParallelContext *parallel = NULL;
	SharedBuild *shared;
	Size image_size;
	Size size;

	node_reserve(side, feed->count + feed->count / (side->store.meta.m - 1));
	image_size = build_image_size(side, start);
	size = sizeof(SharedBuild) + PG_CACHE_LINE_SIZE + image_size;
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
							.shares = workers > 0 ? 4 * (workers + 1) : 1,
							.image_start = start,
							.image_size = image_size};
	BarrierInit(&shared->barrier, 0);
	for (size_t i = 0; i < lengthof(shared->claimed); i++)
		pg_atomic_init_u32(&shared->claimed[i], 0);
	build_attach_image(side, start, (char *) CACHELINEALIGN(shared->image), image_size);
	store_upper_levels(side, shared, feed->count, store_vectors(side, feed));

	build_enter_phase(PHASE_LINKING, shared->levels[shared->nlevels - 1].end - shared->nlevels);
	if (parallel != NULL)
		LaunchParallelWorkers(parallel);
	link_levels(side, shared);

	if (parallel != NULL)
	{
		WaitForParallelWorkersToFinish(parallel);
		store_write_image(&side->store);
		DestroyParallelContext(parallel);
		ExitParallelMode();
	}
}
