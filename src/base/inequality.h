/*
 * inequality.h
 *	  The order of floats, and reading a comparison of them whichever way it is written.
 */
#ifndef PUSHIDX_BASE_INEQUALITY_H
#define PUSHIDX_BASE_INEQUALITY_H

#include <math.h>

#include "nodes/nodes.h"

/* "lesser < greater" if it is strict, and otherwise "lesser <= greater". */
typedef struct Inequality
{
	Node *lesser;
	Node *greater;
	bool strict;
} Inequality;

extern bool inequality_read(Node *clause, Inequality *inequality);

/*
 * Return a float's place in SQL's order, where the two zeroes are equal and NaN is the greatest
 * value.  The result is never zero.  Vector indexes store it, so it must never change.
 */
static inline uint64
float_order(double value)
{
	const uint64 sign = UINT64CONST(1) << 63;
	uint64 bits;

	if (isnan(value))
		return PG_UINT64_MAX;
	if (value == 0)
		return sign;
	memcpy(&bits, &value, sizeof(bits));
	return value < 0 ? ~bits : bits | sign;
}

#endif /* PUSHIDX_BASE_INEQUALITY_H */
