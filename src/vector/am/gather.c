/*
 * gather.c
 *	  Reading a table's rows into a build's input, with parallel workers if they would help.
 *
 * As in the server's own builds, each process sorts the rows that it has read, and the leader
 * merges their files.  Only the leader writes to the index.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/index.h"
#include "miscadmin.h"
#include "optimizer/clauses.h"
#include "optimizer/paths.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "vector/am/gather.h"
#include "vector/index/insert.h"

enum
{
	KEY_SHARED = 1,
	KEY_SCAN,
	KEY_SORT,
	NUM_KEYS = KEY_SORT
};

/* What one process has read. */
typedef struct Share
{
	InputCounts tally;
	IndexBuildResult result;
	bool broken_hot_chain;
} Share;

/* What the leader and its workers share.  Each process writes only its own Share. */
typedef struct SharedGathering
{
	Oid heap;
	Oid index;
	bool concurrent;
	int processes;						 /* at most */
	Share shares[FLEXIBLE_ARRAY_MEMBER]; /* the leader's first */
} SharedGathering;

extern PGDLLEXPORT void pushidx_gather_main(dsm_segment *segment, shm_toc *toc);

/* The callback of the table scan: add a row to the input, unless Gathering.claim takes the row. */
static void
add_row(Relation index, ItemPointer tid, Datum *values, bool *isnull, bool live, void *arg)
{
	Gathering *gathering = arg;
	MemoryContext caller = MemoryContextSwitchTo(gathering->row_context);

	if (isnull[0])
		input_add_null(gathering->input, tid);
	else
	{
		Vector vector = side_read_vector(gathering->side, values[0]);
		RowKeys keys = keys_of_row(index, values, isnull);

		if (gathering->claim == NULL || !gathering->claim(gathering->claim_arg, tid, vector, &keys))
			input_add(gathering->input, gathering->side, tid, vector, &keys, live);
	}
	gathering->result.index_tuples++;
	MemoryContextSwitchTo(caller);
	MemoryContextReset(gathering->row_context);
}

/* Read this process's part of a parallel scan, or the whole table if "scan" is NULL. */
static void
read_rows(Gathering *gathering, TableScanDesc scan)
{
	MemoryContext caller = CurrentMemoryContext;

	gathering->row_context =
		AllocSetContextCreate(caller, "pushidx build row", ALLOCSET_DEFAULT_SIZES);

	/* The scan leaves expression states in the IndexInfo, which outlives the build. */
	MemoryContextSwitchTo(GetMemoryChunkContext(gathering->info));
	gathering->result.heap_tuples =
		table_index_build_scan(gathering->heap, gathering->side->store.rel, gathering->info, true,
							   !IsParallelWorker(), add_row, gathering, scan);
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(gathering->row_context);
}

/* In the leader or a worker: read and sort a part of the table, and report it in shared memory. */
static void
read_share(Gathering part, shm_toc *toc)
{
	SharedGathering *shared = shm_toc_lookup(toc, KEY_SHARED, false);
	SortCoordinateData coordinate = {true, -1, shm_toc_lookup(toc, KEY_SORT, false)};

	part.input = input_begin(&coordinate, shared->processes);
	read_rows(&part, table_beginscan_parallel(part.heap, shm_toc_lookup(toc, KEY_SCAN, false)));
	shared->shares[ParallelWorkerNumber + 1] =
		(Share){input_hand_over(part.input), part.result, part.info->ii_BrokenHotChain};
}

/*
 * The entry point of a parallel worker that reads the table.  The leader has stronger locks, which
 * do not keep its own workers out.
 */
void
pushidx_gather_main(dsm_segment *segment, shm_toc *toc)
{
	SharedGathering *shared = shm_toc_lookup(toc, KEY_SHARED, false);
	Relation heap = table_open(shared->heap, AccessShareLock);
	Relation index = index_open(shared->index, AccessShareLock);
	Gathering part = {heap, BuildIndexInfo(index), side_open(index, true)};

	part.info->ii_Concurrent = shared->concurrent;
	tuplesort_attach_shared(shm_toc_lookup(toc, KEY_SORT, false), segment);
	read_share(part, toc);
	index_close(index, AccessShareLock);
	table_close(heap, AccessShareLock);
}

/* Return how many parallel workers a build on this table may use, for any of its work. */
static int
allowed_workers(Relation heap)
{
	int asked = RelationGetParallelWorkers(heap, -1);

	if (RelationUsesLocalBuffers(heap) || !IsUnderPostmaster || IsInParallelMode() ||
		!ActiveSnapshotSet())
		return 0;
	return asked < 0 ? max_parallel_maintenance_workers
					 : Min(asked, max_parallel_maintenance_workers);
}

/*
 * Is the table large enough for a parallel scan, and are the index's expressions parallel safe?
 * The planner's own test would overlook that most of the table may be TOASTed.
 */
