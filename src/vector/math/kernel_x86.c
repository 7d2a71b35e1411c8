/*
 * kernel_x86.c
 *	  The AVX2 and AVX-512 kernels.
 *
 * Both instruction sets multiply an unsigned byte by a signed byte, so the first operand's signs
 * are moved over to the second.  Codes never hold -128, because it could not be negated.
 */
#include <string.h>

#include "vector/math/kernel.h"

#ifdef KERNEL_X86

#include <immintrin.h>

#define ALWAYS_INLINE inline __attribute__((always_inline))
#define AVX2 __attribute__((target("avx2")))
#define AVX512 __attribute__((target("avx512f,avx512bw,avx512vnni")))

static bool
has_avx2(void)
{
	return __builtin_cpu_supports("avx2");
}

static bool
has_avx512(void)
{
	return __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vnni");
}

static inline AVX2 __m256i
load(const void *bytes)
{
	return _mm256_loadu_si256(bytes);
}

static inline AVX2 __m128i
fold_halves(__m256i sums)
{
	return _mm_add_epi16(_mm256_castsi256_si128(sums), _mm256_extracti128_si256(sums, 1));
}

/* Multiply 32 pairs of bytes, and add the products up in eight 32-bit lanes. */
static inline AVX2 __m256i
multiply(__m256i a, __m256i b)
{
	return _mm256_madd_epi16(_mm256_maddubs_epi16(_mm256_abs_epi8(a), _mm256_sign_epi8(b, a)),
							 _mm256_set1_epi16(1));
}

static inline AVX2 __m256i
products(const int8_t *a, const int8_t *b)
{
	return multiply(load(a), load(b));
}

static inline AVX2 int32_t
add_lanes(__m256i sums)
{
	__m128i total = _mm_add_epi32(_mm256_castsi256_si128(sums), _mm256_extracti128_si256(sums, 1));

	total = _mm_add_epi32(total, _mm_unpackhi_epi64(total, total));
	return _mm_cvtsi128_si32(total) + _mm_extract_epi32(total, 1);
}

/* Kernel.dot.  The portable kernel takes the last elements, if fewer than 32 are left. */
static AVX2 int32_t
dot_avx2(const int8_t *a, const int8_t *b, int count)
{
	__m256i sums = _mm256_setzero_si256();

	for (; count >= 128; count -= 128, a += 128, b += 128)
		sums = _mm256_add_epi32(
			_mm256_add_epi32(sums, _mm256_add_epi32(products(a, b), products(a + 32, b + 32))),
			_mm256_add_epi32(products(a + 64, b + 64), products(a + 96, b + 96)));
	for (; count >= 32; count -= 32, a += 32, b += 32)
		sums = _mm256_add_epi32(sums, products(a, b));
	return add_lanes(sums) + (count > 0 ? kernel_portable.dot(a, b, count) : 0);
}

static inline AVX2 __m128i
load_half(const void *bytes)
{
	return _mm_loadu_si128(bytes);
}

/* Return the levels that the low four bits of 32 bytes stand for. */
static inline AVX2 __m256i
levels_avx2(__m256i bytes)
{
	return _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(load_half(nibble_levels)),
							   bytes & _mm256_set1_epi8(15));
}

/* Kernel.dot_nibbles.  If 16 bytes are left over, their two sets of halves share a register. */
static AVX2 int32_t
dot_nibbles_avx2(const int8_t *a, const uint8_t *nibbles, int count)
{
	const int8_t *rest = a + count / 2;
	__m256i sums = _mm256_setzero_si256();

	for (; count >= 64; count -= 64, a += 32, rest += 32, nibbles += 32)
	{
		__m256i low = multiply(load(a), levels_avx2(load(nibbles)));
		__m256i high = multiply(load(rest), levels_avx2(_mm256_srli_epi16(load(nibbles), 4)));

		sums = _mm256_add_epi32(sums, _mm256_add_epi32(low, high));
	}
	if (count > 0)
	{
		__m256i both = _mm256_set_m128i(_mm_srli_epi16(load_half(nibbles), 4), load_half(nibbles));

		sums = _mm256_add_epi32(
			sums, multiply(_mm256_set_m128i(load_half(rest), load_half(a)), levels_avx2(both)));
	}
	return add_lanes(sums);
}

