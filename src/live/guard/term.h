/*
 * term.h
 *	  Conditions that must all hold: one key, and what is tested under it.
 */
#ifndef PUSHIDX_GUARD_TERM_H
#define PUSHIDX_GUARD_TERM_H

#include "live/index/order_map.h"
#include "live/index/shape.h"

/* More equalities than this in one key would tell no more rows apart. */
#define MAX_KEYED_PARTS 8

/* What one part of a row is tested for.  Terms share these, so they never change. */
typedef struct Check
{
	const ShapePart *part;
	Bound bound;
	double share; /* of rows that pass, unless the statistics know better */

	/* In place of the bound: a range on a ladder, with NULL for an open end; or a vector. */
	Endpoint *ends[2];
	bool strict[2];
	const Sketch *sketch;
} Check;

typedef struct Term
{
	int nparts;
	int nchecks;
	const ShapePart *parts[MAX_KEYED_PARTS]; /* in order of id */
	uint64 hashes[MAX_KEYED_PARTS];
	const Check *checks[MAX_BOUNDS]; /* the first position leads; the rest in order of id */
	const Check *vector;
} Term;

extern Check *check_make(const ShapePart *part, Bound bound, double share);

/* These are false if the term can then never hold.  What it has no room for is left out. */
extern bool term_add_hash(Term *term, const ShapePart *part, uint64 hash);
extern bool term_add_check(Term *term, const Check *check);
extern bool term_add_term(Term *term, const Term *other);

extern uint64 term_key(const Term *term);
extern Shape *term_shape(const Term *term);
extern bool term_same_shape(const Term *a, const Term *b);

/* The share of rows for which a search comes upon this term, by its key and leading bound. */
extern double term_reach(const Term *term, const TableInfo *table);

static inline bool
term_is_nested(const Term *term)
{
	return term->nchecks > 0 || term->vector != NULL;
}

#endif /* PUSHIDX_GUARD_TERM_H */
