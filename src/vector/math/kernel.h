/*
 * kernel.h
 *	  The inner loops of a search, in one version for each instruction set.
 *
 * They work on integers alone, so every version gives the same result to the bit.
 * Like all of this folder, they are plain C that knows nothing of the server.
 */
#ifndef PUSHIDX_MATH_KERNEL_H
#define PUSHIDX_MATH_KERNEL_H

#include <stdbool.h>
#include <stdint.h>

/* Sign codes are scanned this many vectors at a time. */
#define BLOCK_VECTORS 32

/*
 * A group is four dimensions.  It takes 16 bytes for a whole block's signs, and 16 for the table of
 * what each pattern of four signs is worth.
 */
#define GROUP_DIMS 4
#define GROUP_BYTES 16

/* A 16-bit sum can take one byte from each of this many groups without overflowing. */
#define GROUPS_PER_FLUSH 256

/*
 * What each value of four bits stands for.  These are the levels that round a normal distribution
 * with the least error (Max, 1960), and a rotation makes the elements of any vector nearly normal.
 */
#define NIBBLE_LEVELS 16
static const int8_t nibble_levels[NIBBLE_LEVELS] = {-127, -96, -75, -58, -44, -31, -18, -6,
													6,	  18,  31,	44,	 58,  75,  96,	127};

/* The bytes that Kernel.dot_sketches takes are a multiple of this. */
#define SKETCH_MULTIPLE 32

/* The inner loops for one instruction set. */
typedef struct Kernel
{
	const char *name;
	bool (*is_supported)(void);

	/*
	 * Return the inner product.  The elements lie within -127..127, and there are at most 100,000.
	 */
	int32_t (*dot)(const int8_t *a, const int8_t *b, int count);

	/*
	 * For each vector of a block, add up the table entries that its signs select.  In each
	 * group, byte i has vector i in its low half and vector i + 16 in its high half.  The
	 * number of groups is a multiple of four.
	 */
	void (*scan)(const uint8_t *signs, const uint8_t *tables, int groups, uint32_t *sums);

	/*
	 * Like dot(), for a second vector that is packed (nibbles.h).  The count is a multiple of 32.
	 */
	int32_t (*dot_nibbles)(const int8_t *a, const uint8_t *nibbles, int count);

	/*
	 * Compute the inner product of "b" with each of "count" vectors of unsigned elements, which
	 * have 1 or 2 bits.  From its lowest bits up, byte i of such a vector holds the elements i, i +
	 * bytes, i + 2 * bytes and so on.
	 */
	void (*dot_sketches)(const uint8_t *const *sketches, int count, int bytes, int bits,
						 const int8_t *b, int32_t *dots);
} Kernel;

/* The kernels of this build, the best first and the portable one last, and then NULL. */
extern const Kernel *const kernels[];

/* The kernel in use, which pushidx.kernel chooses. */
extern const Kernel *kernel;

extern const Kernel *kernel_find(const char *name);

#if defined(__x86_64__) && defined(__GNUC__)
#define KERNEL_X86
extern const Kernel kernel_avx512;
extern const Kernel kernel_avx2;
#elif defined(__aarch64__)
#define KERNEL_NEON
extern const Kernel kernel_neon;
#endif
extern const Kernel kernel_portable;

#endif /* PUSHIDX_MATH_KERNEL_H */
