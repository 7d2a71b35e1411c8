/*
 * bytes.h
 *	  Comparing 64 bytes with one value at once.  Bit i of a result is for byte i.
 */
#ifndef PUSHIDX_MATH_BYTES_H
#define PUSHIDX_MATH_BYTES_H

#include <stdint.h>
#include <string.h>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

typedef uint8_t Bytes __attribute__((vector_size(16)));

/* Return a bit for each of 16 bytes, which are all ones or all zeroes. */
static inline uint64_t
bytes_to_bits(Bytes bytes)
{
#ifdef __SSE2__
	return (uint64_t) _mm_movemask_epi8((__m128i) bytes);
#else
	const uint64_t add_bytes = UINT64_C(0x0101010101010101);
	uint64_t halves[2];

	bytes &= (Bytes){1, 2, 4, 8, 16, 32, 64, 128, 1, 2, 4, 8, 16, 32, 64, 128};
	memcpy(halves, &bytes, sizeof(halves));
	return halves[0] * add_bytes >> 56 | halves[1] * add_bytes >> 56 << 8;
#endif
}

/* Return the bytes that lie between two bounds, which are included and are in order. */
static inline uint64_t
bytes_between(const uint8_t *bytes, uint8_t low, uint8_t high)
{
	Bytes parts[4];
	uint8_t span = high - low;

	memcpy(parts, bytes, sizeof(parts));
	return bytes_to_bits((Bytes) (parts[0] - low <= span)) |
		   bytes_to_bits((Bytes) (parts[1] - low <= span)) << 16 |
		   bytes_to_bits((Bytes) (parts[2] - low <= span)) << 32 |
		   bytes_to_bits((Bytes) (parts[3] - low <= span)) << 48;
}

#endif /* PUSHIDX_MATH_BYTES_H */
