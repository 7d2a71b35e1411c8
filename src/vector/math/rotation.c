/*
 * rotation.c
 *	  A seeded random rotation, which spreads a vector's length evenly over its elements.
 *
 * Each round flips random signs and applies a Hadamard transform.  The transform needs a power of
 * two elements, so the rounds take turns on the longest such prefix and suffix of the vector.
 */
#include <math.h>
#include <stdbool.h>
#include <stddef.h>

#include "vector/math/hash.h"
#include "vector/math/rotation.h"

#define ROUNDS 3

/* Four floats, which every processor that we know of keeps in one register. */
typedef float Quad __attribute__((vector_size(16), aligned(4), may_alias));

#define SIGN(bits, n) (((bits) >> (n)) % 2 ? -1.0F : 1.0F)
#define SIGNS(bits)                                                                                \
	{                                                                                              \
		SIGN(bits, 0), SIGN(bits, 1), SIGN(bits, 2), SIGN(bits, 3)                                 \
	}
#define FOUR_SIGNS(bits) SIGNS(bits), SIGNS((bits) + 1), SIGNS((bits) + 2), SIGNS((bits) + 3)

static const Quad signs[16] = {FOUR_SIGNS(0), FOUR_SIGNS(4), FOUR_SIGNS(8), FOUR_SIGNS(12)};

/* Multiply each element by "factor" and by a sign that follows from the seed and the round. */
static void
flip_signs(uint64_t seed, int round, Quad *quads, int length, float factor)
{
	for (int start = 0; start < length; start += WIDTH_MULTIPLE)
	{
		uint64_t bits = seed_draw(seed, (uint64_t) round << 32 | (uint32_t) start);

		for (int i = 0; i < WIDTH_MULTIPLE; i += 4)
			*quads++ *= signs[bits >> i & 15] * factor;
	}
}

/* The first two stages of the transform, which stay within one quad. */
static inline Quad
mix_within(Quad x)
{
	x = (Quad){x[1], x[0], x[3], x[2]} + x * (Quad){1, -1, 1, -1};
	return (Quad){x[2], x[3], x[0], x[1]} + x * (Quad){1, 1, -1, -1};
}

/* Two stages of the transform at once, across four quads. */
static inline void
mix_four(Quad *out, size_t stride, Quad a, Quad b, Quad c, Quad d)
{
	out[0] = (a + b) + (c + d);
	out[stride] = (a - b) + (c - d);
	out[2 * stride] = (a + b) - (c + d);
	out[3 * stride] = (a - b) - (c - d);
}

/* Apply the Hadamard transform in place.  It is its own inverse, but for a factor of the length. */
static void
hadamard(Quad *quads, int length)
{
	size_t count = length / 4;
	size_t stride = 4;

	for (Quad *at = quads; at < quads + count; at += 4)
		mix_four(at, 1, mix_within(at[0]), mix_within(at[1]), mix_within(at[2]), mix_within(at[3]));
	for (; 4 * stride <= count; stride *= 4)
		for (Quad *part = quads; part < quads + count; part += 4 * stride)
			for (Quad *at = part; at < part + stride; at++)
				mix_four(at, stride, at[0], at[stride], at[2 * stride], at[3 * stride]);
	for (Quad *at = quads; at + stride < quads + count; at++)
	{
		Quad sum = at[0] + at[stride];

		at[stride] = at[0] - at[stride];
		at[0] = sum;
	}
}

/* Rotate a vector in place, or undo that by taking the steps in reverse. */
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
		Quad *part = (Quad *) (round % 2 == 0 ? vector : vector + width - length);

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
