/*
 * ranking.c
 *	  The visible rows that a search finds, in their true order.
 */
#include "postgres.h"

#include "access/tableam.h"
#include "catalog/index.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "utils/lsyscache.h"

#include "base/compat.h"
#include "vector/am/am.h"
#include "vector/am/candidates.h"
#include "vector/am/ranking.h"
#include "vector/am/scan_open.h"
#include "vector/index/insert.h"

/*
 * A scan of the table pays if fewer than one row in this many passes the filter.  Computing a
 * distance from the table costs about as much as comparing this many codes.
 */
#define ROWS_PER_ACCEPTED 10

/* In such a scan, a page costs about as much as this many rows. */
#define ROWS_PER_PAGE_READ 5

/* One ordered scan. */
struct Ranking
{
	RankingSetup setup;
	MemoryContext context;
	Datum query;
	bool query_is_null;
	Search *search;
	bool searching; /* may the search have more rounds? */
	Round round;	/* the latest */
	Candidates *candidates;
	IndexFetchTableData *fetch;

	/* For scan_table(). */
	bool may_scan_table;
	int64 accepted; /* these two count the filter's answers */
	int64 rejected;
	List *asked;				/* ItemPointers of the versions that they are for */
	ItemPointerData scanned_to; /* if valid, the filter has answered for all versions up to this */
	int64 table_scans;

	/* Made when the first distance is computed. */
	EState *estate;
	IndexInfo *index_info;
	FmgrInfo operator;
	int64 rechecks;
};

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
	ranking->may_scan_table =
		setup->accepts != NULL && setup->heap->rd_tableam == GetHeapamTableAmRoutine();
	ranking->candidates = candidates_begin(ranking->context);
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
		candidates_add(ranking->candidates, candidate);
	}
}

static List *
append_tid(List *list, ItemPointerData tid)
{
	return lappend(list, memcpy(palloc(sizeof(tid)), &tid, sizeof(tid)));
}

