/*
 * ranking.c
 *	  The visible rows that a search finds, in their true order.
 */
#include "postgres.h"

#include "access/tableam.h"
#include "catalog/index.h"
#include "executor/executor.h"
#include "lib/pairingheap.h"
#include "miscadmin.h"
#include "utils/lsyscache.h"

#include "vector/am/ranking.h"
#include "vector/am/scan_open.h"
#include "vector/index/insert.h"

/* A row that the search has found and that has not been returned yet. */
typedef struct Candidate
{
	pairingheap_node node;
	Neighbor neighbor;
	bool accepted;			 /* is it known to be visible and to pass the filter? */
	ItemPointerData version; /* of the row that is visible, once it is accepted */
} Candidate;

/* One ordered scan. */
struct Ranking
{
	RankingSetup setup;
	MemoryContext context;
	Datum query;
	bool query_is_null;
	Search *search;
	bool searching;			 /* may the search have more rounds? */
	Round round;			 /* the latest */
	pairingheap *candidates; /* lowest lower bound first */
	IndexFetchTableData *fetch;

	/* Made when the first distance is computed. */
	EState *estate;
	IndexInfo *index_info;
	FmgrInfo operator;
	int64 rechecks;
};

/*
 * Compare two candidates.  A pairing heap returns its greatest element first, so the nearer
 * candidate counts as the greater.  Among ties, zero vectors and NULLs go last, and a candidate
 * that needs no more work goes first.
 */
static int
compare_candidates(const pairingheap_node *x, const pairingheap_node *y, void *arg)
{
	const Neighbor *a = &((const Candidate *) x)->neighbor;
	const Neighbor *b = &((const Candidate *) y)->neighbor;

	if (a->bounds.lower != b->bounds.lower)
		return a->bounds.lower < b->bounds.lower ? 1 : -1;
	if (a->odd != b->odd)
		return (int) b->odd - (int) a->odd;
	return (int) a->precision - (int) b->precision;
}

/*
 * Open the index and begin a search, in the current memory context.  "wanted" is a guess at how
 * many rows will be looked at.
 */
Ranking *
ranking_begin(const RankingSetup *setup, Datum query, bool isnull, int64 wanted, bool exact)
{
	Ranking *ranking = palloc0(sizeof(Ranking));
	SideIndex *side = scan_open_side(setup->index, setup->snapshot);
	Vector vector = {0};

	if (!isnull)
	{
		query = PointerGetDatum(PG_DETOAST_DATUM_COPY(query));
		vector = side_read_any_length(side, query);
	}
	ranking->setup = *setup;
	ranking->context = CurrentMemoryContext;
	ranking->query = query;
	ranking->query_is_null = isnull;
	ranking->search = search_begin(side, isnull ? NULL : &vector, wanted, exact);
	ranking->searching = true;
	ranking->candidates = pairingheap_allocate(compare_candidates, NULL);
	ranking->fetch = table_index_fetch_begin(setup->heap);
	return ranking;
}

/* Return the search, so that the caller can add radii to it before the first row. */
Search *
ranking_search(const Ranking *ranking)
{
	return ranking->search;
}

/* Run the search's next round, and add its rows to the candidates. */
static void
start_round(Ranking *ranking)
{
	Round *round = &ranking->round;

	ranking->searching = search_next(ranking->search, round);
	for (int i = 0; i < round->count; i++)
	{
		Candidate *candidate = MemoryContextAlloc(ranking->context, sizeof(Candidate));

		candidate->neighbor = round->items[i];
		candidate->accepted = false;
		pairingheap_add(ranking->candidates, &candidate->node);
	}
}

/* Put a candidate's row in the slot.  Returns false if it is invisible or fails the filter. */
static bool
fetch_row(Ranking *ranking, Candidate *candidate)
{
	const RankingSetup *setup = &ranking->setup;
	ItemPointer tid = &candidate->version;
	bool again = false;
	bool dead = false;

	if (candidate->accepted)
	{
		if ((TTS_EMPTY(setup->slot) || !ItemPointerEquals(tid, &setup->slot->tts_tid)) &&
			!table_tuple_fetch_row_version(setup->heap, tid, setup->snapshot, setup->slot))
			elog(ERROR, "a visible row has vanished");
		return true;
	}
	*tid = candidate->neighbor.tid;
	if (!table_index_fetch_tuple(ranking->fetch, tid, setup->snapshot, setup->slot, &again, &dead))
	{
		if (dead)
			search_mark_dead(ranking->search, &candidate->neighbor);
		ExecClearTuple(setup->slot);
		return false;
	}

	*tid = setup->slot->tts_tid;
	candidate->accepted = setup->accepts == NULL || setup->accepts(setup->arg);
	return candidate->accepted;
}

/* Set up what ranking_distance() needs.  Most searches never compute a distance. */
static void
prepare_operator(Ranking *ranking)
{
	MemoryContext caller = MemoryContextSwitchTo(ranking->context);
	Relation index = ranking->setup.index;
	Oid type = index->rd_opcintype[0];

	ranking->estate = CreateExecutorState();
	ranking->index_info =
		ranking->setup.describe != NULL ? ranking->setup.describe(index) : BuildIndexInfo(index);
	fmgr_info(get_opcode(get_opfamily_member(index->rd_opfamily[0], type, type,
											 ranking->search->side->space.metric)),
			  &ranking->operator);
	MemoryContextSwitchTo(caller);
}

