/*
 * float_order.h
 *	  Floats as unsigned integers in the same order.
 */
#ifndef PUSHIDX_BASE_FLOAT_ORDER_H
#define PUSHIDX_BASE_FLOAT_ORDER_H

#include <math.h>

#define SIGN_BIT (UINT64CONST(1) << 63)

/*
 * Return a float's place in SQL's order, where the two zeroes are equal and NaN is the greatest
 * value.  The result is never zero.  Vector indexes store it, so it must never change.
 */
static inline uint64
float_order(double value)
{
	uint64 bits;

	if (isnan(value))
		return PG_UINT64_MAX;
	if (value == 0)
		return SIGN_BIT;
	memcpy(&bits, &value, sizeof(bits));
	return value < 0 ? ~bits : bits | SIGN_BIT;
}

#endif /* PUSHIDX_BASE_FLOAT_ORDER_H */