/*
 * Add the totals of 16 vectors to "sums".  scan_avx2() adds looked-up bytes two to a 16-bit word,
 * and the odd bytes a second time alone.  Taking the odd bytes out of the first sum leaves the even
 * ones.
 */
static inline AVX2 void
add_sixteen(uint32_t *sums, __m128i words, __m128i odd)
{
	__m128i even = _mm_sub_epi16(words, _mm_slli_epi16(odd, 8));
	__m256i low = _mm256_cvtepu16_epi32(_mm_unpacklo_epi16(even, odd));
	__m256i high = _mm256_cvtepu16_epi32(_mm_unpackhi_epi16(even, odd));

	_mm256_storeu_si256((__m256i *) sums, _mm256_add_epi32(load(sums), low));
	_mm256_storeu_si256((__m256i *) (sums + 8), _mm256_add_epi32(load(sums + 8), high));
}

/* Kernel.scan, two groups at a time.  It moves 16-bit totals to "sums" before they can overflow. */
static AVX2 void
scan_avx2(const uint8_t *signs, const uint8_t *tables, int groups, uint32_t *sums)
{
	const __m256i nibble = _mm256_set1_epi8(15);

	memset(sums, 0, BLOCK_VECTORS * sizeof(uint32_t));
	for (; groups > 0; groups -= GROUPS_PER_FLUSH)
	{
		__m256i words[2] = {{0}};
		__m256i odd[2] = {{0}};

		for (int group = 0; group < groups && group < GROUPS_PER_FLUSH;
			 group += 2, signs += 32, tables += 32)
		{
			__m256i low = _mm256_shuffle_epi8(load(tables), load(signs) & nibble);
			__m256i high =
				_mm256_shuffle_epi8(load(tables), _mm256_srli_epi16(load(signs), 4) & nibble);

			words[0] = _mm256_add_epi16(words[0], low);
			odd[0] = _mm256_add_epi16(odd[0], _mm256_srli_epi16(low, 8));
			words[1] = _mm256_add_epi16(words[1], high);
			odd[1] = _mm256_add_epi16(odd[1], _mm256_srli_epi16(high, 8));
		}
		add_sixteen(sums, fold_halves(words[0]), fold_halves(odd[0]));
		add_sixteen(sums + GROUP_BYTES, fold_halves(words[1]), fold_halves(odd[1]));
	}
}

/* Add up each of four registers of sums, and store the first "count" totals. */
static inline AVX2 void
store_totals(const __m256i *sums, int count, int32_t *totals)
{
	__m256i all =
		_mm256_hadd_epi32(_mm256_hadd_epi32(sums[0], sums[1]), _mm256_hadd_epi32(sums[2], sums[3]));

	_mm_maskstore_epi32(
		totals, _mm_cmpgt_epi32(_mm_set1_epi32(count), _mm_setr_epi32(0, 1, 2, 3)),
		_mm_add_epi32(_mm256_castsi256_si128(all), _mm256_extracti128_si256(all, 1)));
}

/*
 * Kernel.dot_sketches for up to four vectors, which share the loads of "b".  If there are fewer,
 * the first stands in for the rest.  The products of 32 bytes fit in 16 bits.
 */
