/*
 * distance.h
 *	  True distances between vectors of floats.
 *
 * Sums are taken in double precision and in a fixed order, so they cannot overflow and are
 * the same on every machine.  A sum is finite exactly when all the elements are.
 */
#ifndef PUSHIDX_MATH_DISTANCE_H
#define PUSHIDX_MATH_DISTANCE_H

#include <stdint.h>

/* The distances.  These numbers are stored, and are the ordering operators' strategy numbers. */
typedef enum Metric
{
	METRIC_L2 = 1,
	METRIC_COSINE,
	METRIC_IP
} Metric;

extern double distance_dot(const float *a, const float *b, int dims);
extern double distance_l2(const float *a, const float *b, int dims);

extern double distance_similarity(const float *a, const float *b, int dims);

extern uint64_t distance_hash(Metric metric, uint64_t seed, const float *vector, int dims);

#endif /* PUSHIDX_MATH_DISTANCE_H */
