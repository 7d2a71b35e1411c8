/*
 * fit.c
 *	  Choosing centroids: Lloyd's k-means, over the codes of the input's first vectors.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "base/local.h"
#include "vector/index/input.h"
#include "vector/index/progress.h"
#include "vector/ivf/ivf.h"

#define SAMPLES_PER_LIST 32
#define ITERATIONS 6

/* The profile "fast" takes this many times as many samples. */
#define FAST_SAMPLES_FACTOR 3

/*
 * The vectors that k-means runs over.  The codes that fit in memory are kept, and the others are
 * encoded again in each pass.
 */
typedef struct Sample
{
	SideIndex *side;
	BuildInput *input;
	int64 count;
	int64 room;	   /* for this many codes */
	int64 encoded; /* codes that are kept so far */
	Code *codes;
	Code spare; /* for a code that is not kept */
} Sample;

/* Return the code of the nth vector.  After input_rewind(), call this for each n in turn from 0. */
static const Code *
sample_next(Sample *sample, int64 n)
{
	ItemPointerData tid;
	const float *vector = input_next(sample->input, &tid);
	Code *code = &sample->spare;

	if (n < sample->encoded)
		return &sample->codes[n];
	if (n < sample->room)
	{
		code = &sample->codes[sample->encoded++];
		*code = code_make(sample->side);
	}
	code_encode(&sample->side->space, vector, code);
	return code;
}

/*
 * Return the number of the centroid that is nearest to a code.  A vector that is less than half-way
 * from one centroid to another need not be compared with the other.
 */
int
ivf_nearest(const SideIndex *side, const Centroids *centroids, const Code *code)
{
	double least = ivf_separation(side->space.width, code, &centroids->codes[0]);
	int nearest = 0;

	for (int i = 1; i < centroids->count; i++)
	{
		double score;

		if (centroids->skip_below != NULL &&
			least < centroids->skip_below[nearest * centroids->count + i])
			continue;
		score = ivf_separation(side->space.width, code, &centroids->codes[i]);
		if (score < least)
		{
			least = score;
			nearest = i;
		}
	}
	return nearest;
}

/* Fill in skip_below for each pair of centroids i < j.  ivf_nearest() reads no other elements. */
static void
measure_centroids(const SideIndex *side, Centroids *centroids)
{
	const Code *codes = centroids->codes;

	for (int i = 0; i < centroids->count && centroids->skip_below != NULL; i++)
	{
		for (int j = i + 1; j < centroids->count; j++)
			centroids->skip_below[i * centroids->count + j] =
				ivf_separation(side->space.width, &codes[i], &codes[j]) / 4;
		CHECK_FOR_INTERRUPTS();
	}
}

/*
 * Take the first distinct vectors, which are as good as random, as centroids.  Returns how many
 * there are, up to "count".
 */
static int
choose_starts(SideIndex *side, BuildInput *input, Code *centroids, int count)
{
	uint64 last_hash = 0;
	int chosen = 0;

	input_rewind(input, false);
	for (int64 n = 0; n < input->counts.live && chosen < count; n++)
	{
		ItemPointerData tid;
		const float *vector = input_next(input, &tid);

		if (n > 0 && input->hash == last_hash)
			continue;
		last_hash = input->hash;
		centroids[chosen] = code_make(side);
		code_encode(&side->space, vector, &centroids[chosen++]);
	}
	return chosen;
}

/* Move each centroid to the mean of the samples that are nearest to it, if there are any. */
static void
iterate(Sample *sample, Centroids *centroids, double *sums, int64 *members)
{
	int count = centroids->count;
	const Space *space = &sample->side->space;
	Size width = space->width;

	memset(sums, 0, count * width * sizeof(double));
	memset(members, 0, count * sizeof(int64));
	input_rewind(sample->input, false);
	for (int64 n = 0; n < sample->count; n++)
	{
		const Code *code = sample_next(sample, n);
		int list = ivf_nearest(sample->side, centroids, code);

		code_add_to_point(space, code, 1, sums + list * width);
		members[list]++;
	}

	for (int list = 0; list < count; list++)
	{
		if (members[list] == 0)
			continue;
		code_from_point(space, sums + list * width, &centroids->codes[list]);
		centroids->codes[list].coarse.scale /= (double) members[list];
	}
	measure_centroids(sample->side, centroids);
}

/*
 * Return up to "count" centroids for the input's live vectors.  The result does not depend on
 * maintenance_work_mem, but this raises an error if that setting is too low.
 */
Centroids
ivf_fit(SideIndex *side, BuildInput *input, int count)
{
	int64 width = side->space.width;
	int64 code_size = 4 * width + (int64) sizeof(Code); /* as palloc may round it */

	/* With few dimensions for so many lists, skip_below would be large and save little. */
	int64 table_size = 2 * (int64) count <= width ? (int64) sizeof(double) * count * count : 0;
	int64 needed = count * (code_size + width * (int64) sizeof(double)) + table_size;
	int64 spare = (int64) maintenance_work_mem * 1024 / 16 * METHOD_SHARE - needed;
	int64 per_list = side->store.meta.profile == PROFILE_FAST
						 ? FAST_SAMPLES_FACTOR * SAMPLES_PER_LIST
						 : SAMPLES_PER_LIST;
	Sample sample = {side, input, Min(input->counts.live, count * per_list)};
	Centroids centroids = {0, palloc(count * sizeof(Code))};
	MemoryContext context = CHILD_CONTEXT("pushidx fit");
	MemoryContext caller;
	double *sums;
	int64 *members;

	if (spare < 0)
		ereport(ERROR, (errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
						errmsg("fitting %d lists needs a maintenance_work_mem of %d MB", count,
							   (int) (needed / METHOD_SHARE * 16 >> 20) + 1),
						errhint("Raise it, or ask for fewer lists.")));
	centroids.count = choose_starts(side, input, centroids.codes, count);
	if (table_size > 0)
		centroids.skip_below = palloc_extended(table_size, MCXT_ALLOC_HUGE);
	measure_centroids(side, &centroids);

	caller = MemoryContextSwitchTo(context);
	sums = palloc_extended(count * width * sizeof(double), MCXT_ALLOC_HUGE);
	members = palloc(count * sizeof(int64));
	sample.room = Min(sample.count, spare / code_size);
	sample.codes = palloc(sample.room * sizeof(Code));
	sample.spare = code_make(side);

	progress_enter_phase(PHASE_FITTING, ITERATIONS * sample.count);
	for (int i = 0; i < ITERATIONS; i++)
	{
		iterate(&sample, &centroids, sums, members);
		progress_report((i + 1) * sample.count);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
	return centroids;
}