/* Compute the operator's result for the row in the slot.  Returns false if it is NULL. */
bool
ranking_distance(Ranking *ranking, double *distance)
{
	MemoryContext caller;
	Datum vector;
	bool isnull;

	if (ranking->query_is_null)
		return false;
	if (ranking->estate == NULL)
		prepare_operator(ranking);
	GetPerTupleExprContext(ranking->estate)->ecxt_scantuple = ranking->setup.slot;
	ResetPerTupleExprContext(ranking->estate);
	caller = MemoryContextSwitchTo(GetPerTupleMemoryContext(ranking->estate));
	FormIndexDatum(ranking->index_info, ranking->setup.slot, ranking->estate, &vector, &isnull);
	if (!isnull)
		*distance = DatumGetFloat8(FunctionCall2(&ranking->operator, vector, ranking->query));
	MemoryContextSwitchTo(caller);
	return !isnull;
}

/*
 * Take a candidate's bounds to the next precision.  Returns false if its row turns out to be
 * invisible or to fail the filter.
 */
static bool
narrow(Ranking *ranking, Candidate *candidate)
{
	Neighbor *neighbor = &candidate->neighbor;
	double distance;

	/* Try the filter first: if most rows fail it, that is cheaper than putting them in order. */
	if (ranking->setup.accepts != NULL && !candidate->accepted && !fetch_row(ranking, candidate))
		return false;
	if (neighbor->precision == PRECISION_COARSE)
	{
		search_refine(ranking->search, neighbor);
		return true;
	}
	if (!fetch_row(ranking, candidate))
		return false;
	if (!ranking_distance(ranking, &distance) || isnan(distance))
		distance = INFINITY;
	ranking->rechecks++;
	neighbor->bounds = (Bounds){distance, distance};
	neighbor->precision = PRECISION_EXACT;
	return true;
}

static Candidate *
first_candidate(Ranking *ranking)
{
	return pairingheap_is_empty(ranking->candidates)
			   ? NULL
			   : (Candidate *) pairingheap_first(ranking->candidates);
}

/* Remove and return the nearest candidate, with its row in the slot; or return NULL at the end. */
static Candidate *
take_nearest(Ranking *ranking)
{
	for (;;)
	{
		Candidate *nearest = first_candidate(ranking);
		const Candidate *second;
		double clear; /* nothing else is nearer than this */

		CHECK_FOR_INTERRUPTS();
		if (ranking->searching &&
			(nearest == NULL || nearest->neighbor.bounds.lower > ranking->round.horizon))
		{
			start_round(ranking);
			continue;
		}
		if (nearest == NULL)
			return NULL;

		(void) pairingheap_remove_first(ranking->candidates);
		clear = ranking->searching && ranking->round.exact ? ranking->round.horizon : INFINITY;
		if ((second = first_candidate(ranking)) != NULL)
			clear = Min(clear, second->neighbor.bounds.lower);

		if (nearest->neighbor.precision == PRECISION_EXACT ||
			nearest->neighbor.bounds.upper <= clear)
		{
			if (fetch_row(ranking, nearest))
				return nearest;
		}
		else if (narrow(ranking, nearest))
		{
			pairingheap_add(ranking->candidates, &nearest->node);
			continue;
		}
		pfree(nearest);
	}
}

/*
 * Put the next row in the slot, or return false at the end. *indexed, if given, is set to the TID
 * that the row is indexed under.  After an approximate round, a nearer row than one that was
 * returned may still turn up.
 */
bool
ranking_next(Ranking *ranking, ItemPointer indexed)
{
	Candidate *nearest = take_nearest(ranking);

	if (nearest == NULL)
		return false;
	if (indexed != NULL)
		*indexed = nearest->neighbor.tid;
	pfree(nearest);
	return true;
}

/*
 * Before the first ranking_next(): return only "count" rows, and those strictly in order.  The
 * first rows are taken now, and are ranked again against each other alone.
 */
void
ranking_limit(Ranking *ranking, int64 count)
{
	pairingheap *taken = pairingheap_allocate(compare_candidates, NULL);
	Candidate *nearest;

	for (; count > 0 && (nearest = take_nearest(ranking)) != NULL; count--)
		pairingheap_add(taken, &nearest->node);
	ranking->candidates = taken;
	ranking->searching = false;
}

/* Add the work done so far to *counts. */
void
ranking_count(const Ranking *ranking, RankingCounts *counts)
{
	counts->rounds += ranking->search->rounds;
	counts->sweeps += ranking->search->sweeps;
	counts->comparisons += ranking->search->side->comparisons;
	counts->rechecks += ranking->rechecks;
}

/* Release the ranking's resources, except for its memory, which goes with the caller's context. */
void
ranking_end(Ranking *ranking)
{
	table_index_fetch_end(ranking->fetch);
	if (ranking->estate != NULL)
		FreeExecutorState(ranking->estate);
}
