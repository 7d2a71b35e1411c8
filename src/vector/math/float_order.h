/*
 * float_order.h
 *	  Floats as integers that are in the same order.
 */
#ifndef PUSHIDX_MATH_FLOAT_ORDER_H
#define PUSHIDX_MATH_FLOAT_ORDER_H

#include <math.h>
#include <stdint.h>
#include <string.h>

/*
 * Return a float's place in SQL's order, where the two zeroes are equal and NaN is the greatest
 * value.  The result is never zero.  Vector indexes store it, so it must never change.
 */
static inline uint64_t
float_order(double value)
{
	const uint64_t sign = UINT64_C(1) << 63;
	uint64_t bits;

	if (isnan(value))
		return UINT64_MAX;
	if (value == 0)
		return sign;
	memcpy(&bits, &value, sizeof(bits));
	return value < 0 ? ~bits : bits | sign;
}

#endif /* PUSHIDX_MATH_FLOAT_ORDER_H */
