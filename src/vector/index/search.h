/*
 * search.h
 *	  All the rows of a side index, each once, in rounds from near to far.
 *
 * An approximate search asks its method for a few nodes, then for twice as many, and at last
 * sweeps every code; so it never runs out of rows early.  An exact one only sweeps.  Zero vectors
 * and then NULLs come at the very end.
 */
#ifndef PUSHIDX_INDEX_SEARCH_H
#define PUSHIDX_INDEX_SEARCH_H

#include "vector/index/node.h"
#include "vector/page/slot_set.h"

typedef enum Precision
{
	PRECISION_COARSE,
	PRECISION_FINE,
	PRECISION_EXACT
} Precision;

typedef struct Neighbor
{
	Bounds bounds; /* on its distance */
	uint32 slot;
	ItemPointerData tid;
	uint8 precision;
	uint8 odd; /* an OddKind, or zero */
} Neighbor;

typedef struct Round
{
	Neighbor *items; /* if the round is exact, by lower bound */
	int count;
	bool exact;

	/* If exact, no row of a later round is nearer than this.  If not, few are likely to be. */
	double horizon;
} Round;

/* Only rows within this distance of the target are wanted.  More may come. */
typedef struct RadiusFilter
{
	Target target;
	double radius;
} RadiusFilter;

typedef struct Search
{
	SideIndex *side;
	MemoryContext round_context;
	Target *target; /* NULL if order does not matter */
	List *filters;
	bool nothing; /* no ordinary vector can pass the fences */
	bool wants_zeroes;
	bool wants_nulls;

	int stage;
	int64 wanted;	   /* in the next round */
	SlotSet returned;  /* by approximate rounds */
	double last_lower; /* a sweep goes on after this bound and slot */
	int64 last_slot;

	int64 rounds;
	int64 sweeps;
} Search;

/* The query may be NULL.  "wanted" is a guess at the rows to be read. */
extern Search *search_begin(SideIndex *side, const Vector *query, int64 wanted, bool exact);
extern void search_add_radius(Search *search, const Ball *ball);

/* False at the end.  The items last until the next call. */
extern bool search_next(Search *search, Round *round);

/* Narrow coarse bounds to fine ones. */
extern void search_refine(Search *search, Neighbor *neighbor);

/* sweep.c: the next so many nodes, or odd rows of a kind.  True if there are no more. */
extern bool exact_search_nodes(Search *search, int size, Round *round);
extern bool exact_search_odd_rows(Search *search, OddKind kind, int size, Round *round);

#endif /* PUSHIDX_INDEX_SEARCH_H */
