/*
 * kernel_neon.c
 *	  The kernel for 64-bit Arm, all of which has NEON.
 */
#include <string.h>

#include "vector/math/kernel.h"

#ifdef KERNEL_NEON

#include <arm_neon.h>

static bool
has_neon(void)
{
	return true;
}

/* Add the products of 16 pairs of bytes to four sums.  Two of at most 127 * 127 fit in 16 bits. */
static inline int32x4_t
multiply_add(int32x4_t sums, int8x16_t a, int8x16_t b)
{
	return vpadalq_s16(sums, vmlal_high_s8(vmull_s8(vget_low_s8(a), vget_low_s8(b)), a, b));
}

/* Kernel.dot, 16 elements at a time. */
static int32_t
dot(const int8_t *a, const int8_t *b, int count)
{
	int32x4_t sums = vdupq_n_s32(0);
	int i = 0;

	for (; i + 16 <= count; i += 16)
		sums = multiply_add(sums, vld1q_s8(a + i), vld1q_s8(b + i));
	return vaddvq_s32(sums) + kernel_portable.dot(a + i, b + i, count - i);
}

static inline void
add_eight(uint32_t *sums, uint16x8_t words)
{
	vst1q_u32(sums, vaddw_u16(vld1q_u32(sums), vget_low_u16(words)));
	vst1q_u32(sums + 4, vaddw_high_u16(vld1q_u32(sums + 4), words));
}

/* Kernel.scan.  It adds in 16 bits, and moves the totals to "sums" before they can overflow. */
static void
scan(const uint8_t *signs, const uint8_t *tables, int groups, uint32_t *sums)
{
	memset(sums, 0, BLOCK_VECTORS * sizeof(uint32_t));
	for (; groups > 0; groups -= GROUPS_PER_FLUSH)
	{
		uint16x8_t words[4] = {vdupq_n_u16(0), vdupq_n_u16(0), vdupq_n_u16(0), vdupq_n_u16(0)};

		for (int group = 0; group < groups && group < GROUPS_PER_FLUSH;
			 group++, signs += GROUP_BYTES, tables += GROUP_BYTES)
		{
			uint8x16_t low =
				vqtbl1q_u8(vld1q_u8(tables), vandq_u8(vld1q_u8(signs), vdupq_n_u8(15)));
			uint8x16_t high = vqtbl1q_u8(vld1q_u8(tables), vshrq_n_u8(vld1q_u8(signs), 4));

			words[0] = vaddw_u8(words[0], vget_low_u8(low));
			words[1] = vaddw_high_u8(words[1], low);
			words[2] = vaddw_u8(words[2], vget_low_u8(high));
			words[3] = vaddw_high_u8(words[3], high);
		}
		for (size_t i = 0; i < 4; i++)
			add_eight(sums + 8 * i, words[i]);
	}
}

/* Kernel.dot_nibbles, 32 elements at a time. */
static int32_t
dot_nibbles(const int8_t *a, const uint8_t *nibbles, int count)
{
	int8x16_t levels = vld1q_s8(nibble_levels);
	int32x4_t sums = vdupq_n_s32(0);

	for (int i = 0; i < count / 2; i += 16)
	{
		uint8x16_t bytes = vld1q_u8(nibbles + i);

		sums = multiply_add(sums, vld1q_s8(a + i),
							vqtbl1q_s8(levels, vandq_u8(bytes, vdupq_n_u8(15))));
		sums = multiply_add(sums, vld1q_s8(a + count / 2 + i),
							vqtbl1q_s8(levels, vshrq_n_u8(bytes, 4)));
	}
	return vaddvq_s32(sums);
}

/* Kernel.dot_sketches, 16 bytes at a time.  The products of one such load fit in 16 bits. */
static void
dot_sketches(const uint8_t *const *sketches, int count, int bytes, int bits, const int8_t *b,
			 int32_t *dots)
{
	uint8x16_t mask = vdupq_n_u8((1 << bits) - 1);
	int8x16_t shift = vdupq_n_s8((int8_t) -bits);

	for (int n = 0; n < count; n++)
	{
		int32x4_t sums = vdupq_n_s32(0);

		for (int i = 0; i < bytes; i += 16)
		{
			uint8x16_t rest = vld1q_u8(sketches[n] + i);
			const int8_t *part = b + i;
			int16x8_t words = vdupq_n_s16(0);

			for (int done = 0; done < 8; done += bits, part += bytes, rest = vshlq_u8(rest, shift))
			{
				int8x16_t left = vreinterpretq_s8_u8(vandq_u8(rest, mask));
				int8x16_t right = vld1q_s8(part);

				words = vmlal_high_s8(vmlal_s8(words, vget_low_s8(left), vget_low_s8(right)), left,
									  right);
			}
			sums = vpadalq_s16(sums, words);
		}
		dots[n] = vaddvq_s32(sums);
	}
}

const Kernel kernel_neon = {"neon", has_neon, dot, scan, dot_nibbles, dot_sketches};

#endif /* KERNEL_NEON */
