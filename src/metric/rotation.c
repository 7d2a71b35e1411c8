/*
 * rotation.c
 *	  A seeded random rotation, which spreads a vector's length evenly over its elements.
 *
 * Each round flips random signs and applies a Hadamard transform.  That needs a power of
 * two elements, so the rounds take turns on the first and the last so many.
 */
#include <math.h>
#include <stdbool.h>

#include "metric/hash.h"
#include "metric/rotation.h"

#define ROUNDS 3

static void
flip_signs(uint64_t seed, int round, float *vector, int length, float factor)
{
	const float signs[2] = {factor, -factor};

	for (int start = 0; start < length; start += WIDTH_MULTIPLE)
	{
		uint64_t bits = seed_draw(seed, (uint64_t) round << 32 | (uint32_t) start);

		for (int i = 0; i < WIDTH_MULTIPLE; i++)
			vector[start + i] *= signs[(bits >> i) & 1];
	}
}

static inline void
butterflies(float *restrict low, float *restrict high, int count)
{
	for (int i = 0; i < count; i++)
	{
		float sum = low[i] + high[i];

		high[i] = low[i] - high[i];
		low[i] = sum;
	}
}

/* Its own inverse, but for a factor of the length. */
static void
hadamard(float *vector, int length)
{
	for (float *part = vector; part < vector + length; part += 8)
	{
		for (int i = 0; i < 8; i += 2)
			butterflies(part + i, part + i + 1, 1);
		butterflies(part, part + 2, 2);
		butterflies(part + 4, part + 6, 2);
		butterflies(part, part + 4, 4);
	}
	for (int stride = 8; stride < length; stride *= 2)
		for (int start = 0; start < length; start += 2 * stride)
			butterflies(vector + start, vector + start + stride, stride);
}

static void
rotate(uint64_t seed, float *vector, int width, bool undo)
{
	int length = WIDTH_MULTIPLE;
	float factor;

	while (length * 2 <= width)
		length *= 2;
	factor = (float) (1 / sqrt(length));

	for (int step = 0; step < ROUNDS; step++)
	{
		int round = undo ? ROUNDS - 1 - step : step;
		float *part = round % 2 == 0 ? vector : vector + width - length;

		if (undo)
			hadamard(part, length);
		flip_signs(seed, round, part, length, factor);
		if (!undo)
			hadamard(part, length);
	}
}

void
rotation_apply(uint64_t seed, float *vector, int width)
{
	rotate(seed, vector, width, false);
}

void
rotation_undo(uint64_t seed, float *vector, int width)
{
	rotate(seed, vector, width, true);
}
