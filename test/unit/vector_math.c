/*
 * vector_math.c
 *	  Tests of src/vector/math, which needs no server.
 *
 * Buffers are allocated at their exact size, so that a sanitizer sees any overrun.  For each kernel
 * it prints a digest of all that was encoded, to be compared with the others.
 */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "vector/math/hash.h"
#include "vector/math/nibbles.h"
#include "vector/math/signs.h"
#include "vector/math/sketch.h"

#define CHECK(condition) check(condition, #condition, __LINE__)

static uint64_t draws;
static uint64_t digest;

static void
check(bool holds, const char *text, int line)
{
	if (holds)
		return;
	printf("line %d, after %llu draws: %s\n", line, (unsigned long long) draws, text);
	exit(1);
}

static void *
allocate(size_t size)
{
	void *memory = calloc(size > 0 ? size : 1, 1);

	if (memory == NULL)
		abort();
	return memory;
}

static uint64_t
draw(void)
{
	return seed_draw(1, draws++);
}

/* From -1 to 1. */
static double
uniform(void)
{
	return (double) (draw() >> 11) * 0x1p-52 - 1;
}

static int8_t
draw_byte(bool extreme)
{
	return (int8_t) (extreme ? (draw() % 8 == 0 ? -127 : 127) : (int) (draw() % 255) - 127);
}

static void
test_dot(const Kernel *tested, int count, bool extreme)
{
	int8_t *a = allocate(count);
	int8_t *b = allocate(count);
	int32_t expected = 0;

	for (int i = 0; i < count; i++)
	{
		a[i] = draw_byte(extreme);
		b[i] = draw_byte(extreme);
		expected += a[i] * b[i];
	}
	CHECK(tested->dot(a, b, count) == expected);
	free(a);
	free(b);
}

static void
test_dot_nibbles(const Kernel *tested, int count, bool extreme)
{
	int8_t *a = allocate(count);
	uint8_t *nibbles = allocate(count / 2);
	int32_t expected = 0;

	for (int i = 0; i < count; i++)
	{
		int number = extreme ? (draw() % 8 == 0 ? 0 : 15) : (int) (draw() % 16);

		a[i] = draw_byte(extreme);
		nibbles[i % (count / 2)] |= number << i / (count / 2) * 4;
		expected += a[i] * nibble_levels[number];
	}
	CHECK(tested->dot_nibbles(a, nibbles, count) == expected);
	free(a);
	free(nibbles);
}

static void
test_dot_sketches(const Kernel *tested, int count, int bytes, int bits, bool extreme)
{
	int elements = bytes * 8 / bits;
	int8_t *b = allocate(elements);
	uint8_t **sketches = allocate(count * sizeof(uint8_t *));
	int32_t *expected = allocate(count * sizeof(int32_t));
	int32_t *dots = allocate(count * sizeof(int32_t));

	for (int i = 0; i < elements; i++)
		b[i] = (int8_t) (extreme ? -127 : draw_byte(false));
	for (int n = 0; n < count; n++)
	{
		sketches[n] = allocate(bytes);
		for (int i = 0; i < elements; i++)
		{
			int level = (int) (extreme ? ~0U : draw()) & ((1 << bits) - 1);

			sketches[n][i % bytes] |= level << i / bytes * bits;
			expected[n] += level * b[i];
		}
	}
	tested->dot_sketches((const uint8_t *const *) sketches, count, bytes, bits, b, dots);
	for (int n = 0; n < count; n++)
	{
		CHECK(dots[n] == expected[n]);
		free(sketches[n]);
	}
	free(b);
	free(sketches);
	free(expected);
	free(dots);
}

static void
test_scan(const Kernel *tested, int groups, bool extreme)
{
	size_t size = (size_t) groups * GROUP_BYTES;
	uint8_t *signs = allocate(size);
	uint8_t *tables = allocate(size);
	uint32_t sums[BLOCK_VECTORS];

	for (size_t i = 0; i < size; i++)
	{
		signs[i] = (uint8_t) draw();
		tables[i] = extreme ? UINT8_MAX : (uint8_t) draw();
	}
	tested->scan(signs, tables, groups, sums);
	for (int vector = 0; vector < BLOCK_VECTORS; vector++)
	{
		uint32_t expected = 0;

		for (size_t at = 0; at < size; at += GROUP_BYTES)
			expected +=
				tables[at + (signs[at + vector % GROUP_BYTES] >> vector / GROUP_BYTES * 4 & 15)];
		CHECK(sums[vector] == expected);
	}
	free(signs);
	free(tables);
}

static long double
true_distance(Metric metric, const float *a, const float *b, int dims)
{
	long double sums[4] = {0};

	for (int i = 0; i < dims; i++)
	{
		sums[0] += ((long double) a[i] - b[i]) * ((long double) a[i] - b[i]);
		sums[1] += (long double) a[i] * b[i];
		sums[2] += (long double) a[i] * a[i];
		sums[3] += (long double) b[i] * b[i];
	}
	if (metric == METRIC_L2)
		return sqrtl(sums[0]);
	return metric == METRIC_IP ? -sums[1] : 1 - sums[1] / sqrtl(sums[2] * sums[3]);
}

static bool
contains(Bounds bounds, long double distance)
{
	return bounds.lower <= distance && distance <= bounds.upper;
}