static ALWAYS_INLINE AVX2 void
dot_four_avx2(const uint8_t *const *sketches, int count, int bytes, int bits, const int8_t *b,
			  int32_t *dots)
{
	const __m256i mask = _mm256_set1_epi8((char) ((1 << bits) - 1));
	__m256i sums[4] = {{0}};

	for (int i = 0; i < bytes; i += 32)
	{
		for (int n = 0; n < 4; n++)
		{
			__m256i levels = load(sketches[n < count ? n : 0] + i);
			__m256i words = _mm256_setzero_si256();
			const int8_t *part = b + i;

			for (int shift = 0; shift < 8; shift += bits, part += bytes)
				words = _mm256_add_epi16(
					words,
					_mm256_maddubs_epi16(_mm256_srli_epi16(levels, shift) & mask, load(part)));
			sums[n] = _mm256_add_epi32(sums[n], _mm256_madd_epi16(words, _mm256_set1_epi16(1)));
		}
	}
	store_totals(sums, count, dots);
}

/* Define a Kernel.dot_sketches in which the number of bits is a constant, so that loops unroll. */
#define DEFINE_DOT_SKETCHES(name, target, dot_four)                                                \
	static target void name(const uint8_t *const *sketches, int count, int bytes, int bits,        \
							const int8_t *b, int32_t *dots)                                        \
	{                                                                                              \
		for (; count > 0; count -= 4, sketches += 4, dots += 4)                                    \
		{                                                                                          \
			if (bits == 1)                                                                         \
				dot_four(sketches, count, bytes, 1, b, dots);                                      \
			else                                                                                   \
				dot_four(sketches, count, bytes, 2, b, dots);                                      \
		}                                                                                          \
	}

DEFINE_DOT_SKETCHES(dot_sketches_avx2, AVX2, dot_four_avx2)

static inline AVX512 __m512i
multiply_add(__m512i sums, __m512i a, __m512i b)
{
	__m512i signed_b = _mm512_mask_sub_epi8(b, _mm512_movepi8_mask(a), _mm512_setzero_si512(), b);

	return _mm512_dpbusd_epi32(sums, _mm512_abs_epi8(a), signed_b);
}

/* Return a mask of the first "count" of 64 bytes. */
static inline __mmask64
first_bytes(int count)
{
	return count >= 64 ? ~(__mmask64) 0 : ((__mmask64) 1 << count) - 1;
}

/* Kernel.dot.  Masked loads take the last elements. */
static AVX512 int32_t
dot_avx512(const int8_t *a, const int8_t *b, int count)
{
	__m512i first = _mm512_setzero_si512();
	__m512i second = _mm512_setzero_si512();
	int i = 0;

	for (; i + 128 <= count; i += 128)
	{
		first = multiply_add(first, _mm512_loadu_si512(a + i), _mm512_loadu_si512(b + i));
		second =
			multiply_add(second, _mm512_loadu_si512(a + i + 64), _mm512_loadu_si512(b + i + 64));
	}
	for (; i < count; i += 64)
	{
		__mmask64 rest = first_bytes(count - i);

		first = multiply_add(first, _mm512_maskz_loadu_epi8(rest, a + i),
							 _mm512_maskz_loadu_epi8(rest, b + i));
	}
	return _mm512_reduce_add_epi32(_mm512_add_epi32(first, second));
}

static inline AVX512 __m128i
fold_quarters(__m512i sums)
{
	return fold_halves(
		_mm256_add_epi16(_mm512_castsi512_si256(sums), _mm512_extracti64x4_epi64(sums, 1)));
}

/* Kernel.scan, as scan_avx2() does it, but four groups at a time. */
static AVX512 void
scan_avx512(const uint8_t *signs, const uint8_t *tables, int groups, uint32_t *sums)
{
	const __m512i nibble = _mm512_set1_epi8(15);

	memset(sums, 0, BLOCK_VECTORS * sizeof(uint32_t));
	for (; groups > 0; groups -= GROUPS_PER_FLUSH)
	{
		__m512i words[2] = {{0}};
		__m512i odd[2] = {{0}};

		for (int group = 0; group < groups && group < GROUPS_PER_FLUSH;
			 group += 4, signs += 64, tables += 64)
		{
			__m512i bytes = _mm512_loadu_si512(signs);

			for (int half = 0; half < 2; half++, bytes = _mm512_srli_epi16(bytes, 4))
			{
				__m512i entries = _mm512_shuffle_epi8(_mm512_loadu_si512(tables), bytes & nibble);

				words[half] = _mm512_add_epi16(words[half], entries);
				odd[half] = _mm512_add_epi16(odd[half], _mm512_srli_epi16(entries, 8));
			}
		}
		add_sixteen(sums, fold_quarters(words[0]), fold_quarters(odd[0]));
		add_sixteen(sums + GROUP_BYTES, fold_quarters(words[1]), fold_quarters(odd[1]));
	}
}

