/*
 * cached.h
 *	  Treating what is not an immutable function of the row as a cached function of its columns.
 *
 * Folding can leave conditions that need both the row and something else: a PL/pgSQL function that
 * reads tables, say, or a subquery that cannot be separated from the row.  Such a condition is
 * "open".  It is evaluated for each combination of values that its columns have in the table, and
 * replaced with a test for the combinations that passed.
 */
#ifndef PUSHIDX_FILTER_CACHED_H
#define PUSHIDX_FILTER_CACHED_H

#include "live/filter/reads.h"
#include "live/filter/table.h"

/* What has been treated as a cached function, for explain_subscription() to give advice on. */
typedef enum CachedKind
{
	CACHED_NOTHING,
	CACHED_FUNCTION,
	CACHED_SUBQUERY,
	CACHED_EXPRESSION /* with the server's own functions, or the whole row */
} CachedKind;

typedef struct CachedPart
{
	CachedKind kind;
	Oid function; /* for CACHED_FUNCTION */
} CachedPart;

/* A policy and a filter that have been folded. */
typedef struct Folded
{
	Node *policy; /* NULL unless row-level security applies */
	List *order;  /* see policy_order.h */
	Node *filter;
	CachedPart cached; /* the first open condition */
} Folded;

extern void cached_resolve(Folded *folded, Relation rel, Recording *recording);

#endif /* PUSHIDX_FILTER_CACHED_H */
