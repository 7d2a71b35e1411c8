/*
 * code.c
 *	  Encoding vectors as bytes, and decoding them.
 */
#include <math.h>
#include <string.h>

#include "vector/math/code.h"
#include "vector/math/rotation.h"

/* Adding this to a float and then subtracting it rounds the float to an integer. */
#define ROUNDER 12582912.0F

/* Return the number of high bytes, and of low bytes, in a code. */
int
code_width(int dims)
{
	return (dims + WIDTH_MULTIPLE - 1) / WIDTH_MULTIPLE * WIDTH_MULTIPLE;
}

/* Return the largest absolute value.  The floats are compared as integers, which vectorises. */
static float
largest_magnitude(const float *values, int count)
{
	int32_t most = 0;
	float result;

	for (int i = 0; i < count; i++)
	{
		int32_t bits;

		memcpy(&bits, &values[i], sizeof(bits));
		bits &= INT32_MAX;
		most = bits > most ? bits : most;
	}
	memcpy(&result, &most, sizeof(result));
	return result;
}

/* Compute a code's squares and errors from its bytes. */
static void
measure(int width, Code *code)
{
	double low_squares =
		kernel->dot(code->low, code->low, width) / ((double) LOW_STEPS * LOW_STEPS);

	code->coarse.squares = kernel->dot(code->high, code->high, width);
	code->fine.squares = code->coarse.squares +
						 2.0 * kernel->dot(code->high, code->low, width) / LOW_STEPS + low_squares;
	code->fine.error =
		sqrt(width) / (2 * LOW_STEPS) * ROUND_UP + sqrt(code->fine.squares) * ROTATION_ERROR;
	code->coarse.error = (float) ((sqrt(low_squares) + code->fine.error) * ROUND_UP);
}

/* Encode the scratch vector, whose elements are in multiples of "unit" and are not tiny. */
static void
quantize(const Space *space, double unit, Code *code)
{
	const float *restrict values = space->scratch;
	int8_t *restrict high = code->high;
	int8_t *restrict low = code->low;
	int width = space->width;
	float most = largest_magnitude(values, width);
	float factor = most > 0 ? 127 / most : 0;

	for (int i = 0; i < width; i++)
	{
		float value = values[i] * factor;
		float whole = (value + ROUNDER) - ROUNDER;

		high[i] = (int8_t) (int) whole;
		low[i] = (int8_t) (int) (((value - whole) * LOW_STEPS + ROUNDER) - ROUNDER);
	}

	code->coarse.scale = most > 0 ? unit / factor : 0;
	measure(width, code);
}

/*
 * Return the squared length of vector * factor - centre.  The sums are independent, so that they
 * vectorise.
 */
static double
squares_from(const float *vector, double factor, const float *centre, int dims)
{
	double lanes[8] = {0};
	double sum = 0;
	int i = 0;

	for (; i + 8 <= dims; i += 8, vector += 8, centre += 8)
		for (int j = 0; j < 8; j++)
			lanes[j] += (vector[j] * factor - centre[j]) * (vector[j] * factor - centre[j]);
	for (int j = 0; j < dims - i; j++)
		sum += (vector[j] * factor - centre[j]) * (vector[j] * factor - centre[j]);
	for (int j = 0; j < 8; j++)
		sum += lanes[j];
	return sum;
}

/*
 * Encode a vector relative to "centre", or to the origin if that is NULL.  It is rotated if the
 * space has a centre.
 */
static void
encode(const Space *space, const float *vector, const float *centre, Code *code)
{
	float *restrict values = space->scratch;
	int dims = space->dims;
	double factor =
		space->metric == METRIC_COSINE ? 1 / sqrt(distance_dot(vector, vector, dims)) : 1;
	double squares = centre != NULL ? squares_from(vector, factor, centre, dims)
									: distance_dot(vector, vector, dims) * factor * factor;

	/* Bring the length to 1, so that no float overflows or underflows on the way. */
	double unit = squares > 0 ? sqrt(squares) : 1;

	for (int i = 0; i < dims; i++)
		values[i] = (float) ((vector[i] * factor - (centre != NULL ? centre[i] : 0)) * (1 / unit));
	memset(values + dims, 0, (space->width - dims) * sizeof(float));
	if (space->centre != NULL)
		rotation_apply(space->seed, values, space->width);
	quantize(space, unit, code);
}

