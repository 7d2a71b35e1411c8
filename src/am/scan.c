/*
 * scan.c
 *	  Index and bitmap scans, which are exact.
 *
 * Rows come in order of a lower bound on their distance, and the executor computes the true one
 * and holds each row back until none can come before it.
 */
#include "postgres.h"

#include "access/relscan.h"
#include "pgstat.h"
#include "utils/float.h"
#include "utils/memutils.h"

#include "am/am.h"
#include "base/compat.h"
#include "side/search.h"

typedef struct ExactScan
{
	MemoryContext context;
	Search *search; /* NULL until the first row is asked for */
	bool finished;
	Round round;
	int next;
} ExactScan;

IndexScanDesc
scan_begin(Relation index, int nkeys, int norderbys)
{
	IndexScanDesc scan = RelationGetIndexScan(index, nkeys, norderbys);
	ExactScan *state = palloc0(sizeof(ExactScan));

	state->context =
		AllocSetContextCreate(CurrentMemoryContext, "pushidx scan", ALLOCSET_DEFAULT_SIZES);
	scan->opaque = state;
	scan->xs_orderbyvals = palloc0(norderbys * sizeof(Datum));
	scan->xs_orderbynulls = palloc0(norderbys * sizeof(bool));
	return scan;
}

void
scan_restart(IndexScanDesc scan, ScanKey keys, int nkeys, ScanKey orderbys, int norderbys)
{
	ExactScan *state = scan->opaque;

	if (keys != NULL && scan->numberOfKeys > 0)
		memmove(scan->keyData, keys, scan->numberOfKeys * sizeof(ScanKeyData));
	if (orderbys != NULL && scan->numberOfOrderBys > 0)
		memmove(scan->orderByData, orderbys, scan->numberOfOrderBys * sizeof(ScanKeyData));
	MemoryContextReset(state->context);
	*state = (ExactScan){state->context};
}

static bool
has_query(IndexScanDesc scan)
{
	return scan->numberOfOrderBys > 0 && !(scan->orderByData->sk_flags & SK_ISNULL);
}

static void
start_search(IndexScanDesc scan)
{
	ExactScan *state = scan->opaque;
	MemoryContext caller = MemoryContextSwitchTo(state->context);
	SideIndex *side = side_open(scan->indexRelation, false);
	Vector query = {0};

	pgstat_count_index_scan(scan->indexRelation);
	compat_count_index_search(scan);
	if (has_query(scan))
		query = side_read_vector(side, scan->orderByData->sk_argument);
	state->search = search_begin(side, has_query(scan) ? &query : NULL, 0, true);

	for (int i = 0; i < scan->numberOfKeys; i++)
	{
		if (scan->keyData[i].sk_flags & SK_ISNULL)
			state->finished = true;
		else
			search_add_fence(state->search, vector_read_ball(scan->keyData[i].sk_argument));
	}
	MemoryContextSwitchTo(caller);
}

static const Neighbor *
next_neighbor(IndexScanDesc scan)
{
	ExactScan *state = scan->opaque;

	if (state->search == NULL)
		start_search(scan);
	while (!state->finished && state->next == state->round.count)
	{
		state->finished = !search_next(state->search, &state->round);
		state->next = 0;
	}
	return state->finished ? NULL : &state->round.items[state->next++];
}

bool
scan_get_tuple(IndexScanDesc scan, ScanDirection direction)
{
	const Neighbor *neighbor = next_neighbor(scan);
	ExactScan *state = scan->opaque;

	if (neighbor == NULL)
		return false;
	scan->xs_heaptid = neighbor->tid;

	/* The plan keeps the condition that a ball came from, as a filter. */
	scan->xs_recheck = false;
	scan->xs_recheckorderby = scan->numberOfOrderBys > 0;

	/* Of any further distance we know nothing. */
	for (int i = 0; i < scan->numberOfOrderBys; i++)
	{
		scan->xs_orderbyvals[i] = Float8GetDatum(-get_float8_infinity());
		scan->xs_orderbynulls[i] = false;
	}
	if (scan->numberOfOrderBys > 0)
	{
		bool is_nan = neighbor->odd == ODD_ZERO || state->search->target == NULL;

		scan->xs_orderbyvals[0] =
			Float8GetDatum(is_nan ? get_float8_nan() : neighbor->bounds.lower);
		scan->xs_orderbynulls[0] = neighbor->odd == ODD_NULL || !has_query(scan);
	}
	return true;
}

int64
scan_get_bitmap(IndexScanDesc scan, TIDBitmap *bitmap)
{
	const Neighbor *neighbor;
	int64 count = 0;

	for (; (neighbor = next_neighbor(scan)) != NULL; count++)
		tbm_add_tuples(bitmap, unconstify(ItemPointerData *, &neighbor->tid), 1, true);
	return count;
}

void
scan_end(IndexScanDesc scan)
{
	MemoryContextDelete(((ExactScan *) scan->opaque)->context);
	pfree(scan->opaque);
}
