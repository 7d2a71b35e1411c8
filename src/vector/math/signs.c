/*
 * signs.c
 *	  One bit for each element: a first guess at which vectors of a list are worth comparing.
 */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "vector/math/signs.h"

/*
 * signs_guess() lowers each estimated score by this many standard errors, so that a near vector is
 * seldom passed over.
 */
#define CONFIDENCE 2.2

/*
 * Store a vector's signs and factors, relative to its centroid, at a position of a block.  "work"
 * has room for two points.
 */
void
signs_encode(const Space *space, const Code *code, const Code *centroid, double *work,
			 SignBlock *block, int position)
{
	int width = space->width;
	int shift = position / GROUP_BYTES * 4;
	uint8_t *byte = block->signs + position % GROUP_BYTES;
	double *rest = work;
	double *centre = work + width;
	double squares[GROUP_DIMS] = {0};
	double magnitudes[GROUP_DIMS] = {0};
	double shifts[GROUP_DIMS] = {0};
	double length2;
	double magnitude;
	double weight;
	double excess;

	memset(work, 0, 2 * (size_t) width * sizeof(double));
	code_add_to_point(space, code, 1, rest);
	code_add_to_point(space, centroid, 1, centre);
	for (int i = 0; i < width; i += GROUP_DIMS, byte += GROUP_BYTES)
	{
		int bits = 0;

		for (int j = 0; j < GROUP_DIMS; j++)
		{
			double value = rest[i + j] - centre[i + j];
			double sign = copysign(1, value);

			bits |= (sign > 0) << j;
			squares[j] += value * value;
			magnitudes[j] += sign * value;
			shifts[j] += sign * centre[i + j];
		}
		*byte = (uint8_t) ((*byte & ~(15 << shift)) | bits << shift);
	}

	length2 = squares[0] + squares[1] + squares[2] + squares[3];
	magnitude = magnitudes[0] + magnitudes[1] + magnitudes[2] + magnitudes[3];
	weight = magnitude > 0 ? length2 / magnitude : 0;
	excess = width * weight * weight - length2;

	/*
	 * A squared distance has twice the inner product in it.  That product is with the target less
	 * the centroid, and the centroid's term goes in "bases".
	 */
	if (space->metric != METRIC_IP)
		weight *= 2;
	block->weights[position] = weight;
	block->spreads[position] =
		(space->metric != METRIC_IP ? 2 : 1) * sqrt((excess > 0 ? excess : 0) / (width - 1));
	block->bases[position] =
		space->metric != METRIC_IP
			? length2 + weight * (shifts[0] + shifts[1] + shifts[2] + shifts[3])
			: 0;
}

/* Fill in the tables for a target. */
void
signs_make_tables(const Space *space, const Code *target, SignTables *tables)
{
	const int8_t *high = target->high;
	uint8_t *entry = tables->entries;
	int widest = 1;
	int total = 0;
	int factor;

	for (int i = 0; i < space->width; i += GROUP_DIMS)
	{
		int range = abs(high[i]) + abs(high[i + 1]) + abs(high[i + 2]) + abs(high[i + 3]);

		widest = range > widest ? range : widest;
		total += range;
	}

	/* An entry is the sum of the magnitudes whose sign agrees with the pattern's. */
	factor = (UINT8_MAX << 16) / widest;
	for (int i = 0; i < space->width; i += GROUP_DIMS, entry += GROUP_BYTES)
	{
		int sums[GROUP_BYTES] = {0};

		for (int j = 0; j < GROUP_DIMS; j++)
			sums[0] += high[i + j] < 0 ? -high[i + j] : 0;
		for (int j = 0; j < GROUP_DIMS; j++)
			for (int pattern = 0; pattern < 1 << j; pattern++)
				sums[pattern | 1 << j] = sums[pattern] + high[i + j];
		for (int pattern = 0; pattern < GROUP_BYTES; pattern++)
			entry[pattern] = (uint8_t) ((sums[pattern] * factor + (1 << 15)) >> 16);
	}
	tables->step = 2 * target->coarse.scale * (1 << 16) / factor;
	tables->squares = coarse_squared_length(&target->coarse);

	/* The target's own bytes, and the entries, are rounded too, so allow for their errors. */
	tables->origin = -target->coarse.scale * total +
					 CONFIDENCE * (target->coarse.scale * target->coarse.error +
								   tables->step * sqrt(space->width / (12.0 * GROUP_DIMS)));
}

static inline double
lesser(double a, double b)
{
	return a < b ? a : b;
}

/*
 * Compute for each position of a block a score that its vector is unlikely to beat, given the
 * target's score with the centroid, and return the least.  A position whose bit is not set in
 * "members" gets infinity.
 */
double
signs_guess(const Space *space, const SignBlock *block, uint32_t members, const SignTables *tables,
			double centroid_score, double *restrict guesses)
{
	double squares = space->metric == METRIC_IP ? tables->squares : centroid_score;
	double reach = CONFIDENCE * sqrt(squares > 0 ? squares : 0);
	double origin = tables->origin;
	double step = tables->step;
	uint32_t sums[BLOCK_VECTORS];
	double least[BLOCK_VECTORS / 4];

	kernel->scan(block->signs, tables->entries, space->width / GROUP_DIMS, sums);
	for (int i = 0; i < BLOCK_VECTORS; i++)
		guesses[i] = centroid_score + block->bases[i] -
					 block->weights[i] * ((int32_t) sums[i] * step + origin) -
					 block->spreads[i] * reach;
	for (uint32_t vacant = ~members; vacant != 0; vacant &= vacant - 1)
		guesses[__builtin_ctz(vacant)] = INFINITY;

	/* A tournament, unlike a running minimum, vectorises. */
	for (int i = 0; i < 8; i++)
		least[i] =
			lesser(lesser(guesses[i], guesses[i + 8]), lesser(guesses[i + 16], guesses[i + 24]));
	for (int i = 0; i < 2; i++)
		least[i] = lesser(lesser(least[i], least[i + 2]), lesser(least[i + 4], least[i + 6]));
	return lesser(least[0], least[1]);
}