/* A reduced code comes back whole from packing, and its bounds hold. */
static void
test_nibbles(const Space *space, const Target *target, const Code *whole, long double distance)
{
	int width = space->width;
	uint8_t *nibbles = allocate(width / 2);
	Code reduced = {.high = allocate(width), .low = allocate(width)};
	Code packed = {.nibbles = nibbles};

	nibbles_reduce(width, whole, &reduced);
	nibbles_pack(width, &reduced, nibbles);
	packed.coarse = reduced.coarse;
	CHECK(contains(code_bounds(space, target, &packed), distance));

	memset(reduced.high, 0, width);
	CHECK(!nibbles_are_sound(width, &reduced));
	nibbles_unpack(width, nibbles, &reduced);
	CHECK(nibbles_are_sound(width, &reduced));
	CHECK(contains(code_bounds(space, target, &reduced), distance));
	for (int i = 0; i < width / 2; i++)
		digest = seed_draw(digest, nibbles[i]);

	free(nibbles);
	free(reduced.high);
	free(reduced.low);
}

/* A sketch's guess at the product with its own code is that code's squared length. */
static void
test_sketch(int width, int bits, const Code *code)
{
	Sketch *sketch = allocate(sizeof(Sketch) + sketch_bytes(width, bits));
	SketchTarget target = {.high = allocate(sketch_elements(width, bits))};
	const uint8_t *levels = sketch->levels;
	int32_t dot;

	sketch_encode(width, bits, code, sketch);
	sketch_aim(width, bits, METRIC_IP, code, &target);
	kernel->dot_sketches(&levels, 1, target.bytes, bits, target.high, &dot);
	CHECK(fabs(sketch_score(&target, sketch, dot) + target.squares) <=
		  target.squares * 1e-3 + 1e-70);
	for (int i = 0; i < target.bytes; i++)
		digest = seed_draw(digest, levels[i]);
	free(sketch);
	free(target.high);
}

/* Vectors of any size, at any distance from each other and from the centre. */
static void
test_bounds(Metric metric, int dims, bool centred)
{
	static const double sizes[] = {1e-30, 1e-3, 1, 1, 1000, 1e30};
	static const double gaps[] = {0, 1e-6, 1e-3, 1, 1000};
	int width = code_width(dims);
	float *a = allocate(dims * sizeof(float));
	float *b = allocate(dims * sizeof(float));
	float *centre = allocate(dims * sizeof(float));
	Space space = {metric,
				   dims,
				   width,
				   draw(),
				   centred ? centre : NULL,
				   0,
				   false,
				   allocate(width * sizeof(float))};
	Code code = {.high = allocate(width), .low = allocate(width)};
	Target target = {{.high = allocate(width), .low = allocate(width)}};
	double size = sizes[draw() % 6];
	double gap = gaps[draw() % 5];
	double remoteness = gaps[draw() % 5];
	Checkpoints checkpoints;
	long double distance;

	for (int i = 0; i < dims; i++)
	{
		a[i] = (float) (size * uniform());
		b[i] = (float) (a[i] + size * gap * uniform());
		centre[i] = (float) (metric == METRIC_COSINE ? uniform() / dims
													 : a[i] + size * remoteness * uniform());
	}
	space.centre_norm = centred ? sqrt(distance_dot(centre, centre, dims)) : 0;
	code_encode(&space, a, &code);
	code_encode_target(&space, b, &target);
	code_checkpoints(a, dims, &checkpoints);
	distance = true_distance(metric, a, b, dims);

	CHECK(code_is_sound(width, &code));
	code.high[0] ^= 1;
	CHECK(!code_is_sound(width, &code));
	code.high[0] ^= 1;

	CHECK(contains(code_bounds(&space, &target, &code), distance));
	CHECK(contains(code_fine_bounds(&space, &target, &code), distance));
	test_sketch(width, 1 + (int) (draw() % 2), &code);
	if (centred)
		test_nibbles(&space, &target, &code, distance);
	else
	{
		Bounds whole = code_bounds_early(&space, &target, &code, &checkpoints, INFINITY);

		CHECK(contains(whole, distance));
		CHECK(code_bounds_early(&space, &target, &code, &checkpoints, -INFINITY).lower <=
			  whole.lower);
	}
	for (int i = 0; i < width; i++)
		digest = seed_draw(digest, (uint64_t) (code.high[i] * LOW_STEPS + code.low[i]));

	free(a);
	free(b);
	free(centre);
	free(space.scratch);
	free(code.high);
	free(code.low);
	free(target.code.high);
	free(target.code.low);
}

static void
test_kernel(const Kernel *tested)
{
	static const int dims[] = {1, 2, 3, 31, 32, 33, 100, 384, 784, 1000, 3072, 16000};

	kernel = tested;
	draws = digest = 0;
	for (int extreme = 0; extreme < 2; extreme++)
	{
		for (int count = 0; count <= 300; count++)
			test_dot(tested, count, extreme);
		test_dot(tested, 16000, extreme);
		for (int count = 32; count <= 16000; count += count < 512 ? 32 : 7744)
			test_dot_nibbles(tested, count, extreme);
		for (int bytes = 32; bytes <= 2016; bytes += bytes < 288 ? 32 : 864)
			for (int count = 0; count < 20; count++)
				test_dot_sketches(tested, count / 2, bytes, 1 + count % 2, extreme);
		for (int groups = 8; groups <= 4000; groups += groups < 300 ? 8 : 616)
			test_scan(tested, groups, extreme);
	}
	for (size_t i = 0; i < sizeof(dims) / sizeof(dims[0]); i++)
		for (int trial = 0; trial < 30000 / (dims[i] + 100) * 6; trial++)
			test_bounds(METRIC_L2 + trial % 3, dims[i], trial % 2);
}

int
main(void)
{
	CHECK(seed_from_text("a") == UINT64_C(0xAF63DC4C8601EC8C));
	for (int i = 0; kernels[i] != NULL; i++)
	{
		if (!kernels[i]->is_supported())
			continue;
		test_kernel(kernels[i]);
		printf("%s %016llx\n", kernels[i]->name, (unsigned long long) digest);
	}
	return 0;
}
