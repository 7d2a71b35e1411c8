/*
 * signs.h
 *	  One bit for each element: a first guess at which vectors of a list are worth comparing.
 *
 * This is RaBitQ (Gao and Long, 2024).  Of the difference between a rotated vector and its
 * centroid, we keep the sign of each element.  Suitably scaled, the signs give an unbiased estimate
 * of any inner product with that difference.  The estimate's error is small with high probability,
 * though not for certain.
 */
#ifndef PUSHIDX_MATH_SIGNS_H
#define PUSHIDX_MATH_SIGNS_H

#include <stddef.h>

#include "vector/math/code.h"

/* The signs of 32 vectors, as stored.  They are in the order that Kernel.scan wants. */
typedef struct SignBlock
{
	double bases[BLOCK_VECTORS];   /* the part of the score that no target changes */
	double weights[BLOCK_VECTORS]; /* of the target's product with the signs */
	double spreads[BLOCK_VECTORS]; /* the standard error, for each unit of the target's length */
	uint8_t signs[];
} SignBlock;

/*
 * A target's inner product with each pattern of signs in each group of four dimensions, rounded to
 * a byte.
 */
typedef struct SignTables
{
	uint8_t *entries; /* signs_size() bytes, supplied by the caller */
	double step;	  /* a sum of entries times this, plus the origin, is the product */
	double origin;
	double squares; /* the target's squared length */
} SignTables;

/* Return the size in bytes of a block's signs.  A target's tables have the same size. */
static inline size_t
signs_size(int width)
{
	return (size_t) width / GROUP_DIMS * GROUP_BYTES;
}

extern void signs_encode(const Space *space, const Code *code, const Code *centroid, double *work,
						 SignBlock *block, int position);
extern void signs_make_tables(const Space *space, const Code *target, SignTables *tables);

extern double signs_guess(const Space *space, const SignBlock *block, uint32_t members,
						  const SignTables *tables, double centroid_score, double *guesses);

#endif /* PUSHIDX_MATH_SIGNS_H */
