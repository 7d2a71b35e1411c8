/*
 * nibbles.c
 *	  Reducing codes to four bits an element, packing them, and judging their scores.
 */
#include <math.h>
#include <string.h>

#include "vector/math/nibbles.h"

/* The standard deviation of the normal distribution that nibble_levels suit. */
#define LEVELS_DEVIATION 46.5

/* Set a reduced code's "fine" part, which adds nothing to the coarse one. */
static void
clear_low(int width, Code *reduced)
{
	memset(reduced->low, 0, width);
	reduced->fine = (Fine){reduced->coarse.squares, reduced->coarse.error};
}

/* Round each element of a fine code to the nearest level, where "unit" is what 1 is worth in it. */
static void
choose_levels(int width, const Code *whole, double unit, int8_t *restrict levels)
{
	const int8_t *restrict high = whole->high;
	const int8_t *restrict low = whole->low;
	int16_t limits[NIBBLE_LEVELS];

	for (int j = 1; j < NIBBLE_LEVELS; j++)
		limits[j] = (int16_t) fmax(
			fmin((nibble_levels[j - 1] + nibble_levels[j]) * unit * LOW_STEPS / 2, INT16_MAX),
			INT16_MIN);
	for (int i = 0; i < width; i++)
	{
		int16_t value = (int16_t) (high[i] * LOW_STEPS + low[i]);
		int8_t number = 0;

		for (int j = 1; j < NIBBLE_LEVELS; j++)
			number = (int8_t) (number + (value > limits[j]));
		levels[i] = number;
	}
	for (int i = 0; i < width; i++)
		levels[i] = nibble_levels[levels[i]];
}

/* Make a reduced code from a whole one.  The two must not share their bytes. */
void
nibbles_reduce(int width, const Code *whole, Code *reduced)
{
	double length = sqrt(whole->fine.squares);
	double squares;
	double product;
	double factor;

	choose_levels(width, whole, length / sqrt(width) / LEVELS_DEVIATION, reduced->high);
	squares = reduced->coarse.squares = kernel->dot(reduced->high, reduced->high, width);
	product = kernel->dot(reduced->high, whole->high, width) +
			  (double) kernel->dot(reduced->high, whole->low, width) / LOW_STEPS;

	/* Times this factor, the whole code is as long as the levels are. */
	factor = length > 0 ? sqrt(squares) / length : 0;
	reduced->coarse.scale = length > 0 ? whole->coarse.scale / factor : 0;
	reduced->coarse.error = (float) ((sqrt(2 * fabs(squares - factor * product) + squares * 1e-12) +
									  factor * whole->fine.error) *
									 ROUND_UP);
	clear_low(width, reduced);
}

/* Could reducing have produced this code?  Its error cannot be verified without the vector. */
bool
nibbles_are_sound(int width, const Code *reduced)
{
	const Coarse *coarse = &reduced->coarse;

	for (int i = 0; i < width; i++)
		if (reduced->low[i] != 0 ||
			memchr(nibble_levels, (uint8_t) reduced->high[i], NIBBLE_LEVELS) == NULL)
			return false;
	return coarse->scale >= 0 && coarse->scale <= MAX_SCALE &&
		   coarse->squares == kernel->dot(reduced->high, reduced->high, width) &&
		   coarse->error > 0 && coarse->error < 2 * sqrt(coarse->squares) &&
		   reduced->fine.squares == coarse->squares && reduced->fine.error == coarse->error;
}

static inline int
number_of_level(int8_t level)
{
	uint8_t number = 0;

	for (int j = 1; j < NIBBLE_LEVELS; j++)
		number += level >= nibble_levels[j];
	return number;
}

void
nibbles_pack(int width, const Code *reduced, uint8_t *restrict nibbles)
{
	const int8_t *restrict high = reduced->high;

	for (int i = 0; i < width / 2; i++)
		nibbles[i] =
			(uint8_t) (number_of_level(high[i]) | number_of_level(high[i + width / 2]) << 4);
}

/* Fill in the rest of a reduced code whose "coarse" is set. */
void
nibbles_unpack(int width, const uint8_t *restrict nibbles, Code *reduced)
{
	int8_t *restrict high = reduced->high;

	for (int i = 0; i < width / 2; i++)
	{
		high[i] = nibble_levels[nibbles[i] & 15];
		high[i + width / 2] = nibble_levels[nibbles[i] >> 4];
	}
	clear_low(width, reduced);
}

/*
 * Estimate a vector's score with a target, given the score of its reduced code.
 *
 * The code is the vector turned by a small angle, in a direction that the rotation has made random.
 * So the code's product with the target is less than the vector's by the cosine of that angle.  The
 * part of the target that is at right angles to the code adds noise.
 */
Estimate
nibbles_estimate(const Space *space, const Code *target, const Coarse *reduced, double score)
{
	double target_squares = coarse_squared_length(&target->coarse);
	double squares = coarse_squared_length(reduced);
	double weight = space->metric == METRIC_IP ? 1 : 2;
	double product = space->metric == METRIC_IP ? -score : (target_squares + squares - score) / 2;
	double across = target_squares - (squares > 0 ? product / squares * product : 0);
	double shortfall = (double) reduced->error * reduced->error / (2.0 * reduced->squares);

	return (Estimate){score - weight * shortfall * product,
					  weight * reduced->scale * reduced->error *
						  sqrt(fmax(across, 0) / space->width)};
}