/* Encode a vector to be stored.  It must be finite, and not zero under cosine. */
void
code_encode(const Space *space, const float *vector, Code *code)
{
	encode(space, vector, space->centre, code);
}

/*
 * Encode a vector to be searched for.  Subtracting the centre from both vectors would change their
 * inner product.  So under METRIC_IP the target is not centred, and its negated product with the
 * centre goes in Target.offset.
 */
void
code_encode_target(const Space *space, const float *vector, Target *target)
{
	bool stays = space->metric == METRIC_IP && space->centre != NULL;

	encode(space, vector, stays ? NULL : space->centre, &target->code);
	target->offset = stays ? -distance_dot(vector, space->centre, space->dims) : 0;
	if (space->centre == NULL)
		code_checkpoints(vector, space->dims, &target->checkpoints);
}

/* Compute a vector's checkpoints. */
void
code_checkpoints(const float *vector, int dims, Checkpoints *checkpoints)
{
	double squares[NUM_CHECKPOINTS + 1] = {0};

	for (int i = NUM_CHECKPOINTS - 1; i >= 0; i--)
	{
		int start = i * dims / NUM_CHECKPOINTS;
		int end = (i + 1) * dims / NUM_CHECKPOINTS;

		squares[i] = squares[i + 1] + distance_dot(vector + start, vector + start, end - start);
	}
	checkpoints->norm = sqrt(squares[0]);
	for (int i = 0; i < NUM_CHECKPOINTS; i++)
		checkpoints->shares[i] = squares[0] > 0 ? (float) sqrt(squares[i] / squares[0]) : 0;
}

/* Encode a point of the rotated space, which has "width" elements. */
void
code_from_point(const Space *space, const double *point, Code *code)
{
	double unit = 0;

	for (int i = 0; i < space->width; i++)
		unit = fabs(point[i]) > unit ? fabs(point[i]) : unit;
	for (int i = 0; i < space->width; i++)
		space->scratch[i] = unit > 0 ? (float) (point[i] / unit) : 0;
	quantize(space, unit, code);
}

/* Add a fine code, times a weight, to a point of the rotated space. */
void
code_add_to_point(const Space *space, const Code *code, double weight, double *restrict point)
{
	const int8_t *restrict high = code->high;
	const int8_t *restrict low = code->low;
	double factor = weight * code->coarse.scale / LOW_STEPS;
	int width = space->width;

	for (int i = 0; i < width; i++)
		point[i] += factor * (high[i] * LOW_STEPS + low[i]);
}

/* Recover a vector, approximately, from its fine code.  The space must have a centre. */
void
code_decode(const Space *space, const Code *code, float *vector)
{
	for (int i = 0; i < space->width; i++)
		space->scratch[i] = (float) code->high[i] + (float) code->low[i] / LOW_STEPS;
	rotation_undo(space->seed, space->scratch, space->width);
	for (int i = 0; i < space->dims; i++)
		vector[i] = (float) (space->scratch[i] * code->coarse.scale + space->centre[i]);
}

bool
code_equal(int width, const Code *a, const Code *b)
{
	return a->coarse.scale == b->coarse.scale && memcmp(a->high, b->high, width) == 0 &&
		   memcmp(a->low, b->low, width) == 0;
}

/* Could encoding have produced this fine code? */
bool
code_is_sound(int width, const Code *code)
{
	Code measured = *code;

	if (!(code->coarse.scale >= 0 && code->coarse.scale <= MAX_SCALE) ||
		memchr(code->high, INT8_MIN, width) != NULL || memchr(code->low, INT8_MIN, width) != NULL)
		return false;
	measure(width, &measured);
	return measured.coarse.squares == code->coarse.squares &&
		   measured.coarse.error == code->coarse.error &&
		   measured.fine.squares == code->fine.squares && measured.fine.error == code->fine.error;
}
