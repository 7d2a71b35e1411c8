/*
 * distance.c
 *	  True distances between vectors of floats.
 */
#include <math.h>
#include <stdbool.h>
#include <string.h>

#include "vector/math/distance.h"
#include "vector/math/hash.h"

/* Independent sums, which a compiler can keep in vector registers without reordering. */
#define LANES 8

static inline double
term(float a, float b, bool difference)
{
	return difference ? ((double) a - b) * ((double) a - b) : (double) a * b;
}

/* Sum the squared differences of the elements, or else their products. */
static inline double
sum_terms(const float *a, const float *b, int dims, bool difference)
{
	double lanes[LANES] = {0};
	double sum = 0;
	int i = 0;

	for (; i + LANES <= dims; i += LANES, a += LANES, b += LANES)
		for (int lane = 0; lane < LANES; lane++)
			lanes[lane] += term(a[lane], b[lane], difference);
	for (; i < dims; i++)
		sum += term(*a++, *b++, difference);
	for (int lane = 0; lane < LANES; lane++)
		sum += lanes[lane];
	return sum;
}

double
distance_dot(const float *a, const float *b, int dims)
{
	return sum_terms(a, b, dims, false);
}

double
distance_l2(const float *a, const float *b, int dims)
{
	return sqrt(sum_terms(a, b, dims, true));
}

/* Return the cosine of the angle, within -1..1, or NaN if either vector is zero. */
double
distance_similarity(const float *a, const float *b, int dims)
{
	double norms = sqrt(distance_dot(a, a, dims) * distance_dot(b, b, dims));
	double similarity = norms > 0 ? distance_dot(a, b, dims) / norms : NAN;

	if (similarity > 1)
		return 1;
	return similarity < -1 ? -1 : similarity;
}

/* Hash a vector.  Under cosine it is normalised first, so that only its direction counts. */
uint64_t
distance_hash(Metric metric, uint64_t seed, const float *vector, int dims)
{
	double factor = metric == METRIC_COSINE ? 1 / sqrt(distance_dot(vector, vector, dims)) : 1;
	uint64_t lanes[LANES];
	uint64_t hash = 0;

	for (int lane = 0; lane < LANES; lane++)
		lanes[lane] = seed_draw(seed, lane);
	for (int i = 0; i < dims; i++)
	{
		float element = (float) (vector[i] * factor) + 0.0F; /* makes -0 into 0 */
		uint32_t bits;
		uint64_t mixed;

		memcpy(&bits, &element, sizeof(bits));
		mixed = (lanes[i % LANES] ^ bits) * UINT64_C(0x9E3779B97F4A7C15);
		lanes[i % LANES] = mixed ^ mixed >> 32;
	}
	for (int lane = 0; lane < LANES; lane++)
		hash = seed_draw(hash, lanes[lane]);
	return hash;
}
