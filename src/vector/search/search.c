/*
 * search.c
 *	  All the rows of a side index, each once, in rounds from near to far.
 */
#include "postgres.h"

#include <float.h>

#include "access/xact.h"
#include "miscadmin.h"

#include "base/local.h"
#include "vector/index/insert.h"
#include "vector/search/search.h"

/* Each sweep looks for this many times as many rows as the one before. */
#define SWEEP_WIDENING 3

/*
 * For the method to find one node costs about a third as much as filtering this many rows in a scan
 * of the table.  So does computing one distance from the table.
 */
#define TABLE_ROWS_PER_FIND(dims) (150 + 0.5 * (dims))

#define MIN_SWEEP_SIZE 512

/* A sweep of few selected nodes may keep fewer: this many, and one in so many of those nodes. */
#define MIN_SELECTED_SWEEP_SIZE 48
#define SELECTED_PER_KEPT 32

/* Fetching one row by its TID costs about as much as filtering this many in a scan of the table. */
#define TABLE_ROWS_PER_FETCH 10

/* The stages of a search, in order. */
enum
{
	STAGE_LEADING_NULLS = -2,
	STAGE_LEADING_ZEROES,
	STAGE_APPROXIMATE,
	STAGE_SWEEP,
	STAGE_ZEROES,
	STAGE_NULLS,
	STAGE_DONE
};

static void
make_target(SideIndex *side, Vector vector, Target *target)
{
	target->code = code_make(side);
	code_encode_target(&side->space, vector.values, target);
}

/*
 * Begin a search, in the current memory context.  "query" is NULL if order does not matter.
 * "wanted" is a guess at how many rows will be read.  Unless "exact", the method's own search is
 * tried first.
 */
Search *
search_begin(SideIndex *side, const Vector *query, int64 wanted, bool exact)
{
	Search *search = palloc0(sizeof(Search));

	search->side = search->selection.side = side;
	search->scarcity = 1;
	search->round_context = CHILD_CONTEXT("pushidx round");
	search->method_context = CHILD_CONTEXT("pushidx method");
	search->wants_nulls = true;
	search->trusts_marks = !TransactionStartedDuringRecovery();
	search->reclaimed = side->store.meta.reclaimed;
	search->wanted = Max(Min(wanted, PG_INT32_MAX), 1);
	search->last_lower = -INFINITY;
	search->last_slot = -1;
	slot_set_init(&search->returned, 0);

	/*
	 * If the query is NULL, or a zero vector under cosine, all distances are the same and the
	 * search needs no target.
	 */
	if (query != NULL && side_can_compare(side, query->dims) && !side_is_odd(side, *query))
	{
		search->target = palloc(sizeof(Target));
		make_target(side, *query, search->target);
	}
	if (exact || search->target == NULL || side->method->search == NULL)
		search->stage = STAGE_SWEEP;
	return search;
}

/*
 * Before the first round, leave out NULLs, and rows that are certainly outside a ball.  Rows at a
 * distance of NaN stay, since "1 - distance > 0.9" is true of them.
 */
void
search_add_radius(Search *search, const Ball *ball)
{
	SideIndex *side = search->side;
	Vector centre = {ball->dims, ball->centre};
	RadiusFilter *filter;

	search->wants_nulls = false;
	if (!side_can_compare(side, centre.dims) || isnan(ball->radius) || side_is_odd(side, centre))
		return;
	filter = palloc(sizeof(RadiusFilter));
	make_target(side, centre, &filter->target);
	filter->radius = ball->radius;
	search->filters = lappend(search->filters, filter);
}

/* Before the first round, ask for NULLs, or zero vectors, or both in that order, to come first. */
void
search_lead_with(Search *search, bool nulls, bool zeroes)
{
	if (!nulls && !zeroes)
		return;
	search->nulls_lead = nulls;
	search->zeroes_lead = zeroes;
	search->must_sweep = search->stage == STAGE_SWEEP;
	search->stage = STAGE_LEADING_NULLS;
}

/* Return the distance that stands for an odd row's place in the order. */
double
search_place_odd(const Search *search, OddKind kind)
{
	if (kind == ODD_NULL)
		return search->nulls_lead ? -INFINITY : INFINITY;
	return search->zeroes_lead ? -DBL_MAX : INFINITY;
}

/*
 * Would the next round cost a fair part of filtering so many rows of a table, and measuring those
 * that pass?  The first sweep for a radius does not count, as it is likely to be the last, and to
 * spare many distances.
 */
bool
search_rivals_table_scan(const Search *search, double rows, double passing)
{
	if (search->stage < STAGE_APPROXIMATE || search->stage > STAGE_SWEEP)
		return false;
	if (search_is_selective(search) && search_count_selected(search) * TABLE_ROWS_PER_FETCH < rows)
		return false;
	if (search->stage == STAGE_SWEEP || search->must_sweep)
		return search->filters == NIL || search->sweeps > 0;
	return (double) search->wanted > rows / TABLE_ROWS_PER_FIND(search->side->space.dims) + passing;
}

