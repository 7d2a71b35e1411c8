/*
 * sketch.c
 *	  One or two bits for each element, from which a score can be guessed.
 */
#include <float.h>
#include <math.h>
#include <string.h>

#include "vector/math/sketch.h"

/* The length of what the weighted levels get wrong in a vector of length 1, by their bits. */
static const double losses[] = {[1] = 0.756, [2] = 0.367};

/* The rounding is done in integers, with this many bits after the point. */
#define FRACTION_BITS 16

/*
 * Make the sketch of a coarse code.  Its elements are close to normal, so the levels that lose
 * least are one standard deviation apart (Max, 1960).
 */
void
sketch_encode(int width, int bits, const Code *code, Sketch *sketch)
{
	int bytes = sketch_bytes(width, bits);
	int top = (1 << bits) - 1;
	double deviation = sqrt((double) code->coarse.squares / width);
	int32_t factor = deviation > 0 ? (int32_t) ((1 << FRACTION_BITS) / deviation) : 0;
	int32_t origin = (top + 1) << (FRACTION_BITS - 1);
	int32_t product = 0; /* twice that of the code with the levels */

	memset(sketch->levels, 0, bytes);
	for (int start = 0; start < width; start += bytes)
	{
		const int8_t *restrict high = code->high + start;
		uint8_t *restrict levels = sketch->levels;
		int count = width - start < bytes ? width - start : bytes;
		int shift = start / bytes * bits;

		for (int i = 0; i < count; i++)
		{
			int32_t value = high[i] * factor + origin;
			int level = value < 0 ? 0 : value >> FRACTION_BITS;

			level = level > top ? top : level;
			levels[i] |= (uint8_t) (level << shift);
			product += (2 * level - top) * high[i];
		}
	}
	sketch->length = (float) fmin(sqrt(coarse_squared_length(&code->coarse)), FLT_MAX);
	sketch->weight =
		product > 0 ? (float) fmin(2 * code->coarse.scale * code->coarse.squares / product, FLT_MAX)
					: 0;
}

/* Fill in a target, whose "high" must be set, to give scores by this metric. */
void
sketch_aim(int width, int bits, Metric metric, const Code *code, SketchTarget *target)
{
	int sum = 0;

	for (int i = 0; i < width; i++)
		sum += code->high[i];
	memcpy(target->high, code->high, width);
	memset(target->high + width, 0, sketch_elements(width, bits) - width);
	target->metric = metric;
	target->bits = bits;
	target->bytes = sketch_bytes(width, bits);
	target->middle = sum * ((1 << bits) - 1) / 2.0;
	target->factor = (metric == METRIC_IP ? 1 : 2) * code->coarse.scale;
	target->squares = coarse_squared_length(&code->coarse);
	target->hope = 0;
}

/* Make a target's guesses lower by this many standard errors. */
void
sketch_hope(int width, double errors, SketchTarget *target)
{
	target->hope = errors * (target->metric == METRIC_IP ? 1 : 2) * losses[target->bits] *
				   sqrt(target->squares / width);
}