/* Kernel.dot_nibbles. */
static AVX512 int32_t
dot_nibbles_avx512(const int8_t *a, const uint8_t *nibbles, int count)
{
	const __m512i levels = _mm512_broadcast_i32x4(load_half(nibble_levels));
	const __m512i nibble = _mm512_set1_epi8(15);
	__m512i low = _mm512_setzero_si512();
	__m512i high = _mm512_setzero_si512();

	for (int i = 0; i < count / 2; i += 64)
	{
		__mmask64 rest = first_bytes(count / 2 - i);
		__m512i bytes = _mm512_maskz_loadu_epi8(rest, nibbles + i);

		low = multiply_add(low, _mm512_maskz_loadu_epi8(rest, a + i),
						   _mm512_shuffle_epi8(levels, bytes & nibble));
		high = multiply_add(high, _mm512_maskz_loadu_epi8(rest, a + count / 2 + i),
							_mm512_shuffle_epi8(levels, _mm512_srli_epi16(bytes, 4) & nibble));
	}
	return _mm512_reduce_add_epi32(_mm512_add_epi32(low, high));
}

/* Load 64 bytes, or 32 and zeroes.  A masked load would wait for the cache line that follows. */
static ALWAYS_INLINE AVX512 __m512i
load_wide(const void *bytes, bool half)
{
	return half ? _mm512_zextsi256_si512(load(bytes)) : _mm512_loadu_si512(bytes);
}

/* Add the products of 64 bytes, or of half as many, from "i" on to the sums of four vectors. */
static ALWAYS_INLINE AVX512 void
add_four_avx512(const uint8_t *const *sketches, int count, int bytes, int bits, const int8_t *b,
				int i, bool half, __m512i *sums)
{
	const __m512i mask = _mm512_set1_epi8((char) ((1 << bits) - 1));

	for (int n = 0; n < 4; n++)
	{
		__m512i levels = load_wide(sketches[n < count ? n : 0] + i, half);
		const int8_t *part = b + i;

		for (int shift = 0; shift < 8; shift += bits, part += bytes)
			sums[n] = _mm512_dpbusd_epi32(sums[n], _mm512_srli_epi16(levels, shift) & mask,
										  load_wide(part, half));
	}
}

/* Like dot_four_avx2(). */
static ALWAYS_INLINE AVX512 void
dot_four_avx512(const uint8_t *const *sketches, int count, int bytes, int bits, const int8_t *b,
				int32_t *dots)
{
	__m512i sums[4] = {{0}};
	__m256i halves[4];
	int i = 0;

	for (; i + 64 <= bytes; i += 64)
		add_four_avx512(sketches, count, bytes, bits, b, i, false, sums);
	if (i < bytes)
		add_four_avx512(sketches, count, bytes, bits, b, i, true, sums);
	for (int n = 0; n < 4; n++)
		halves[n] = _mm256_add_epi32(_mm512_castsi512_si256(sums[n]),
									 _mm512_extracti64x4_epi64(sums[n], 1));
	store_totals(halves, count, dots);
}

DEFINE_DOT_SKETCHES(dot_sketches_avx512, AVX512, dot_four_avx512)

const Kernel kernel_avx2 = {"avx2",	   has_avx2,		 dot_avx2,
							scan_avx2, dot_nibbles_avx2, dot_sketches_avx2};
const Kernel kernel_avx512 = {"avx512",	   has_avx512,		   dot_avx512,
							  scan_avx512, dot_nibbles_avx512, dot_sketches_avx512};

#endif /* KERNEL_X86 */
