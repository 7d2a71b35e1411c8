/*
 * candidates.c
 *	  The rows that a ranking has yet to return, as a queue with the lowest lower bound first.
 *
 * When the heap of candidates fills work_mem, it is written to the file in order, as a "run".  Only
 * the first candidate that is left of each run is then kept in memory, in a second heap.  Neither
 * tuplesort nor tuplestore would do, since candidates are added while others are being taken.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/buffile.h"
#include "utils/memdebug.h"

#include "vector/am/candidates.h"

/* The memory that a candidate takes, with the allocator's header. */
#define CANDIDATE_SPACE (sizeof(Candidate) + 16)

/* The file has the part of each candidate from its neighbour on. */
#define RECORD_SIZE (sizeof(Candidate) - offsetof(Candidate, neighbor))

typedef struct FilePosition
{
	int segment;
	off_t offset;
} FilePosition;

/* What is left of a run.  It begins with a Candidate, so that it compares as one. */
typedef struct SpilledRun
{
	Candidate first;
	FilePosition rest;
	int64 left; /* how many candidates lie there */
} SpilledRun;

struct Candidates
{
	MemoryContext context;
	pairingheap heap; /* of Candidates */
	int64 count;	  /* in that heap */
	pairingheap runs; /* of SpilledRuns */
	BufFile *file;	  /* NULL until the first run is written */
	FilePosition end;
};

/*
 * Compare two candidates.  A pairing heap returns its greatest element first, so the nearer
 * candidate counts as the greater.  Among ties, zero vectors and NULLs go last, and a candidate
 * that needs no more work goes first.
 */
static int
compare_candidates(const pairingheap_node *x, const pairingheap_node *y, void *arg)
{
	const Neighbor *a = &((const Candidate *) x)->neighbor;
	const Neighbor *b = &((const Candidate *) y)->neighbor;

	if (a->bounds.lower != b->bounds.lower)
		return a->bounds.lower < b->bounds.lower ? 1 : -1;
	if (a->odd != b->odd)
		return (int) b->odd - (int) a->odd;
	return (int) a->precision - (int) b->precision;
}

/* Make an empty queue in this context, to which its candidates must belong too. */
Candidates *
candidates_begin(MemoryContext context)
{
	Candidates *queue = MemoryContextAlloc(context, sizeof(Candidates));

	*queue = (Candidates){.context = context,
						  .heap.ph_compare = compare_candidates,
						  .runs.ph_compare = compare_candidates};
	return queue;
}

static void
seek(Candidates *queue, FilePosition position)
{
	if (BufFileSeek(queue->file, position.segment, position.offset, SEEK_SET) != 0)
		ereport(ERROR, (errcode_for_file_access(),
						errmsg("could not seek in a vector search's temporary file")));
}

/* Read a run's next candidate and put the run in its heap, or free the run if it is used up. */
static void
advance_run(Candidates *queue, SpilledRun *run)
{
	if (run->left-- == 0)
	{
		pfree(run);
		return;
	}
	seek(queue, run->rest);
	if (BufFileRead(queue->file, (char *) &run->first + offsetof(Candidate, neighbor),
					RECORD_SIZE) != RECORD_SIZE)
		ereport(ERROR, (errcode_for_file_access(),
						errmsg("could not read from a vector search's temporary file")));
	BufFileTell(queue->file, &run->rest.segment, &run->rest.offset);
	pairingheap_add(&queue->runs, &run->first.node);
}

/* Empty the heap into a new run. */
static void
spill(Candidates *queue)
{
	MemoryContext caller = MemoryContextSwitchTo(queue->context);
	SpilledRun *run = palloc(sizeof(SpilledRun));

	if (queue->file == NULL)
		queue->file = BufFileCreateTemp(false);
	*run = (SpilledRun){.rest = queue->end, .left = queue->count};
	seek(queue, queue->end);
	for (; queue->count > 0; queue->count--)
	{
		char *candidate = (char *) pairingheap_remove_first(&queue->heap);

		VALGRIND_MAKE_MEM_DEFINED(candidate, sizeof(Candidate));
		BufFileWrite(queue->file, candidate + offsetof(Candidate, neighbor), RECORD_SIZE);
		pfree(candidate);
		CHECK_FOR_INTERRUPTS();
	}
	BufFileTell(queue->file, &queue->end.segment, &queue->end.offset);
	advance_run(queue, run);
	MemoryContextSwitchTo(caller);
}

/* Add a candidate.  The queue takes it over, and may free it at once. */
void
candidates_add(Candidates *queue, Candidate *candidate)
{
	pairingheap_add(&queue->heap, &candidate->node);
	if (unlikely(++queue->count * CANDIDATE_SPACE > (uint64) work_mem * 1024))
		spill(queue);
}

/* Does the first candidate come from a run? */
static inline bool
run_is_first(const Candidates *queue)
{
	return unlikely(!pairingheap_is_empty(&queue->runs)) &&
		   (pairingheap_is_empty(&queue->heap) ||
			compare_candidates(queue->runs.ph_root, queue->heap.ph_root, NULL) > 0);
}

/* Return the first candidate, or NULL if there is none.  It lasts until the queue is changed. */
const Candidate *
candidates_first(const Candidates *queue)
{
	return (const Candidate *) (run_is_first(queue) ? queue->runs.ph_root : queue->heap.ph_root);
}

/* Remove the first candidate, which must exist.  The caller must free it or add it to a queue. */
Candidate *
candidates_take(Candidates *queue)
{
	Candidate *candidate;
	SpilledRun *run;

	if (!run_is_first(queue))
	{
		queue->count--;
		return (Candidate *) pairingheap_remove_first(&queue->heap);
	}
	run = (SpilledRun *) pairingheap_remove_first(&queue->runs);
	candidate = MemoryContextAlloc(queue->context, sizeof(Candidate));
	*candidate = run->first;
	advance_run(queue, run);
	return candidate;
}

/* Remove the queue's file.  Its memory goes with its context. */
void
candidates_end(Candidates *queue)
{
	if (queue->file != NULL)
		BufFileClose(queue->file);
}
