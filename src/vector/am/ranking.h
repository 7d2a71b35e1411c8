/*
 * ranking.h
 *	  The visible rows that a search finds, in their true order.
 *
 * The nearest row is known once its bounds overlap no other row's.  Until then the bounds are
 * narrowed: by the fine code, and only where that leaves a tie by calling the operator on the row
 * itself.
 *
 * If a filter turns down nearly every row, it is cheaper to try it on the whole table, in physical
 * order, than to widen the search.  The few rows that pass then take the place of the search.
 */
#ifndef PUSHIDX_AM_RANKING_H
#define PUSHIDX_AM_RANKING_H

#include "executor/tuptable.h"

#include "vector/search/search.h"

typedef struct Ranking Ranking;

/* What the caller of ranking_begin() supplies. */
typedef struct RankingSetup
{
	Relation heap;
	Relation index;
	Snapshot snapshot;
	TupleTableSlot *slot; /* of the heap's own kind; gets each row */

	/*
	 * A filter, which is called with the row in "slot", and only once for each row unless
	 * "may_ask_again".  NULL accepts all rows.
	 */
	bool (*accepts)(void *arg);
	void *arg;

	/* Returns the index's expression, to compute distances by.  NULL means BuildIndexInfo(). */
	struct IndexInfo *(*describe)(Relation index);

	bool may_ask_again;
} RankingSetup;

/* The work of a search, for EXPLAIN ANALYZE. */
typedef struct RankingCounts
{
	int64 rounds;
	int64 sweeps;
	int64 table_scans;
	int64 comparisons;
	int64 guesses;
	int64 rechecks; /* distances computed from the heap */
} RankingCounts;

extern Ranking *ranking_begin(const RankingSetup *setup, Datum query, bool isnull, int64 wanted,
							  bool exact);

extern Search *ranking_search(const Ranking *ranking);

extern bool ranking_next(Ranking *ranking, ItemPointer indexed);

extern void ranking_limit(Ranking *ranking, int64 count);

extern bool ranking_distance(Ranking *ranking, double *distance);

extern void ranking_end(Ranking *ranking);
extern void ranking_count(const Ranking *ranking, RankingCounts *counts);

#endif /* PUSHIDX_AM_RANKING_H */
