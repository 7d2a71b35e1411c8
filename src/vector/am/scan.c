/*
 * scan.c
 *	  The access method's index and bitmap scans, which are exact.
 *
 * We put rows in their true order ourselves.  The executor could do it from lower bounds, but
 * its queue forgets a row's TID, which FOR UPDATE and ctid need.
 */
#include "postgres.h"

#include "access/relscan.h"
#include "access/tableam.h"
#include "pgstat.h"

#include "base/compat.h"
#include "base/local.h"
#include "vector/am/ranking.h"
#include "vector/am/scan.h"
#include "vector/am/scan_open.h"

/* A scan's opaque state. */
typedef struct ExactScan
{
	MemoryContext context; /* of one search */
	Search *search;		   /* NULL until the first row is asked for */
	bool finished;
	Ranking *ranking;	  /* if order matters; else we take the rounds as they come */
	TupleTableSlot *slot; /* for the ranking */
	Round round;
	int next; /* item of the round */
} ExactScan;

/* ambeginscan.  The index is not read until the first row is asked for. */
IndexScanDesc
scan_begin(Relation index, int nkeys, int norderbys)
{
	IndexScanDesc scan = RelationGetIndexScan(index, nkeys, norderbys);
	ExactScan *state = palloc0(sizeof(ExactScan));

	state->context = CHILD_CONTEXT("pushidx scan");
	scan->opaque = state;
	scan->xs_orderbyvals = palloc0(norderbys * sizeof(Datum));
	scan->xs_orderbynulls = palloc0(norderbys * sizeof(bool));
	return scan;
}

/* End the current search, if there is one, and free its memory. */
static void
forget_search(ExactScan *state)
{
	if (state->ranking != NULL)
	{
		ranking_end(state->ranking);
		ExecDropSingleTupleTableSlot(state->slot);
	}
	MemoryContextReset(state->context);
	*state = (ExactScan){state->context};
}

/* amrescan. */
void
scan_restart(IndexScanDesc scan, ScanKey keys, int nkeys, ScanKey orderbys, int norderbys)
{
	ExactScan *state = scan->opaque;

	if (keys != NULL && scan->numberOfKeys > 0)
		memmove(scan->keyData, keys, scan->numberOfKeys * sizeof(ScanKeyData));
	if (orderbys != NULL && scan->numberOfOrderBys > 0)
		memmove(scan->orderByData, orderbys, scan->numberOfOrderBys * sizeof(ScanKeyData));
	forget_search(state);
}

/* Begin an exact ranking by the scan's ORDER BY key, and return its search. */
static Search *
start_ranking(IndexScanDesc scan)
{
	ExactScan *state = scan->opaque;
	RankingSetup setup = {scan->heapRelation, scan->indexRelation, scan->xs_snapshot,
						  table_slot_create(scan->heapRelation, NULL)};

	state->slot = setup.slot;
	state->ranking = ranking_begin(&setup, scan->orderByData->sk_argument,
								   scan->orderByData->sk_flags & SK_ISNULL, 0, true);
	return ranking_search(state->ranking);
}

/* Begin the search, with a radius or a condition for each scan key.  A NULL key matches nothing. */
static void
start_search(IndexScanDesc scan)
{
	ExactScan *state = scan->opaque;
	MemoryContext caller = MemoryContextSwitchTo(state->context);

	pgstat_count_index_scan(scan->indexRelation);
	compat_count_index_search(scan);
	if (scan->numberOfOrderBys > 0)
		state->search = start_ranking(scan);
	else
		state->search =
			search_begin(scan_open_side(scan->indexRelation, scan->xs_snapshot), NULL, 0, true);

	for (int i = 0; i < scan->numberOfKeys; i++)
	{
		const ScanKeyData *key = &scan->keyData[i];
		Comparison comparison = {key->sk_attno - 1, key->sk_strategy, key->sk_subtype,
								 key->sk_collation};

		if (!OidIsValid(comparison.type))
			comparison.type = scan->indexRelation->rd_opcintype[comparison.column];
		if (key->sk_flags & SK_ISNULL)
			state->finished = true;
		else if (comparison.column > 0)
			selection_compare(&state->search->selection, &comparison, key->sk_argument, false);
		else
			search_add_radius(state->search, vector_read_ball(key->sk_argument));
	}
	MemoryContextSwitchTo(caller);
}

/* Find the next row's TID, or return false at the end. */
static bool
next_tid(IndexScanDesc scan, ItemPointer tid)
{
	ExactScan *state = scan->opaque;

	if (state->search == NULL)
		start_search(scan);
	if (state->ranking != NULL)
		return !state->finished && ranking_next(state->ranking, tid);

	if (scan->kill_prior_tuple && state->next > 0)
		search_mark_dead(state->search, &state->round.items[state->next - 1]);
	while (!state->finished)
	{
		if (state->next == state->round.count)
		{
			state->finished = !search_next(state->search, &state->round);
			state->next = 0;
		}
		else if (!state->round.items[state->next++].is_dead)
		{
			*tid = state->round.items[state->next - 1].tid;
			return true;
		}
	}
	return false;
}

/*
 * amgettuple.  We may return rows just outside a ball (see type/ball.h), but need ask for no
 * recheck: the plan keeps the query's own condition as a filter.  It does not keep those on filter
 * columns.
 */
bool
scan_get_tuple(IndexScanDesc scan, ScanDirection direction)
{
	bool found = next_tid(scan, &scan->xs_heaptid);

	scan->xs_recheck = search_is_selective(((ExactScan *) scan->opaque)->search);
	scan->xs_recheckorderby = false;
	return found;
}

/* amgetbitmap. */
int64
scan_get_bitmap(IndexScanDesc scan, TIDBitmap *bitmap)
{
	ItemPointerData tid;
	int64 count = 0;

	for (; next_tid(scan, &tid); count++)
		tbm_add_tuples(bitmap, &tid, 1, true);
	return count;
}

/* amendscan. */
void
scan_end(IndexScanDesc scan)
{
	forget_search(scan->opaque);
	MemoryContextDelete(((ExactScan *) scan->opaque)->context);
	pfree(scan->opaque);
}