/* Return how many rows this sweep may keep within work_mem, and widen the next. */
static int
sweep_size(Search *search)
{
	int64 limit =
		Min((int64) work_mem * 1024, (int64) MaxAllocSize) / (2 * (int64) sizeof(Neighbor));
	int64 least = MIN_SWEEP_SIZE;
	int64 size;

	if (search_is_selective(search) && search->target != NULL)
		least = Min(least, MIN_SELECTED_SWEEP_SIZE +
							   (int64) search_count_selected(search) / SELECTED_PER_KEPT);
	size = Min(Max(2 * search->wanted, least), limit);
	search->wanted = size * SWEEP_WIDENING;
	return size;
}

/* Run one round of the current stage.  Returns true if the stage is over. */
static bool
run_stage(Search *search, Round *round)
{
	*round = (Round){NULL, 0, true, INFINITY};
	if (search->selection.nothing)
		return true;
	switch (search->stage)
	{
		case STAGE_LEADING_NULLS:
			return !search->wants_nulls || !search->nulls_lead ||
				   exact_search_odd_rows(search, ODD_NULL, MIN_SWEEP_SIZE, round);
		case STAGE_LEADING_ZEROES:
			return !search->zeroes_lead ||
				   exact_search_odd_rows(search, ODD_ZERO, MIN_SWEEP_SIZE, round);
		case STAGE_APPROXIMATE:
			return search->must_sweep || !search_approximately(search, round);
		case STAGE_SWEEP:
			return exact_search_nodes(search, sweep_size(search), round);
		case STAGE_ZEROES:
			return search->zeroes_lead ||
				   exact_search_odd_rows(search, ODD_ZERO, MIN_SWEEP_SIZE, round);
		default:
			return !search->wants_nulls || search->nulls_lead ||
				   exact_search_odd_rows(search, ODD_NULL, MIN_SWEEP_SIZE, round);
	}
}

/*
 * Report an impossible TID as damage.  The heap would mistake InvalidBlockNumber for P_NEW, and
 * extend the table.
 */
static void
require_addresses(SideIndex *side, const Round *round)
{
	for (int i = 0; i < round->count; i++)
	{
		Neighbor item = round->items[i];

		if (!ItemPointerIsValid(&item.tid) ||
			!BlockNumberIsValid(ItemPointerGetBlockNumber(&item.tid)))
			side_report_damage(side, item.odd ? AREA_ODD_ROWS : AREA_NODES, item.slot,
							   "Slot %u has an impossible TID.", item.slot);
	}
}

/*
 * Find the next round, which may be empty.  Returns false at the end.  The items last until the
 * next call.
 */
bool
search_next(Search *search, Round *round)
{
	MemoryContext caller = MemoryContextSwitchTo(search->round_context);
	bool swept = false;

	if (search->share == 0)
		search->share = selection_estimate_share(&search->selection);
	round->count = 0;
	while (round->count == 0 && !swept && search->stage != STAGE_DONE)
	{
		MemoryContextReset(search->round_context);
		search->rounds++;
		if (run_stage(search, round))
		{
			/* Return the last sweep even if empty: its horizon says that no vector is left. */
			swept = search->stage++ == STAGE_SWEEP;
			search->last_slot = -1;
			search->last_lower = -INFINITY;
			search->rounds -= search->stage <= STAGE_SWEEP;
		}
	}
	MemoryContextSwitchTo(caller);
	require_addresses(search->side, round);
	return round->count > 0 || swept;
}

/*
 * Note that the table has shown a neighbour's row to be dead to everyone.  A standby's snapshots
 * may still see rows that are dead on the primary, so a standby neither makes nor trusts marks.
 */
void
search_mark_dead(Search *search, const Neighbor *neighbor)
{
	if (search->trusts_marks && !neighbor->odd)
		node_mark_dead(search->side, neighbor->slot, neighbor->tid, search->reclaimed);
}

/* Narrow a neighbour's coarse bounds by its fine code.  search_can_refine() must be true. */
void
search_refine(Search *search, Neighbor *neighbor)
{
	SideIndex *side = search->side;
	View node = store_view(&side->store, AREA_NODES, neighbor->slot);
	View details = store_view(&side->store, AREA_DETAILS, neighbor->slot);
	Code code = node_code(side, (const SideNode *) node.data);
	Bounds bounds;

	code.fine = ((const Details *) details.data)->fine;
	code.low = ((Details *) details.data)->low;
	bounds = code_fine_bounds(&side->space, search->target, &code);
	store_release(details);
	store_release(node);

	neighbor->bounds.lower = Max(neighbor->bounds.lower, bounds.lower);
	neighbor->bounds.upper = Min(neighbor->bounds.upper, bounds.upper);
	neighbor->precision = PRECISION_FINE;
}
