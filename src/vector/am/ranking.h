/*
 * ranking.h
 *	  The visible rows that a search finds, in their true order.
 *
 * The nearest row is known once its bounds overlap no other's.  Until then they are narrowed: by
 * the fine code, and only where that leaves a tie by the operator on the row itself.
 */
#ifndef PUSHIDX_AM_RANKING_H
#define PUSHIDX_AM_RANKING_H

#include "executor/tuptable.h"

#include "vector/index/search.h"

typedef struct Ranking Ranking;

typedef struct RankingSetup
{
	Relation heap;
	Relation index;
	Snapshot snapshot;
	TupleTableSlot *slot; /* of the heap's own kind; gets each row */

	/* Called once for a row, which is in the slot.  NULL to accept all. */
	bool (*accepts)(void *arg);
	void *arg;

	/* Gives the expression to evaluate.  NULL for BuildIndexInfo(). */
	struct IndexInfo *(*describe)(Relation index);
} RankingSetup;

typedef struct RankingCounts
{
	int64 rounds;
	int64 sweeps;
	int64 comparisons;
	int64 rechecks; /* distances computed from the heap */
} RankingCounts;

/* Allocates in the current context.  "wanted" is a guess at how many rows will be looked at. */
extern Ranking *ranking_begin(const RankingSetup *setup, Datum query, bool isnull, int64 wanted,
							  bool exact);

/* To add fences to, before the first row. */
extern Search *ranking_search(const Ranking *ranking);

/*
 * Put the next row in the slot, and if asked tell the TID that it is indexed under.  After an
 * approximate round, a nearer row than one that was returned may still turn up.
 */
extern bool ranking_next(Ranking *ranking, ItemPointer indexed);

/* Before the first ranking_next(): return only so many rows, and those strictly in order. */
extern void ranking_limit(Ranking *ranking, int64 count);

/* The operator's result for the row in the slot; false if it is NULL. */
extern bool ranking_distance(Ranking *ranking, double *distance);

/* Adds to the counts. */
extern void ranking_end(Ranking *ranking);
extern void ranking_count(const Ranking *ranking, RankingCounts *counts);

#endif /* PUSHIDX_AM_RANKING_H */
