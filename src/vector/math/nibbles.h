/*
 * nibbles.h
 *	  Codes of four bits an element.
 *
 * A "reduced" code is a Code whose high bytes are all among the 16 nibble_levels, and whose low
 * bytes are zero.  It has its vector's length, and is about a tenth of that length away from it.
 * Its error is measured and recorded, so its bounds are as certain as any code's, though wider.
 *
 * It can be packed into width / 2 bytes.  Byte i has the number of element i's level in its low
 * half, and that of element i + width / 2 in its high half.
 */
#ifndef PUSHIDX_MATH_NIBBLES_H
#define PUSHIDX_MATH_NIBBLES_H

#include "vector/math/code.h"

/* What a vector's score is likely to be, and the standard error of that. */
typedef struct Estimate
{
	double score;
	double spread;
} Estimate;

extern void nibbles_reduce(int width, const Code *whole, Code *reduced);
extern bool nibbles_are_sound(int width, const Code *reduced);

extern void nibbles_pack(int width, const Code *reduced, uint8_t *nibbles);
extern void nibbles_unpack(int width, const uint8_t *nibbles, Code *reduced);

extern Estimate nibbles_estimate(const Space *space, const Code *target, const Coarse *reduced,
								 double score);

#endif /* PUSHIDX_MATH_NIBBLES_H */
