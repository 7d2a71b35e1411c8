/*
 * sketch.c
 *	  Making and comparing sketches, which are vectors in a byte for each dimension.
 */
#include "postgres.h"

#include <float.h>
#include <math.h>

#include "live/index/sketch.h"
#include "vector/math/kernel.h"

/* The kernels take this many bytes at a time. */
#define STRIDE 32

/* pgvector sums in single precision, so its distances overflow or underflow beyond these norms. */
#define MIN_NORM 1e-12
#define MAX_NORM 1e12

/*
 * Place the checkpoints for vectors with this many dimensions.  The first is 3/8 of the way
 * through, where the cosine of two unrelated vectors is already known to be under about 0.75.
 */
SketchForm
sketch_form(Metric metric, int dims)
{
	int width = TYPEALIGN(STRIDE, dims);

	return (SketchForm){metric,
						dims,
						{Max(TYPEALIGN_DOWN(STRIDE, width * 3 / 8), STRIDE),
						 TYPEALIGN(STRIDE, width * 5 / 8), width}};
}

/* Return the norm of the part of a vector from dimension "start" on. */
static double
length_from(Vector vector, int start)
{
	start = Min(start, vector.dims);
	return sqrt(distance_dot(vector.values + start, vector.values + start, vector.dims - start));
}

/*
 * Sketch a vector into a zeroed head and the tail that follows it.  Returns false for a zero vector
 * under the cosine metric, which is within no radius of anything.  For any other vector that cannot
 * be sketched, the norm is left zero.
 */
bool
sketch_build(const SketchForm *form, Vector vector, Sketch *sketch)
{
	double norm = length_from(vector, 0);
	double most = 0;
	double squares = 0;

	/*
	 * The filter raises an error for a vector that has the wrong number of dimensions or is not
	 * finite, so the guard must let such a vector through.
	 */
	if (vector.dims != form->dims)
		return true;
	if (!(norm >= MIN_NORM && norm <= MAX_NORM))
		return norm != 0 || form->metric != METRIC_COSINE;

	for (int i = 0; i < vector.dims; i++)
		most = Max(most, fabsf(vector.values[i]));
	sketch->norm = (float) norm;
	sketch->scale = (float) (most / norm / 127);
	for (int i = 0; i < vector.dims; i++)
	{
		double missed;

		sketch->code[i] = (int8) rint(vector.values[i] / most * 127);
		missed = vector.values[i] / norm - (double) sketch->scale * sketch->code[i];
		squares += missed * missed;
	}
	sketch->error = (float) sqrt(squares);
	for (int i = 0; i < SKETCH_CHECKPOINTS; i++)
		sketch->rests[i] = (float) (length_from(vector, form->ends[i]) / norm);
	return true;
}

/*
 * Return the least cosine at which the two vectors are within the guard's radius, lowered by the
 * most that rounding in the filter's distance function can amount to.
 */
static inline double
least_cosine(const SketchForm *form, const Sketch *guard, const Sketch *row)
{
	double slack = 2.0 * (form->dims + 16) * FLT_EPSILON;
	double radius = guard->radius;
	double a = guard->norm;
	double b = row->norm;

	if (form->metric == METRIC_COSINE)
		return 1 - radius - slack;
	if (form->metric == METRIC_IP)
		return -radius / (a * b) - slack;
	return ((a * a + b * b) * (1 - slack) - radius * radius * (1 + slack)) / (2 * a * b) - slack;
}

/*
 * May the row's vector lie within the guard's radius?  "guard" is only a head, and "tail" has the
 * rest of its code.  A row that could not be sketched is always admitted.
 */
bool
sketch_admits(const SketchForm *form, const Sketch *guard, const int8 *tail, const Sketch *row)
{
	double scale = (double) guard->scale * row->scale;
	double needed;
	int32 dot;

	if (row->norm == 0)
		return true;
	needed = least_cosine(form, guard, row) - guard->error - row->error * (1.0 + guard->error);
	dot = kernel->dot(guard->code, row->code, form->ends[0]);
	for (int i = 0; i < SKETCH_CHECKPOINTS; i++)
	{
		int start = form->ends[i];

		if (scale * dot + (double) guard->rests[i] * row->rests[i] < needed)
			return false;
		dot += kernel->dot(tail + (start - form->ends[0]), row->code + start,
						   form->ends[i + 1] - start);
	}
	return scale * dot >= needed;
}
