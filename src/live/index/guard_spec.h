/*
 * guard_spec.h
 *	  A guard, as live/guard hands it to the guard index.
 *
 * A guard is a condition that holds for every row that a filter accepts, and that the index can
 * look up.  It is an OR of terms.  These structs are in the local memory of the process that
 * subscribes, and the index copies what it needs.  See live/guard/README.
 */
#ifndef PUSHIDX_INDEX_GUARD_SPEC_H
#define PUSHIDX_INDEX_GUARD_SPEC_H

#include "live/index/order_map.h"
#include "live/index/shape.h"

/* More equalities than this in one key would tell no more rows apart. */
#define MAX_KEYED_PARTS 8

/* A token without which no row passes a check, and the share of rows that have it. */
typedef struct RequiredToken
{
	uint64 token;
	double share;
} RequiredToken;

/* A test on one part of a row.  Terms share checks, so a check never changes once it is in use. */
typedef struct Check
{
	const ShapePart *part;
	Bound bound;
	double share;	/* of rows that pass; used where there are no statistics */
	List *required; /* PART_TOKENS: the RequiredTokens that the bound tests */

	/* Two kinds of part have these in place of the bound. */
	Endpoint *ends[2];	  /* PART_ORDER_MAP: low and high, with NULL for an open end */
	bool strict[2];		  /* is that end itself excluded? */
	const Sketch *sketch; /* PART_VECTOR */
} Check;

/*
 * An AND of conditions: hashes, which make one key, and checks, which are tested under the key.
 *
 * The first position (a range or an area) to be added is the leading check, which comes first and
 * sorts the bounds tree.  Parts and other checks are in order of their parts' ids, so that the
 * order of a filter's clauses does not make another shape.
 */
typedef struct Term
{
	int nparts;
	int nchecks;
	const ShapePart *parts[MAX_KEYED_PARTS];
	uint64 hashes[MAX_KEYED_PARTS]; /* the hash that each part must have */
	const Check *checks[MAX_BOUNDS];
	const Check *vector; /* the one check on a vector, or NULL */
} Term;

/* The key of the bucket that every change probes, for filters that have no guard. */
#define GUARD_SCAN_KEY 0

/*
 * One place at which a subscription is indexed.  A term with checks may have other keys that serve
 * as well, and then goes under whichever has the fewest entries.
 */
typedef struct GuardKey
{
	uint64 key;
	const Term *term; /* if it has checks, which go in a bounds tree; else NULL */
	int shape;		  /* an index into Guard.shapes */
	int nothers;
	const uint64 *others;
} GuardKey;

/* All that one subscription is indexed under. */
typedef struct Guard
{
	List *shapes;	   /* the Shapes that its keys have */
	int nkeys;		   /* zero if the filter is never true, or with bind_on */
	GuardKey *keys;	   /* those without a term are distinct */
	List *endpoints;   /* the Endpoints of its ranges that need an order map */
	uint64 bound_base; /* with bind_on, a value's key is this plus its part_share() */
	char *text;		   /* as pushidx.subscriptions shows it */
} Guard;

/* Must the subscription's filter run for every change? */
static inline bool
guard_is_scan(const Guard *guard)
{
	return guard->nkeys > 0 && guard->shapes == NIL;
}

#endif /* PUSHIDX_INDEX_GUARD_SPEC_H */
