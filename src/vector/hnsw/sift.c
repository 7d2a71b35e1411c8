/*
 * sift.c
 *	  Finding the nearest of the selected nodes by their sketches, without the graph.
 *
 * One pass makes a hopeful guess at each selected node, one that is very seldom above its score.
 * Of each "run" of consecutive nodes it keeps only the best guess.  The best nodes of the best runs
 * then give a score that the result will certainly reach.  Only a run that may beat that score is
 * guessed at again, and only the nodes that may beat it are read.  So a wider search needs no
 * second pass.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "vector/hnsw/hnsw.h"
#include "vector/index/selection.h"
#include "vector/index/sketches.h"

#define RUN_NODES 16

/* The pass fetches this many sketches while it guesses at as many others. */
#define BATCH_NODES (2 * RUN_NODES)

/* A guess is lowered by this many standard errors. */
#define HOPE 2.75

/* The first limit on the score comes from this many runs for each node that is wanted. */
#define RUNS_PER_WANTED 2

/* Guesses are useless if more than a few, and more than one in so many, prove to be too high. */
#define TOLERATED_SURPRISES 2
#define NODES_PER_SURPRISE 32

#define PREFETCH_AHEAD 4

typedef struct SiftRun
{
	double guess; /* the lowest of its nodes' */
	uint32 best;  /* the node that has that guess */
	uint32 first;
} SiftRun;

/* One search's progress. */
typedef struct Sifting
{
	SideIndex *side;
	const Selection *selection;
	LocalCode local;
	SketchTarget target;
	SiftRun *runs;
	int64 nruns;
	int64 compared;
	int64 surprises; /* nodes that scored below their guesses */
	SketchBatch batches[2];
} Sifting;

/* Fill a batch with the selected nodes from *next on, and start to fetch their sketches. */
static void
fetch_batch(Sifting *sifting, uint32 *next, SketchBatch *batch)
{
	batch->count = selection_list(sifting->selection, next, batch->slots, BATCH_NODES);
	sketches_fetch(sifting->side, batch);
}

/* Guess at a batch, and add its runs. */
static void
add_runs(Sifting *sifting, SketchBatch *batch)
{
	sketches_guess(sifting->side, &sifting->target, batch);
	for (int first = 0; first < batch->count; first += RUN_NODES)
	{
		double lowest = batch->guesses[first];
		int best = first;

		for (int i = first + 1; i < Min(first + RUN_NODES, batch->count); i++)
		{
			best = batch->guesses[i] < lowest ? i : best;
			lowest = Min(batch->guesses[i], lowest);
		}
		sifting->runs[sifting->nruns++] =
			(SiftRun){lowest, batch->slots[best], batch->slots[first]};
	}
}

/* Make the pass over all the selected nodes. */
static Sifting *
begin_sifting(SideIndex *side, const Target *target, const Selection *selection)
{
	Sifting *sifting = palloc0(sizeof(Sifting));
	uint32 next = 0;

	sifting->side = side;
	sifting->selection = selection;
	sifting->local = (LocalCode){target->code, NO_SLOT};
	sifting->target = sketches_make_target(side);
	sifting->runs =
		palloc_extended((selection->count / RUN_NODES + 1) * sizeof(SiftRun), MCXT_ALLOC_HUGE);
	sketches_aim(side, side->space.metric, &target->code, &sifting->target);
	sketch_hope(side->space.width, HOPE, &sifting->target);

	fetch_batch(sifting, &next, &sifting->batches[0]);
	for (int turn = 0; sifting->batches[turn].count > 0; turn ^= 1)
	{
		fetch_batch(sifting, &next, &sifting->batches[turn ^ 1]);
		add_runs(sifting, &sifting->batches[turn]);
		CHECK_FOR_INTERRUPTS();
	}
	return sifting;
}

/* Score those of these nodes whose guesses may earn them a place, and offer the ones with rows. */
static void
compare_nodes(Sifting *sifting, const Scored *guessed, int count, Shortlist *nearest)
{
	SideIndex *side = sifting->side;

	for (int i = -PREFETCH_AHEAD; i < count; i++)
	{
		double score;

		if (i + PREFETCH_AHEAD < count)
			node_prefetch(side, guessed[i + PREFETCH_AHEAD].slot);
		if (i < 0 || !shortlist_admits(nearest, guessed[i].score))
			continue;
		if (node_score_row(side, &sifting->local, guessed[i].slot, &score))
		{
			sifting->compared++;
			sifting->surprises += score < guessed[i].score;
			if (shortlist_admits(nearest, score))
				shortlist_add(nearest, score, guessed[i].slot);
		}
		CHECK_FOR_INTERRUPTS();
	}
}

/* Return a score that enough nodes reach to fill an empty shortlist.  It is left empty. */
static double
find_limit(Sifting *sifting, Shortlist *nearest)
{
	int room = RUNS_PER_WANTED * nearest->capacity;
	Shortlist best = {palloc(room * sizeof(Scored)), 0, room};
	double limit;

	for (const SiftRun *run = sifting->runs; run < sifting->runs + sifting->nruns; run++)
		if (shortlist_admits(&best, run->guess))
			shortlist_add(&best, run->guess, run->best);
	compare_nodes(sifting, best.items, best.count, nearest);
	limit = nearest->count == nearest->capacity ? nearest->items[0].score : INFINITY;
	nearest->count = 0;
	pfree(best.items);
	return limit;
}

/* Guess at a batch of runs again, and compare the nodes whose guesses are within a limit. */
static void
sift_batch(Sifting *sifting, SketchBatch *batch, double limit, Shortlist *nearest)
{
	Scored hopeful[MAX_SKETCH_BATCH];
	int count = 0;

	sketches_fetch(sifting->side, batch);
	sketches_guess(sifting->side, &sifting->target, batch);
	for (int i = 0; i < batch->count; i++)
	{
		hopeful[count] = (Scored){batch->guesses[i], batch->slots[i]};
		count += batch->guesses[i] <= limit;
	}
	compare_nodes(sifting, hopeful, count, nearest);
	batch->count = 0;
}

/* hnsw's SideMethod.sift.  Its progress is a Sifting. */
int
hnsw_sift(SideIndex *side, const Target *target, const Selection *selection, int count,
		  Scored *found, void **progress)
{
	Sifting *sifting = *progress != NULL ? *progress : begin_sifting(side, target, selection);
	Shortlist nearest = {found, 0, count};
	double limit = find_limit(sifting, &nearest);
	SketchBatch *batch = &sifting->batches[0];

	*progress = sifting;
	batch->count = 0;
	for (const SiftRun *run = sifting->runs; run < sifting->runs + sifting->nruns; run++)
	{
		uint32 next = run->first;

		if (run->guess > limit || !shortlist_admits(&nearest, run->guess))
			continue;
		batch->count += selection_list(selection, &next, batch->slots + batch->count, RUN_NODES);
		if (batch->count + RUN_NODES > MAX_SKETCH_BATCH)
			sift_batch(sifting, batch, limit, &nearest);
	}
	sift_batch(sifting, batch, limit, &nearest);
	if (sifting->surprises > TOLERATED_SURPRISES + sifting->compared / NODES_PER_SURPRISE)
		return 0;
	shortlist_sort(&nearest);
	return nearest.count;
}
