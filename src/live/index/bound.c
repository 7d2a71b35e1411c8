/*
 * bound.c
 *	  What a guard asks of one part of a row, in 16 bytes that take no functions to test.
 */
#include "postgres.h"

#include "port/pg_bitutils.h"

#include "live/index/bound.h"
#include "shmem/shared_map.h"

#define MASK_BITS (MASK_WORDS * 32)

/* Of an area's order, what its size leaves. */
#define CURVE_BITS 60

/* A step is about a centimetre. */
Spot
bound_spot(double longitude, double latitude)
{
	const double steps = PG_UINT32_MAX / 360.0;

	return (Spot){(uint32) Min((longitude + 180) * steps, PG_UINT32_MAX),
				  (uint32) ((latitude + 90) * steps)};
}

static inline bool
has_bit(const uint32 *words, uint32 bit)
{
	return words[bit / 32] >> bit % 32 & 1;
}

static inline void
set_bit(uint32 *words, uint32 bit)
{
	words[bit / 32] |= 1U << bit % 32;
}

static uint32
choose_bit(uint64 hash, int bits)
{
	return hash_mix(hash) % bits;
}

Bound
bound_quorum(const uint64 *hashes, int count, int needed, double jaccard)
{
	Bound bound = {.span = {0, 0}};
	Quorum *quorum = &bound.quorum;
	bool counted = count <= PG_UINT8_MAX;

	/* Of a set too large to count, any one value will do. */
	quorum->count = counted ? count : PG_UINT8_MAX;
	quorum->needed = counted ? needed : 1;
	quorum->jaccard = counted ? (uint8) (jaccard * (PG_UINT8_MAX - 1e-6)) : 0;
	for (int i = 0; i < count; i++)
	{
		if (count <= MAX_LISTED_MARKS)
			quorum->marks[i] = choose_bit(hashes[i], NUM_MARKS);
		else if (!has_bit(quorum->mask, choose_bit(hashes[i], MASK_BITS)))
			set_bit(quorum->mask, choose_bit(hashes[i], MASK_BITS));
		else if (counted)
			quorum->hidden++;
	}
	return bound;
}

void
bound_mark(Marks *marks, const uint64 *hashes, int count)
{
	marks->count = count;
	for (int i = 0; i < count; i++)
	{
		set_bit(marks->marks, choose_bit(hashes[i], NUM_MARKS));
		set_bit(marks->mask, choose_bit(hashes[i], MASK_BITS));
	}
}

bool
bound_has_quorum(const Quorum *quorum, const Marks *marks)
{
	int64 shared = 0; /* at most */

	if (quorum->count <= MAX_LISTED_MARKS)
		for (int i = 0; i < quorum->count; i++)
			shared += has_bit(marks->marks, quorum->marks[i]);
	else
	{
		for (int i = 0; i < MASK_WORDS; i++)
			shared += pg_popcount32(quorum->mask[i] & marks->mask[i]);
		shared += shared > 0 ? quorum->hidden : 0;
	}
	return shared >= quorum->needed &&
		   shared * PG_UINT8_MAX >= quorum->jaccard * (quorum->count - shared + marks->count);
}

void
bound_widen(BoundKind kind, Bound *bound, const Bound *other)
{
	if (kind == BOUND_SPAN)
		bound->span =
			(Span){Min(bound->span.low, other->span.low), Max(bound->span.high, other->span.high)};
	else if (kind == BOUND_AREA)
		bound->area = (AreaBound){
			{Min(bound->area.low.x, other->area.low.x), Min(bound->area.low.y, other->area.low.y)},
			{Max(bound->area.high.x, other->area.high.x),
			 Max(bound->area.high.y, other->area.high.y)}};
	else
		bound->quorum = (Quorum){0};
}

static uint64
span_middle(Span span)
{
	return span.low + (span.high - span.low) / 2;
}

/* The same order in fewer bits.  As in a float, numbers near zero keep the most detail. */
static uint64
shorten_position(uint64 position, int bits)
{
	const uint64 zero = UINT64CONST(1) << 63;
	uint64 magnitude = position >= zero ? position - zero : zero - 1 - position;
	int exponent = pg_leftmost_one_pos64(magnitude | 1);
	uint64 rank = (uint64) exponent << 57 | magnitude << (63 - exponent) << 1 >> 7;

	return bits == 0 ? 0 : (position >= zero ? zero + rank : zero - 1 - rank) >> (64 - bits);
}

/* How far along a Hilbert curve the spot's square is, of those that this many halvings give. */
static uint64
curve_position(Spot spot, int halvings)
{
	uint64 position = 0;

	for (int bit = 31; bit > 31 - halvings; bit--)
	{
		uint32 east = spot.x >> bit & 1;
		uint32 north = spot.y >> bit & 1;

		position = position << 2 | (3 * east ^ north);
		if (!north)
			spot = east ? (Spot){~spot.y, ~spot.x} : (Spot){spot.y, spot.x};
	}
	return position;
}

/*
 * Spans go by their middles, which sorts those that are open at one end by the other.  Areas go
 * by their size, to within a factor of four, and then along a curve.  Those that are closer than
 * their size admit much the same whatever their order, so a span, if there is one, sorts them.
 */
uint64
bound_order(const BoundKind *kinds, const Bound *bounds, int count)
{
	const AreaBound *area = &bounds[0].area;
	Spot size;
	uint64 scale;
	uint64 rest = 0;
	int halvings = CURVE_BITS / 2;
	int span = 0;

	while (span < count && kinds[span] != BOUND_SPAN)
		span++;
	if (count == 0 || kinds[0] != BOUND_AREA)
		return count > 0 && span == 0 ? span_middle(bounds[0].span) : 0;

	size = (Spot){area->high.x - area->low.x, area->high.y - area->low.y};
	scale = pg_leftmost_one_pos32(size.x | size.y | 1) / 2;
	if (span < count)
	{
		halvings = CURVE_BITS / 2 - 2 * (int) scale;
		rest = shorten_position(span_middle(bounds[span].span), CURVE_BITS - 2 * halvings);
	}
	return scale << CURVE_BITS |
		   curve_position((Spot){area->low.x + size.x / 2, area->low.y + size.y / 2}, halvings)
			   << (CURVE_BITS - 2 * halvings) |
		   rest;
}
