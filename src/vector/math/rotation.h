/*
 * rotation.h
 *	  A seeded random rotation, which spreads a vector's length evenly over its elements.
 */
#ifndef PUSHIDX_MATH_ROTATION_H
#define PUSHIDX_MATH_ROTATION_H

#include <stdint.h>

/* Vectors are padded with zeroes to a multiple of this many elements. */
#define WIDTH_MULTIPLE 32

/* Rounding moves a rotated vector by less than this share of its length. */
#define ROTATION_ERROR 5e-6

extern void rotation_apply(uint64_t seed, float *vector, int width);
extern void rotation_undo(uint64_t seed, float *vector, int width);

#endif /* PUSHIDX_MATH_ROTATION_H */