/* Note that the filter has answered for a version, so that scan_table() will pass over it. */
static void
note_asked(Ranking *ranking, ItemPointerData version)
{
	MemoryContext caller = MemoryContextSwitchTo(ranking->context);

	ranking->asked = append_tid(ranking->asked, version);
	ranking->may_scan_table =
		list_length(ranking->asked) * sizeof(Candidate) <= (Size) work_mem * 1024;
	MemoryContextSwitchTo(caller);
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
	if (candidate->neighbor.is_dead)
		return false;
	*tid = candidate->neighbor.tid;
	if (!table_index_fetch_tuple(ranking->fetch, tid, setup->snapshot, setup->slot, &again, &dead))
	{
		if (dead)
			search_mark_dead(ranking->search, &candidate->neighbor);
		ExecClearTuple(setup->slot);
		return false;
	}

	*tid = setup->slot->tts_tid;
	if (ItemPointerIsValid(&ranking->scanned_to) &&
		ItemPointerCompare(tid, &ranking->scanned_to) <= 0)
		return false;
	if (ranking->may_scan_table)
		note_asked(ranking, *tid);
	candidate->accepted = setup->accepts == NULL || setup->accepts(setup->arg);
	ranking->accepted += candidate->accepted;
	ranking->rejected += !candidate->accepted;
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
	ranking->index_info = am_vector_only(
		ranking->setup.describe != NULL ? ranking->setup.describe(index) : BuildIndexInfo(index));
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

/* Give a neighbour the exact distance of the row in the slot. */
static void
measure(Ranking *ranking, Neighbor *neighbor)
{
	double distance;

	if (!ranking_distance(ranking, &distance))
		neighbor->odd = ODD_NULL;
	else if (isnan(distance))
		neighbor->odd = ODD_ZERO;
	if (neighbor->odd)
		distance = search_place_odd(ranking->search, neighbor->odd);
	neighbor->bounds = (Bounds){distance, distance};
	neighbor->precision = PRECISION_EXACT;
	ranking->rechecks++;
}

/*
 * Take a candidate's bounds to the next precision.  Returns false if its row turns out to be
 * invisible or to fail the filter.
 */
static bool
narrow(Ranking *ranking, Candidate *candidate)
{
	Neighbor *neighbor = &candidate->neighbor;

	/* Try the filter first: if most rows fail it, that is cheaper than putting them in order. */
	if (ranking->setup.accepts != NULL && !candidate->accepted && !fetch_row(ranking, candidate))
		return false;
	if (search_can_refine(ranking->search, neighbor))
	{
		search_refine(ranking->search, neighbor);
		return true;
	}
	if (!fetch_row(ranking, candidate))
		return false;
	measure(ranking, neighbor);
	return true;
}

static int
compare_tids(const ListCell *a, const ListCell *b)
{
	return ItemPointerCompare(lfirst(a), lfirst(b));
}

/* Return the number of rows in the table, roughly.  A partial index has fewer. */
static double
table_rows(const Ranking *ranking)
{
	return Max((double) ranking->setup.heap->rd_rel->reltuples,
			   (double) ranking->search->side->store.areas[AREA_NODES].capacity);
}

/* Return the most rows that scan_table() may find. */
static int
max_scanned_rows(const Ranking *ranking)
{
	return (int) Min(table_rows(ranking) / ROWS_PER_ACCEPTED,
					 Min(work_mem * 1024.0, MaxAllocSize) / sizeof(Candidate));
}

/* Make a candidate of each of these visible rows, which have passed the filter. */
static void
add_accepted(Ranking *ranking, List *versions)
{
	foreach_ptr(ItemPointerData, version, versions)
	{
		Candidate *candidate = palloc(sizeof(Candidate));

		CHECK_FOR_INTERRUPTS();
		*candidate = (Candidate){.neighbor.tid = *version, .accepted = true, .version = *version};
		(void) fetch_row(ranking, candidate);
		measure(ranking, &candidate->neighbor);
		candidates_add(ranking->candidates, candidate);
	}
}

/* Was the filter asked about this version?  Versions come in order, and *next keeps the place. */
static bool
was_asked(const Ranking *ranking, ItemPointer version, int *next)
{
	int order = -1;

	while (*next < list_length(ranking->asked) &&
		   (order = ItemPointerCompare(list_nth(ranking->asked, *next), version)) < 0)
		++*next;
	return order == 0;
}

/*
 * Try the filter on the table's other rows, in the order of their TIDs, and end the search with
 * those that pass.  If they turn out to be many, give up and go on with the search.  The answers so
 * far are then kept only if they may not be asked for again.
 */
static void
scan_table(Ranking *ranking)
{
	const RankingSetup *setup = &ranking->setup;
	MemoryContext caller = MemoryContextSwitchTo(ranking->context);
	TableScanDesc scan = table_beginscan_strat(setup->heap, setup->snapshot, 0, NULL, true, false);
	int most = max_scanned_rows(ranking);
	List *versions = NIL;
	int next = 0;

	list_sort(ranking->asked, compare_tids);
	while (list_length(versions) <= most &&
		   table_scan_getnextslot(scan, ForwardScanDirection, setup->slot))
	{
		CHECK_FOR_INTERRUPTS();
		if (!was_asked(ranking, &setup->slot->tts_tid, &next) && setup->accepts(setup->arg))
			versions = append_tid(versions, setup->slot->tts_tid);
	}
	ExecClearTuple(setup->slot);
	table_endscan(scan);

	ranking->searching = list_length(versions) > most;
	if (!ranking->searching)
		ItemPointerSet(&ranking->scanned_to, MaxBlockNumber, MaxOffsetNumber);
	else if (!setup->may_ask_again)
		ranking->scanned_to = *(ItemPointer) llast(versions);
	if (ItemPointerIsValid(&ranking->scanned_to))
		add_accepted(ranking, versions);
	list_free_deep(versions);
	ranking->may_scan_table = false;
	ranking->table_scans++;
	MemoryContextSwitchTo(caller);
}

/* Is scan_table() likely to cost less than the search's next round? */
static bool
prefers_table_scan(const Ranking *ranking)
{
	double rows = table_rows(ranking);
	double pages = ranking->setup.heap->rd_rel->relpages;

	return ranking->may_scan_table &&
		   ranking->rejected >= (ranking->accepted + 1) * ROWS_PER_ACCEPTED &&
		   search_rivals_table_scan(ranking->search, rows + pages * ROWS_PER_PAGE_READ,
									rows * (double) ranking->accepted / (double) ranking->rejected);
}

/* Remove and return the nearest candidate, with its row in the slot; or return NULL at the end. */
static Candidate *
take_nearest(Ranking *ranking)
{
	for (;;)
	{
		const Candidate *first = candidates_first(ranking->candidates);
		const Candidate *second;
		Candidate *nearest;
		double clear; /* nothing else is nearer than this */

		CHECK_FOR_INTERRUPTS();
		if (ranking->searching &&
			(first == NULL || first->neighbor.bounds.lower > ranking->round.horizon))
		{
			if (prefers_table_scan(ranking))
				scan_table(ranking);
			else
				start_round(ranking);
			continue;
		}
		if (first == NULL)
			return NULL;

		nearest = candidates_take(ranking->candidates);
		clear = ranking->searching && ranking->round.exact ? ranking->round.horizon : INFINITY;
		if ((second = candidates_first(ranking->candidates)) != NULL)
			clear = Min(clear, second->neighbor.bounds.lower);

		if (nearest->neighbor.precision == PRECISION_EXACT ||
			nearest->neighbor.bounds.upper <= clear)
		{
			if (fetch_row(ranking, nearest))
				return nearest;
		}
		else if (narrow(ranking, nearest))
		{
			candidates_add(ranking->candidates, nearest);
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
 * From here on, return only "count" rows, and those strictly in order.  They are taken now, and are
 * ranked again against each other alone.
 */
void
ranking_limit(Ranking *ranking, int64 count)
{
	Candidates *taken = candidates_begin(ranking->context);
	Candidate *nearest;

	for (; count > 0 && (nearest = take_nearest(ranking)) != NULL; count--)
		candidates_add(taken, nearest);
	candidates_end(ranking->candidates);
	ranking->candidates = taken;
	ranking->searching = ranking->may_scan_table = false;
}

/* Add the work done so far to *counts. */
void
ranking_count(const Ranking *ranking, RankingCounts *counts)
{
	counts->rounds += ranking->search->rounds;
	counts->sweeps += ranking->search->sweeps;
	counts->table_scans += ranking->table_scans;
	counts->comparisons += ranking->search->side->comparisons;
	counts->guesses += ranking->search->side->guesses;
	counts->rechecks += ranking->rechecks;
}

/* Release the ranking's resources, except for its memory, which goes with the caller's context. */
void
ranking_end(Ranking *ranking)
{
	candidates_end(ranking->candidates);
	table_index_fetch_end(ranking->fetch);
	if (ranking->estate != NULL)
		FreeExecutorState(ranking->estate);
}
