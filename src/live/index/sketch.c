/*
 * sketch.c
 *	  A vector in a byte for each dimension, and what that proves about its distance from another.
 */
#include "postgres.h"

#include <float.h>
#include <math.h>

#include "live/index/sketch.h"
#include "vector/math/kernel.h"

/* The kernels take this many bytes at a time. */
#define STRIDE 32

/* pgvector adds up floats, and beyond these lengths its distances overflow or underflow. */
#define MIN_NORM 1e-12
#define MAX_NORM 1e12

/* After 3/8 of two unrelated vectors, their cosine is known to be under about 0.75. */
SketchForm
sketch_form(Metric metric, int dims)
{
	int width = TYPEALIGN(STRIDE, dims);

	return (SketchForm){metric,
						dims,
						{Max(TYPEALIGN_DOWN(STRIDE, width * 3 / 8), STRIDE),
						 TYPEALIGN(STRIDE, width * 5 / 8), width}};
}

static double
length_from(Vector vector, int start)
{
	start = Min(start, vector.dims);
	return sqrt(distance_dot(vector.values + start, vector.values + start, vector.dims - start));
}

bool
sketch_draw(const SketchForm *form, Vector vector, Sketch *sketch)
{
	double norm = length_from(vector, 0);
	double most = 0;
	double squares = 0;

	/* Of another length, or not finite, it is left for the filter to raise the error. */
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

/* The least cosine at which the two are within the radius, less all that rounding can take. */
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
