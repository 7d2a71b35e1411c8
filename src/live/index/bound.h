/*
 * bound.h
 *	  Bounds: tests on one value of a row, each stored in 16 bytes.
 *
 * Testing a bound takes only integer arithmetic, so it is safe under Database.lock.  A bound may
 * admit values that the filter rejects, but never rejects a value that the filter accepts.
 */
#ifndef PUSHIDX_INDEX_BOUND_H
#define PUSHIDX_INDEX_BOUND_H

/* Which member of a Bound is in use. */
typedef enum BoundKind
{
	BOUND_SPAN,		 /* a Span, tested against a uint64 position */
	BOUND_AREA,		 /* an AreaBound, tested against a GridPoint */
	BOUND_QUORUM,	 /* a Quorum, tested against ValueBits */
	BOUND_CHECKLIST, /* a Checklist, tested against TokenBits */
} BoundKind;

/* A range of positions, including both ends. */
typedef struct Span
{
	uint64 low;
	uint64 high;
} Span;

/* A longitude and a latitude, as integers. */
typedef struct GridPoint
{
	uint32 x;
	uint32 y;
} GridPoint;

/* A rectangle, including its edges. */
typedef struct AreaBound
{
	GridPoint low;
	GridPoint high;
} AreaBound;

/*
 * A set of values is summarized as a bitmap, in which each value's hash sets one bit.  A row has
 * two such bitmaps: a "fine" bitmap of FINE_BITS bits, and a coarse "mask" of MASK_WORDS words.  A
 * quorum of up to MAX_LISTED_BITS values lists the numbers of its bits in the fine bitmap.  A
 * larger quorum has no room for such a list, and stores a mask.
 */
#define FINE_BITS 4096
#define MAX_LISTED_BITS 6
#define MASK_WORDS 3

/* The test that at least "needed" of a set of "count" values are among the row's values. */
typedef struct Quorum
{
	uint8 count;
	uint8 needed;
	uint8 jaccard;	  /* the least Jaccard similarity of the two sets, in 255ths */
	uint8 collisions; /* how many values share their bit of the mask with an earlier one */
	union
	{
		uint16 listed[MAX_LISTED_BITS];
		uint32 mask[MASK_WORDS];
	};
} Quorum;

/* A row's set of values, as quorums are tested against it. */
typedef struct ValueBits
{
	uint32 count; /* no more than the number of distinct values */
	uint32 mask[MASK_WORDS];
	uint32 fine[FINE_BITS / 32];
} ValueBits;

/*
 * A row's tokens are summarized as a bitmap too.  It is larger than those above, since a document
 * has many tokens, and its keys lead to many entries that only their other tokens can tell apart.
 */
#define TOKEN_BITS 32768
#define CHECKLIST_ITEMS 8
#define ENDS_CHOICE TOKEN_BITS

/*
 * An AND of choices, each of which is an OR of tokens.  An item is the number of a token's bit,
 * plus ENDS_CHOICE in the last item of a choice.  Unused items are zero, which is no token's bit.
 */
typedef struct Checklist
{
	uint16 items[CHECKLIST_ITEMS];
} Checklist;

/* A row's set of tokens, as checklists are tested against it. */
typedef struct TokenBits
{
	uint32 words[TOKEN_BITS / 32];
} TokenBits;

/* One test.  Its kind is kept in the BoundsTreeLayout. */
typedef union Bound
{
	Span span;
	AreaBound area;
	Quorum quorum;
	Checklist checklist;
} Bound;

extern GridPoint bound_grid_point(double longitude, double latitude);
extern Bound bound_quorum(const uint64 *hashes, int count, int needed, double jaccard);
extern void bound_set_bits(ValueBits *row, const uint64 *hashes, int count);
extern bool bound_has_quorum(const Quorum *quorum, const ValueBits *row);
extern bool bound_add_choice(Checklist *checklist, const uint64 *tokens, int count);
extern void bound_set_token_bits(TokenBits *row, const uint64 *tokens, int count);
extern void bound_widen(BoundKind kind, Bound *bound, const Bound *other);
extern uint64 bound_order(const BoundKind *kinds, const Bound *bounds, int count);

/* May the row have a token of each of the choices?  Collisions only cause false positives. */
static inline bool
bound_meets_checklist(const Checklist *checklist, const TokenBits *row)
{
	uint32 met = 0;

	for (int i = 0; i < CHECKLIST_ITEMS && checklist->items[i] != 0; i++)
	{
		uint32 bit = checklist->items[i] % TOKEN_BITS;

		met |= row->words[bit / 32] >> bit % 32 & 1;
		if ((checklist->items[i] & ENDS_CHOICE) == 0)
			continue;
		if (!met)
			return false;
		met = 0;
	}
	return true;
}

/* Does the row's value pass the test?  BoundKind says what "value" points to. */
static inline bool
bound_admits(BoundKind kind, const Bound *bound, const void *value)
{
	const uint64 *position = value;
	const GridPoint *point = value;

	if (kind == BOUND_SPAN)
		return (bound->span.low <= *position) & (*position <= bound->span.high);
	if (kind == BOUND_AREA)
		return (bound->area.low.x <= point->x) & (point->x <= bound->area.high.x) &
			   (bound->area.low.y <= point->y) & (point->y <= bound->area.high.y);
	if (kind == BOUND_CHECKLIST)
		return bound_meets_checklist(&bound->checklist, value);
	return bound_has_quorum(&bound->quorum, value);
}

#endif /* PUSHIDX_INDEX_BOUND_H */
