/*
 * hash.h
 *	  Seeded hashing.  Stored indexes depend on these, so they can never change.
 */
#ifndef PUSHIDX_MATH_HASH_H
#define PUSHIDX_MATH_HASH_H

#include <stdint.h>

/* 64-bit FNV-1a. */
static inline uint64_t
seed_from_text(const char *text)
{
	uint64_t hash = UINT64_C(0xCBF29CE484222325);

	for (; *text != '\0'; text++)
		hash = (hash ^ (unsigned char) *text) * UINT64_C(0x100000001B3);
	return hash;
}

/* The nth number of a seed's random sequence. */
static inline uint64_t
seed_draw(uint64_t seed, uint64_t n)
{
	uint64_t value = seed + (n + 1) * UINT64_C(0x9E3779B97F4A7C15);

	value = (value ^ (value >> 30)) * UINT64_C(0xBF58476D1CE4E5B9);
	value = (value ^ (value >> 27)) * UINT64_C(0x94D049BB133111EB);
	return value ^ (value >> 31);
}

#endif /* PUSHIDX_MATH_HASH_H */
