/*
 * doubt.h
 *	  Which of the nodes that a method has found may be the nearest, when the codes are packed.
 *
 * Packed codes put near nodes in nearly any order, and the index has nothing finer.  So a round
 * hands on every node whose true score is not clearly worse than that of the last row wanted, and
 * the table decides.  That is about twice the rows wanted on ordinary data, and the whole of a
 * cluster that is tighter than the codes can tell.
 *
 * A calibration sees only what a method misses by the codes' own order.  This rule, which each
 * search applies afresh, keeps what that order loses to a small part of the allowed misses.
 */
#ifndef PUSHIDX_SEARCH_DOUBT_H
#define PUSHIDX_SEARCH_DOUBT_H

#include "vector/index/node.h"

/* The nodes that may be among the nearest. */
typedef struct Doubt
{
	int count;		/* they are among the first so many */
	bool is_closed; /* do enough nodes follow them to show that there are no more? */
	double horizon; /* a distance within which hardly any other node lies */
} Doubt;

/* Return how many nodes to find at first, so that the doubt about "wanted" rows is closed. */
static inline int64
doubt_usual_width(int64 wanted)
{
	return 2 * wanted + 16;
}

extern Doubt doubt_measure(SideIndex *side, const Target *target, const Scored *found, int count,
						   int64 wanted);

#endif /* PUSHIDX_SEARCH_DOUBT_H */
