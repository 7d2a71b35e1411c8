/*
 * bound.h
 *	  What a guard asks of one part of a row, in 16 bytes that take no functions to test.
 *
 * A bound may admit too much, never too little.
 */
#ifndef PUSHIDX_INDEX_BOUND_H
#define PUSHIDX_INDEX_BOUND_H

typedef enum BoundKind
{
	BOUND_SPAN,	  /* against a uint64 position */
	BOUND_AREA,	  /* against a Spot */
	BOUND_QUORUM, /* against Marks */
} BoundKind;

/* All limits are inclusive. */
typedef struct Span
{
	uint64 low;
	uint64 high;
} Span;

typedef struct Spot
{
	uint32 x;
	uint32 y;
} Spot;

typedef struct AreaBound
{
	Spot low;
	Spot high;
} AreaBound;

/* A hash is cut down to one of this many marks, or in a larger set to one bit of a mask. */
#define NUM_MARKS 4096
#define MAX_LISTED_MARKS 6
#define MASK_WORDS 3

/* So many of a set of values must be among the row's. */
typedef struct Quorum
{
	uint8 count;
	uint8 needed;
	uint8 jaccard; /* the least similarity of the two sets, in 255ths */
	uint8 hidden;  /* how many values share their bit of the mask with an earlier one */
	union
	{
		uint16 marks[MAX_LISTED_MARKS];
		uint32 mask[MASK_WORDS];
	};
} Quorum;

/* The row's values. */
typedef struct Marks
{
	uint32 count; /* at most the number of distinct ones */
	uint32 mask[MASK_WORDS];
	uint32 marks[NUM_MARKS / 32];
} Marks;

typedef union Bound
{
	Span span;
	AreaBound area;
	Quorum quorum;
} Bound;

extern Spot bound_spot(double longitude, double latitude);

/* Each of the hashes stands for another value, even if two are equal. */
extern Bound bound_quorum(const uint64 *hashes, int count, int needed, double jaccard);

/* These hashes are distinct, and the marks zeroed. */
extern void bound_mark(Marks *marks, const uint64 *hashes, int count);

extern bool bound_has_quorum(const Quorum *quorum, const Marks *marks);

/* Make a bound admit all that another does. */
extern void bound_widen(BoundKind kind, Bound *bound, const Bound *other);

/* A number by which to sort guards with these bounds, so that neighbours admit much the same. */
extern uint64 bound_order(const BoundKind *kinds, const Bound *bounds, int count);

static inline bool
bound_admits(BoundKind kind, const Bound *bound, const void *value)
{
	const uint64 *position = value;
	const Spot *spot = value;

	if (kind == BOUND_SPAN)
		return (bound->span.low <= *position) & (*position <= bound->span.high);
	if (kind == BOUND_AREA)
		return (bound->area.low.x <= spot->x) & (spot->x <= bound->area.high.x) &
			   (bound->area.low.y <= spot->y) & (spot->y <= bound->area.high.y);
	return bound_has_quorum(&bound->quorum, value);
}

#endif /* PUSHIDX_INDEX_BOUND_H */
