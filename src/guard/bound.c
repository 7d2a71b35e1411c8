/*
 * bound.c
 *	  What a guard asks of one part of a row, in 16 bytes that take no functions to test.
 */
#include "postgres.h"

#include "port/pg_bitutils.h"

#include "base/shared_map.h"
#include "guard/bound.h"

#define MASK_BITS (MASK_WORDS * 32)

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

/*
 * Spans go by their middles, which sorts those that are open at one end by the other.  Areas go
 * by their size, to within a factor of four, and then along a Z-shaped curve.
 */
uint64
bound_order(BoundKind kind, const Bound *bound)
{
	const AreaBound *area = &bound->area;
	uint32 width;
	uint32 height;
	uint64 order;

	if (kind != BOUND_AREA)
		return kind == BOUND_SPAN ? bound->span.low + (bound->span.high - bound->span.low) / 2 : 0;
	width = area->high.x - area->low.x;
	height = area->high.y - area->low.y;
	order = pg_leftmost_one_pos32(width | height | 1) / 2;
	for (int bit = 31; bit >= 2; bit--)
		order = order << 2 | ((area->low.x + width / 2) >> bit & 1) << 1 |
				((area->low.y + height / 2) >> bit & 1);
	return order;
}
