/*
 * kernel.c
 *	  The portable kernel, and the choice of a kernel at run time.
 */
#include <string.h>

#include "vector/math/kernel.h"

static bool
always(void)
{
	return true;
}

static int32_t
dot(const int8_t *a, const int8_t *b, int count)
{
	int32_t sum = 0;

	for (int i = 0; i < count; i++)
		sum += a[i] * b[i];
	return sum;
}

/* Kernel.scan, in plain C. */
static void
scan(const uint8_t *signs, const uint8_t *tables, int groups, uint32_t *sums)
{
	memset(sums, 0, BLOCK_VECTORS * sizeof(uint32_t));
	for (int group = 0; group < groups; group++, signs += GROUP_BYTES, tables += GROUP_BYTES)
	{
		for (int i = 0; i < GROUP_BYTES; i++)
		{
			sums[i] += tables[signs[i] & 15];
			sums[i + GROUP_BYTES] += tables[signs[i] >> 4];
		}
	}
}

static int32_t
dot_nibbles(const int8_t *a, const uint8_t *nibbles, int count)
{
	const int8_t *rest = a + count / 2;
	int32_t sum = 0;

	for (int i = 0; i < count / 2; i++)
		sum += a[i] * nibble_levels[nibbles[i] & 15] + rest[i] * nibble_levels[nibbles[i] >> 4];
	return sum;
}

/* Kernel.dot_sketches, in plain C. */
static void
dot_sketches(const uint8_t *const *sketches, int count, int bytes, int bits, const int8_t *b,
			 int32_t *dots)
{
	for (int n = 0; n < count; n++)
	{
		const int8_t *part = b;
		int32_t sum = 0;

		for (int shift = 0; shift < 8; shift += bits, part += bytes)
			for (int i = 0; i < bytes; i++)
				sum += (sketches[n][i] >> shift & ((1 << bits) - 1)) * part[i];
		dots[n] = sum;
	}
}

const Kernel kernel_portable = {"portable", always, dot, scan, dot_nibbles, dot_sketches};

const Kernel *const kernels[] = {
#ifdef KERNEL_X86
	&kernel_avx512, &kernel_avx2,
#endif
#ifdef KERNEL_NEON
	&kernel_neon,
#endif
	&kernel_portable, NULL};

const Kernel *kernel = &kernel_portable;

/* Return a supported kernel by name, or the best one for "auto"; or NULL if there is none. */
const Kernel *
kernel_find(const char *name)
{
	for (int i = 0; kernels[i] != NULL; i++)
		if ((strcmp(name, "auto") == 0 || strcmp(name, kernels[i]->name) == 0) &&
			kernels[i]->is_supported())
			return kernels[i];
	return NULL;
}
