/*
 * code.h
 *	  Vectors as bytes, and what two codes prove about the true distance.
 *
 * A vector is normalised if the metric is cosine, moved to the index's centre, rotated, and kept as
 * scale * (high + low / 254).  The high bytes alone are the coarse code, which is enough to guide a
 * search.  With the low bytes it is the fine code.  Each records how far it can be from the vector,
 * so a comparison yields an interval that holds for certain.
 *
 * The caller supplies the bytes of every Code. code.c encodes, and bounds.c compares.
 */
#ifndef PUSHIDX_MATH_CODE_H
#define PUSHIDX_MATH_CODE_H

#include <math.h>
#include <stddef.h>

#include "vector/math/distance.h"
#include "vector/math/kernel.h"

#define LOW_STEPS 254
#define NUM_CHECKPOINTS 8

/* An upper limit on Coarse.scale, larger than any vector of floats needs. */
#define MAX_SCALE 1e45

/* An error bound is multiplied by this, so that rounding cannot make the bound too small. */
#define ROUND_UP (1 + 1e-6)

/* Far less than the square of any float.  It keeps the inverse of the centre itself finite. */
#define TINY_SQUARE 1e-120

/* How the vectors of one index are encoded. */
typedef struct Space
{
	Metric metric;
	int dims;
	int width; /* of a code: dims, rounded up to a multiple of 32 */
	uint64_t seed;
	const float *centre; /* NULL: vectors are neither moved nor rotated */
	double centre_norm;
	bool float_sums; /* does the operator add up in single precision, as pgvector's do? */
	float *scratch;	 /* of "width" elements */
} Space;

/* What is stored beside the high bytes.  Squares and errors are in units of the scale. */
typedef struct Coarse
{
	double scale;
	int32_t squares; /* the sum of the squares of the bytes */
	float error;	 /* the furthest that the code can be from the vector */
} Coarse;

/*
 * The squares and the error, as in Coarse, of the high and low bytes together.  This is stored too.
 */
typedef struct Fine
{
	double squares;
	double error;
} Fine;

/*
 * A vector's code.  Where only the coarse code is needed, "fine" and "low" may be unset.  The
 * second code of code_score(), and that of code_bounds(), may have "nibbles" in place of "high".
 */
typedef struct Code
{
	Coarse coarse;
	Fine fine;
	int8_t *high;
	int8_t *low;
	const uint8_t *nibbles; /* NULL unless the code is packed; see nibbles.h */
} Code;

/*
 * A vector's norm, and the norms of its tails.  This is stored.  shares[i] is the norm of the
 * elements from i * dims / 8 on, as a fraction of the whole norm.
 */
typedef struct Checkpoints
{
	double norm;
	float shares[NUM_CHECKPOINTS];
} Checkpoints;

/* A vector that is searched for. */
typedef struct Target
{
	Code code;
	double offset;			 /* the part of an inner product that the centre accounts for */
	Checkpoints checkpoints; /* in a space with no centre */
} Target;

/* An interval that certainly holds what the distance operator returns. */
typedef struct Bounds
{
	double lower;
	double upper;
} Bounds;

extern int code_width(int dims);

extern void code_encode(const Space *space, const float *vector, Code *code);
extern void code_encode_target(const Space *space, const float *vector, Target *target);
extern void code_checkpoints(const float *vector, int dims, Checkpoints *checkpoints);

extern void code_from_point(const Space *space, const double *point, Code *code);
extern void code_add_to_point(const Space *space, const Code *code, double weight, double *point);
extern void code_decode(const Space *space, const Code *code, float *vector);

/*
 * Return a score, given the product of two codes' bytes.  Scores order as distances do: they are
 * squared lengths, or for METRIC_IP negated products.
 */
static inline double
code_score_from_dot(Metric metric, double a_scale, double a_squares, double b_scale,
					double b_squares, double dot)
{
	double product = a_scale * b_scale * dot;

	if (metric == METRIC_IP)
		return -product;
	return a_scale * a_scale * a_squares + b_scale * b_scale * b_squares - 2 * product;
}

/* Score two coarse codes. */
static inline double
code_score(Metric metric, int width, const Code *a, const Code *b)
{
	int32_t dot = b->nibbles != NULL ? kernel->dot_nibbles(a->high, b->nibbles, width)
									 : kernel->dot(a->high, b->high, width);

	return code_score_from_dot(metric, a->coarse.scale, a->coarse.squares, b->coarse.scale,
							   b->coarse.squares, dot);
}

/* Return the distance that a score with the target stands for. */
static inline double
code_distance_of_score(const Space *space, const Target *target, double score)
{
	if (space->metric == METRIC_IP)
		return target->offset + score;
	return space->metric == METRIC_L2 ? sqrt(fmax(score, 0)) : score / 2;
}

static inline double
coarse_squared_length(const Coarse *coarse)
{
	return coarse->scale * coarse->scale * coarse->squares;
}

/*
 * Given the L2 score of two codes and their squared lengths, return the score of their inverses
 * about the centre.
 */
static inline double
code_inverse_score(double score, double a_squares, double b_squares)
{
	return score / (a_squares + TINY_SQUARE) / (b_squares + TINY_SQUARE);
}

/* Are two coarse codes so close that their own errors make their score meaningless? */
static inline bool
code_score_is_imprecise(Metric metric, double score, const Coarse *a, const Coarse *b)
{
	double noise = 4 * (a->scale * a->error + b->scale * b->error);

	return metric != METRIC_IP && score < noise * noise;
}

extern double code_fine_score(Metric metric, int width, const Code *a, const Code *b);
extern bool code_equal(int width, const Code *a, const Code *b);

extern bool code_is_sound(int width, const Code *code);

extern Bounds code_bounds(const Space *space, const Target *target, const Code *code);
extern Bounds code_fine_bounds(const Space *space, const Target *target, const Code *code);

extern Bounds code_bounds_early(const Space *space, const Target *target, const Code *code,
								const Checkpoints *checkpoints, double limit);

#endif /* PUSHIDX_MATH_CODE_H */
