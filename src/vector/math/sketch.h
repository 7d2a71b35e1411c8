/*
 * sketch.h
 *	  One or two bits for each element, from which a score can be guessed.
 *
 * Each element of the rotated vector is rounded to one of 2 or 4 evenly spaced levels.  As in
 * RaBitQ (Gao and Long, 2024), the levels are then weighted so that their product with the vector
 * itself comes out right.  A guess thus has no bias, and its error shrinks as the target nears the
 * vector.  Nothing bounds that error for certain, so a guess is of no use to an exact search.
 */
#ifndef PUSHIDX_MATH_SKETCH_H
#define PUSHIDX_MATH_SKETCH_H

#include <stddef.h>

#include "vector/math/code.h"

/* A sketch, as stored.  Its levels are in the order that Kernel.dot_sketches wants. */
typedef struct Sketch
{
	float length; /* of the vector */
	float weight; /* of the levels, measured from their middle */
	uint8_t levels[];
} Sketch;

/* A code, made ready to be compared with sketches. */
typedef struct SketchTarget
{
	Metric metric;
	int bits;
	int bytes;		/* of a sketch's levels */
	int8_t *high;	/* sketch_elements() of them, supplied by the caller */
	double middle;	/* the product of those bytes with the middle level */
	double factor;	/* of the product in a score */
	double squares; /* the code's squared length */
	double hope;	/* what a guess is lowered by, for each unit of the vector's length */
} SketchTarget;

/* Return the size of a sketch's levels. */
static inline int
sketch_bytes(int width, int bits)
{
	return (width * bits / 8 + SKETCH_MULTIPLE - 1) / SKETCH_MULTIPLE * SKETCH_MULTIPLE;
}

/* Return the number of elements that those bytes have room for. */
static inline int
sketch_elements(int width, int bits)
{
	return sketch_bytes(width, bits) * 8 / bits;
}

extern void sketch_encode(int width, int bits, const Code *code, Sketch *sketch);
extern void sketch_aim(int width, int bits, Metric metric, const Code *code, SketchTarget *target);
extern void sketch_hope(int width, double errors, SketchTarget *target);

/* Guess what code_score() would be, given the product of the target's bytes with the levels. */
static inline double
sketch_score(const SketchTarget *target, const Sketch *sketch, int32_t dot)
{
	double product =
		target->factor * sketch->weight * (dot - target->middle) + target->hope * sketch->length;

	if (target->metric == METRIC_IP)
		return -product;
	return target->squares + (double) sketch->length * sketch->length - product;
}

#endif /* PUSHIDX_MATH_SKETCH_H */