static bool
suits_parallel_scan(Relation heap, const IndexInfo *info)
{
	PlannerInfo *root = makeNode(PlannerInfo);
	uint64 blocks = RelationGetNumberOfBlocks(heap);

	/* TRUNCATE empties the TOAST table only later, and gives us dummy expressions. */
	if (blocks == 0)
		return false;
	if (OidIsValid(heap->rd_rel->reltoastrelid))
	{
		Relation toast = table_open(heap->rd_rel->reltoastrelid, AccessShareLock);

		blocks += RelationGetNumberOfBlocks(toast);
		table_close(toast, AccessShareLock);
	}
	root->glob = makeNode(PlannerGlobal);
	return blocks >= (uint64) min_parallel_table_scan_size &&
		   is_parallel_safe(root, (Node *) list_make2(info->ii_Expressions, info->ii_Predicate));
}

static void *
add_chunk(ParallelContext *parallel, uint64 key, Size size)
{
	void *chunk = shm_toc_allocate(parallel->toc, size);

	shm_toc_insert(parallel->toc, key, chunk);
	return chunk;
}

/*
 * Start the parallel scan.  This leaves gathering->parallel NULL if no shared memory, or no worker,
 * can be had.
 */
static void
launch_workers(Gathering *gathering, int workers, Snapshot snapshot)
{
	Size shared_size = sizeof(SharedGathering) + (workers + 1) * sizeof(Share);
	Size scan_size = table_parallelscan_estimate(gathering->heap, snapshot);
	Size sort_size = tuplesort_estimate_shared(workers + 1);
	ParallelContext *parallel;

	EnterParallelMode();
	parallel = gathering->parallel =
		CreateParallelContext("pushidx", "pushidx_gather_main", workers);
	shm_toc_estimate_chunk(&parallel->estimator, shared_size);
	shm_toc_estimate_chunk(&parallel->estimator, scan_size);
	shm_toc_estimate_chunk(&parallel->estimator, sort_size);
	shm_toc_estimate_keys(&parallel->estimator, NUM_KEYS);
	InitializeParallelDSM(parallel);
	if (parallel->seg == NULL)
	{
		gather_end(gathering);
		return;
	}
	*(SharedGathering *) add_chunk(parallel, KEY_SHARED, shared_size) = (SharedGathering){
		RelationGetRelid(gathering->heap), RelationGetRelid(gathering->side->store.rel),
		gathering->info->ii_Concurrent, workers + 1};
	table_parallelscan_initialize(gathering->heap, add_chunk(parallel, KEY_SCAN, scan_size),
								  snapshot);
	tuplesort_initialize_shared(add_chunk(parallel, KEY_SORT, sort_size), workers + 1,
								parallel->seg);
	LaunchParallelWorkers(parallel);
	if (parallel->nworkers_launched == 0)
		gather_end(gathering);
}

/*
 * In the leader: read a share, wait for the workers, and make an input that merges all the shares.
 */
static void
read_with_workers(Gathering *gathering)
{
	ParallelContext *parallel = gathering->parallel;
	SharedGathering *shared = shm_toc_lookup(parallel->toc, KEY_SHARED, false);
	SortCoordinateData coordinate = {false, parallel->nworkers_launched + 1,
									 shm_toc_lookup(parallel->toc, KEY_SORT, false)};

	read_share(*gathering, parallel->toc);

	/* This waits until the workers have exited, so that the method can launch as many again. */
	ReinitializeParallelDSM(parallel);

	gathering->input = input_begin(&coordinate, 1);
	for (int i = 0; i < coordinate.nParticipants; i++)
	{
		const Share *share = &shared->shares[i];

		input_take_over(gathering->input, share->tally);
		gathering->result.heap_tuples += share->result.heap_tuples;
		gathering->result.index_tuples += share->result.index_tuples;
		gathering->info->ii_BrokenHotChain |= share->broken_hot_chain;
	}
}

/* Read the whole table, and set gathering->input and gathering->result. */
void
gather_rows(Gathering *gathering)
{
	int workers = allowed_workers(gathering->heap);
	Snapshot snapshot = NULL;

	if (workers > 0 && gathering->claim == NULL &&
		suits_parallel_scan(gathering->heap, gathering->info))
	{
		if (gathering->info->ii_Concurrent)
			snapshot = RegisterSnapshot(GetTransactionSnapshot());
		launch_workers(gathering, workers, snapshot != NULL ? snapshot : SnapshotAny);
	}
	if (gathering->parallel != NULL)
		read_with_workers(gathering);
	else
	{
		gathering->input = input_begin(NULL, 1);
		read_rows(gathering, NULL);
	}
	UnregisterSnapshot(snapshot);
	gathering->input->workers = workers;
}

/*
 * Leave parallel mode, if gather_rows() entered it.  Call this only after the input has ended, as
 * the workers' files are removed.
 */
void
gather_end(Gathering *gathering)
{
	if (gathering->parallel == NULL)
		return;
	DestroyParallelContext(gathering->parallel);
	ExitParallelMode();
	gathering->parallel = NULL;
}
