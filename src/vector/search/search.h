/*
 * search.h
 *	  All the rows of a side index, each once, in rounds from near to far.
 *
 * An approximate search asks its method for a few nodes, then for at least twice as many, and at
 * last sweeps every code; so it never runs out of rows early.  An exact one only sweeps.  Zero
 * vectors and then NULLs come at the very end, unless they are asked for first.
 */
#ifndef PUSHIDX_SEARCH_SEARCH_H
#define PUSHIDX_SEARCH_SEARCH_H

#include "vector/index/node.h"
#include "vector/index/selection.h"
#include "vector/page/slot_set.h"

/* The rows that the first round of a plain query looks for, whatever its LIMIT. */
#define FIRST_ROUND_PLAIN 10

/* What a neighbour's bounds were computed from. */
typedef enum Precision
{
	PRECISION_COARSE,
	PRECISION_FINE,
	PRECISION_EXACT
} Precision;

/* A row that a search has found.  It may be invisible to the snapshot. */
typedef struct Neighbor
{
	Bounds bounds; /* on its distance */
	uint32 slot;
	ItemPointerData tid;
	uint8 precision; /* a Precision */
	uint8 odd;		 /* an OddKind, or zero */
	bool is_dead;	 /* is the row known to be invisible, without a visit to the table? */
} Neighbor;

/* The rows that one step of a search has found. */
typedef struct Round
{
	Neighbor *items; /* if the round is exact, by lower bound */
	int count;
	bool exact; /* was it a sweep? */

	/*
	 * A distance.  If the round is exact, no row of a later round is nearer than this.  If the
	 * round is approximate, a few may be.
	 */
	double horizon;
} Round;

/* A condition that rows lie within a radius of a target.  Rows just outside it may pass too. */
typedef struct RadiusFilter
{
	Target target;
	double radius;
} RadiusFilter;

/* One search of one side index. */
typedef struct Search
{
	SideIndex *side;
	MemoryContext round_context;  /* reset for each round */
	MemoryContext method_context; /* of "progress" and "last_found" */
	Target *target;				  /* NULL if order does not matter */
	List *filters;				  /* of RadiusFilter */
	Selection selection;		  /* takes conditions until the first round */
	double share;	 /* of the nodes that it seems to hold; zero until the first round */
	double scarcity; /* how many times rarer those seem to be near the target */
	int64 crowd;	 /* how many nodes packed codes have been unable to tell apart there */
	bool wants_nulls;
	bool nulls_lead; /* do these odd rows come before the others, and not after? */
	bool zeroes_lead;
	bool must_sweep;   /* are further approximate rounds ruled out? */
	bool sifts;		   /* do the approximate rounds look at every selected node? */
	bool trusts_marks; /* are the rows that are marked dead invisible to it? */
	int64 reclaimed;   /* Meta.reclaimed at the start, for node_mark_dead() */

	int stage;
	int64 wanted;		  /* rows to look for in the next round */
	void *progress;		  /* of the method's search; see SideMethod.search */
	Shortlist last_found; /* what the method last found */
	SlotSet returned;	  /* the slots that approximate rounds have returned */
	double last_lower;	  /* a sweep goes on after this bound and slot */
	int64 last_slot;

	int64 rounds; /* so far, including the current one */
	int64 sweeps; /* so far */
} Search;

extern Search *search_begin(SideIndex *side, const Vector *query, int64 wanted, bool exact);
extern void search_add_radius(Search *search, const Ball *ball);
extern void search_lead_with(Search *search, bool nulls, bool zeroes);
extern double search_place_odd(const Search *search, OddKind kind);
extern bool search_rivals_table_scan(const Search *search, double rows, double passing);

extern bool search_next(Search *search, Round *round);

extern void search_refine(Search *search, Neighbor *neighbor);
extern void search_mark_dead(Search *search, const Neighbor *neighbor);

/*
 * Make a neighbour of a node that has a row.  A row that is marked dead is not left out, since the
 * order of the others would then change when a search sets a mark.
 */
static inline Neighbor
search_make_neighbor(const Search *search, const SideNode *node, uint32 slot, Bounds bounds,
					 Precision precision)
{
	return (Neighbor){bounds, slot, node_tid(node), precision,
					  .is_dead = node_is_marked_dead(node) && search->trusts_marks};
}

/* Has the index a finer code than the one that a neighbour's bounds come from? */
static inline bool
search_can_refine(const Search *search, const Neighbor *neighbor)
{
	return neighbor->precision == PRECISION_COARSE && !search->side->packed;
}

static inline bool
search_is_selective(const Search *search)
{
	return search->selection.tests != NIL;
}

/* Return roughly how many nodes a sweep would compare. */
static inline double
search_count_selected(const Search *search)
{
	return search->share * search->side->store.areas[AREA_NODES].capacity;
}

/* In approximate.c. */
extern bool search_approximately(Search *search, Round *round);

/* In exact_search.c. */
extern bool exact_search_in_radii(const Search *search, const SideNode *node);
extern bool exact_search_nodes(Search *search, int size, Round *round);
extern bool exact_search_odd_rows(Search *search, OddKind kind, int size, Round *round);

#endif /* PUSHIDX_SEARCH_SEARCH_H */
