/*
 * bounds.c
 *	  What two codes prove about the true distance.
 *
 * Lengths are bounded by the triangle inequality, and products by Cauchy and Schwarz.  The
 * bounds are then widened by what the operator itself may lose to rounding.
 */
#include <float.h>
#include <math.h>

#include "vector/math/code.h"

/* Stopping to look at a checkpoint pays only after about this many elements. */
#define CHECKPOINT_SPACING 192

/* A code's length, and how far the code can be from its vector. */
typedef struct Magnitude
{
	double length;
	double error;
} Magnitude;

static inline Magnitude
coarse_magnitude(const Coarse *coarse)
{
	return (Magnitude){coarse->scale * sqrt(coarse->squares), coarse->scale * coarse->error};
}

static inline Magnitude
fine_magnitude(const Code *code)
{
	return (Magnitude){code->coarse.scale * sqrt(code->fine.squares),
					   code->coarse.scale * code->fine.error};
}

/* Return how far the product of two codes can be from that of their vectors. */
static inline double
product_error(Magnitude a, Magnitude b)
{
	return a.error * b.length + b.error * a.length + a.error * b.error;
}

/*
 * Widen bounds by what the operator may lose to rounding.  "size" bounds the terms that the
 * operator adds up, in the units of the distance.
 */
static inline Bounds
allow_for_rounding(const Space *space, Bounds bounds, double size)
{
	double slack = size * 1e-11;

	/* Squares of floats underflow, too. */
	if (space->float_sums)
		slack =
			size * (space->dims + 4) * FLT_EPSILON + (space->metric == METRIC_L2 ? 1e-16 : 1e-33);
	return (Bounds){bounds.lower - slack, bounds.upper + slack};
}

/* Turn the score of the target's code "a" and another code "b" into bounds on the distance. */
static inline Bounds
bounds_from_score(const Space *space, const Target *target, double score, Magnitude a, Magnitude b)
{
	double error = a.error + b.error;
	double length;
	Bounds bounds;

	if (space->metric == METRIC_IP)
	{
		error = product_error(a, b);
		bounds = (Bounds){target->offset + score - error, target->offset + score + error};
		return allow_for_rounding(space, bounds,
								  (a.length + a.error) * (b.length + b.error + space->centre_norm));
	}
	length = score > 0 ? sqrt(score) : 0;
	bounds = (Bounds){length > error ? length - error : 0, length + error};
	if (space->metric == METRIC_L2)
		return allow_for_rounding(space, bounds, bounds.upper / 2);
	return allow_for_rounding(
		space, (Bounds){bounds.lower * bounds.lower / 2, bounds.upper * bounds.upper / 2}, 1);
}

/* Score two fine codes. */
double
code_fine_score(Metric metric, int width, const Code *a, const Code *b)
{
	double mixed =
		(double) kernel->dot(a->high, b->low, width) + kernel->dot(a->low, b->high, width);
	double lows = (double) kernel->dot(a->low, b->low, width) / LOW_STEPS;

	return code_score_from_dot(metric, a->coarse.scale, a->fine.squares, b->coarse.scale,
							   b->fine.squares,
							   kernel->dot(a->high, b->high, width) + (mixed + lows) / LOW_STEPS);
}

/* Bound the distance from the target, by a coarse code. */
Bounds
code_bounds(const Space *space, const Target *target, const Code *code)
{
	return bounds_from_score(
		space, target, code_score(space->metric, space->width, &target->code, code),
		coarse_magnitude(&target->code.coarse), coarse_magnitude(&code->coarse));
}

/* Bound the distance from the target, by a fine code. */
Bounds
code_fine_bounds(const Space *space, const Target *target, const Code *code)
{
	return bounds_from_score(space, target,
							 code_fine_score(space->metric, space->width, &target->code, code),
							 fine_magnitude(&target->code), fine_magnitude(code));
}

/* Return the least distance of two vectors that have these norms and at most this product. */
static inline double
least_distance(const Space *space, double a_norm, double b_norm, double product)
{
	double squares = a_norm * a_norm + b_norm * b_norm - 2 * product;
	double least = space->metric == METRIC_IP ? -product : 1 - product;
	double size = a_norm * b_norm;

	if (space->metric == METRIC_L2)
		least = size = squares > 0 ? sqrt(squares) : 0;
	return allow_for_rounding(space, (Bounds){least, least}, size).lower;
}

/*
 * Like code_bounds(), in a space with no centre, but give up as soon as the lower bound is past
 * "limit".  The lower bound that is then returned is no greater than a full comparison would have
 * given.  After a checkpoint, the rest of a product is at most the product of the norms of the two
 * tails.
 */
Bounds
code_bounds_early(const Space *space, const Target *target, const Code *code,
				  const Checkpoints *checkpoints, double limit)
{
	const Coarse *coarse = &target->code.coarse;
	Magnitude a = coarse_magnitude(coarse);
	Magnitude b = coarse_magnitude(&code->coarse);
	double a_norm = space->metric == METRIC_COSINE ? 1 : target->checkpoints.norm;
	double b_norm = space->metric == METRIC_COSINE ? 1 : checkpoints->norm;
	double error =
		product_error(a, b) + (a_norm * a_norm + b_norm * b_norm) * 1e-11 + a_norm * b_norm * 1e-6;
	double lower = -INFINITY;
	int32_t dot = 0;
	int done = 0;
	Bounds bounds;

	for (int i = 1; i < NUM_CHECKPOINTS; i++)
	{
		int start = i * space->dims / NUM_CHECKPOINTS;
		double rest;
		double least;

		if (start - done < CHECKPOINT_SPACING)
			continue;
		rest = a_norm * target->checkpoints.shares[i] * b_norm * checkpoints->shares[i];
		dot += kernel->dot(target->code.high + done, code->high + done, start - done);
		done = start;
		least = least_distance(space, a_norm, b_norm,
							   coarse->scale * code->coarse.scale * dot + error + rest);
		lower = least > lower ? least : lower;
		if (lower > limit)
			return (Bounds){lower, INFINITY};
	}

	dot += kernel->dot(target->code.high + done, code->high + done, space->width - done);
	bounds = bounds_from_score(space, target,
							   code_score_from_dot(space->metric, coarse->scale, coarse->squares,
												   code->coarse.scale, code->coarse.squares, dot),
							   a, b);
	bounds.lower = lower > bounds.lower ? lower : bounds.lower;
	return bounds;
}
