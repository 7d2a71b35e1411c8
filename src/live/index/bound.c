/*
 * bound.c
 *	  Making, merging and sorting bounds, the 16-byte tests on one value of a row.
 */
#include "postgres.h"

#include "port/pg_bitutils.h"

#include "live/index/bound.h"
#include "shmem/shared_map.h"

#define MASK_BITS (MASK_WORDS * 32)

/* The top four bits of an area's bound_order() hold its size.  This many bits remain below them. */
#define CURVE_BITS 60

/* Convert degrees to grid coordinates, whose unit is about a centimetre. */
GridPoint
bound_grid_point(double longitude, double latitude)
{
	const double samples = PG_UINT32_MAX / 360.0;

	return (GridPoint){(uint32) Min((longitude + 180) * samples, PG_UINT32_MAX),
					   (uint32) ((latitude + 90) * samples)};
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

/*
 * Make the test that a row has at least "needed" of these values, and at least this Jaccard
 * similarity to them.  Each hash stands for a different value, even if two hashes are equal.
 */
Bound
bound_quorum(const uint64 *hashes, int count, int needed, double jaccard)
{
	Bound bound = {.span = {0, 0}};
	Quorum *quorum = &bound.quorum;
	bool counted = count <= PG_UINT8_MAX;

	/* If the count does not fit in a byte, weaken the test to "any one of the values". */
	quorum->count = counted ? count : PG_UINT8_MAX;
	quorum->needed = counted ? needed : 1;
	quorum->jaccard = counted ? (uint8) (jaccard * (PG_UINT8_MAX - 1e-6)) : 0;
	for (int i = 0; i < count; i++)
	{
		if (count <= MAX_LISTED_BITS)
			quorum->listed[i] = choose_bit(hashes[i], FINE_BITS);
		else if (!has_bit(quorum->mask, choose_bit(hashes[i], MASK_BITS)))
			set_bit(quorum->mask, choose_bit(hashes[i], MASK_BITS));
		else if (counted)
			quorum->collisions++;
	}
	return bound;
}

/* Summarize a row's values, given as distinct hashes, in a zeroed ValueBits. */
void
bound_set_bits(ValueBits *row, const uint64 *hashes, int count)
{
	row->count = count;
	for (int i = 0; i < count; i++)
	{
		set_bit(row->fine, choose_bit(hashes[i], FINE_BITS));
		set_bit(row->mask, choose_bit(hashes[i], MASK_BITS));
	}
}

/* May the row have enough of the quorum's values?  Collisions only cause false positives. */
bool
bound_has_quorum(const Quorum *quorum, const ValueBits *row)
{
	int64 shared = 0; /* an upper limit on the number of values in both sets */

	if (quorum->count <= MAX_LISTED_BITS)
		for (int i = 0; i < quorum->count; i++)
			shared += has_bit(row->fine, quorum->listed[i]);
	else
	{
		for (int i = 0; i < MASK_WORDS; i++)
			shared += pg_popcount32(quorum->mask[i] & row->mask[i]);
		shared += shared > 0 ? quorum->collisions : 0;
	}
	return shared >= quorum->needed &&
		   shared * PG_UINT8_MAX >= quorum->jaccard * (quorum->count - shared + row->count);
}

static uint32
choose_token_bit(uint64 token)
{
	return 1 + choose_bit(token, TOKEN_BITS - 1);
}

/* Make a checklist also ask for one of these tokens.  False if there are none, or too many. */
bool
bound_add_choice(Checklist *checklist, const uint64 *tokens, int count)
{
	int used = 0;

	while (used < CHECKLIST_ITEMS && checklist->items[used] != 0)
		used++;
	if (count == 0 || used + count > CHECKLIST_ITEMS)
		return false;
	for (int i = 0; i < count; i++)
		checklist->items[used + i] = choose_token_bit(tokens[i]);
	checklist->items[used + count - 1] |= ENDS_CHOICE;
	return true;
}

/* Summarize a row's tokens in a zeroed TokenBits. */
void
bound_set_token_bits(TokenBits *row, const uint64 *tokens, int count)
{
	for (int i = 0; i < count; i++)
		set_bit(row->words, choose_token_bit(tokens[i]));
}

/* Widen a bound to admit all that "other" does.  A merged quorum or checklist admits every row. */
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
	else if (kind == BOUND_QUORUM)
		bound->quorum = (Quorum){0};
	else
		bound->checklist = (Checklist){{0}};
}

static uint64
span_middle(Span span)
{
	return span.low + (span.high - span.low) / 2;
}

/*
 * Reduce a position to this many bits, keeping the order.  As in a float, the numbers near zero
 * keep the most detail.
 */
static uint64
shorten_position(uint64 position, int bits)
{
	const uint64 zero = UINT64CONST(1) << 63;
	uint64 magnitude = position >= zero ? position - zero : zero - 1 - position;
	int exponent = pg_leftmost_one_pos64(magnitude | 1);
	uint64 rank = (uint64) exponent << 57 | magnitude << (63 - exponent) << 1 >> 7;

	return bits == 0 ? 0 : (position >= zero ? zero + rank : zero - 1 - rank) >> (64 - bits);
}

/*
 * Halve the grid this many times each way, and return how far along a Hilbert curve the point's
 * square lies.
 */
static uint64
curve_position(GridPoint point, int halvings)
{
	uint64 position = 0;

	for (int bit = 31; bit > 31 - halvings; bit--)
	{
		uint32 east = point.x >> bit & 1;
		uint32 north = point.y >> bit & 1;

		position = position << 2 | (3 * east ^ north);
		if (!north)
			point = east ? (GridPoint){~point.y, ~point.x} : (GridPoint){point.y, point.x};
	}
	return position;
}

/*
 * Return a number by which to sort entries with these bounds, so that neighbours admit much the
 * same rows.  It affects only the speed of a search.
 *
 * The first bound decides.  Spans are sorted by their middles, which sorts half-open spans by their
 * closed end.  Areas are sorted by their size, to within a factor of four, and then along a Hilbert
 * curve.  Areas that are closer together than their size overlap whatever their order, so such
 * entries are sorted by their first span, if they have a span.
 */
uint64
bound_order(const BoundKind *kinds, const Bound *bounds, int count)
{
	const AreaBound *area = &bounds[0].area;
	GridPoint size;
	uint64 scale;
	uint64 rest = 0;
	int halvings = CURVE_BITS / 2;
	int span = 0;

	while (span < count && kinds[span] != BOUND_SPAN)
		span++;
	if (count == 0 || kinds[0] != BOUND_AREA)
		return count > 0 && span == 0 ? span_middle(bounds[0].span) : 0;

	size = (GridPoint){area->high.x - area->low.x, area->high.y - area->low.y};
	scale = pg_leftmost_one_pos32(size.x | size.y | 1) / 2;
	if (span < count)
	{
		halvings = CURVE_BITS / 2 - 2 * (int) scale;
		rest = shorten_position(span_middle(bounds[span].span), CURVE_BITS - 2 * halvings);
	}
	return scale << CURVE_BITS |
		   curve_position((GridPoint){area->low.x + size.x / 2, area->low.y + size.y / 2}, halvings)
			   << (CURVE_BITS - 2 * halvings) |
		   rest;
}
