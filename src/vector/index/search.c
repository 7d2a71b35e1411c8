/*
 * search.c
 *	  All the rows of a side index, each once, in rounds from near to far.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"

#include "base/local.h"
#include "vector/index/insert.h"
#include "vector/index/search.h"

/*
 * Each approximate round, and each sweep, looks for this many times as many rows as the one before.
 */
#define WIDENING 2
#define SWEEP_WIDENING 3

/* For the method to find one more node costs about as much as sweeping this many. */
#define NODES_PER_FIND 10
#define MAX_APPROXIMATE 100000

/*
 * If no more than this many rows are wanted, putting them in order needs the details of nearly all
 * of them, so the details are prefetched.
 */
#define MAX_PREFETCHED_DETAILS 32

#define MIN_SWEEP_SIZE 512

/* The stages of a search, in order. */
enum
{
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

	search->side = side;
	search->round_context = CHILD_CONTEXT("pushidx round");
	search->wants_zeroes = search->wants_nulls = true;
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
	if (exact || search->target == NULL || side->method->search == NULL ||
		side->method->min_width(side) == 0)
		search->stage = STAGE_SWEEP;
	return search;
}

/*
 * Before the first round, leave out rows that are certainly outside a ball.  NaN is greater than
 * any number, so as a radius it keeps out nothing but NULLs.
 */
void
search_add_radius(Search *search, const Ball *ball)
{
	SideIndex *side = search->side;
	Vector centre = {ball->dims, ball->centre};
	RadiusFilter *filter;

	search->wants_nulls = false;
	if (!side_can_compare(side, centre.dims) || isnan(ball->radius))
		return;
	search->wants_zeroes = false;
	if (side_is_odd(side, centre))
	{
		search->nothing = true;
		return;
	}
	filter = palloc(sizeof(RadiusFilter));
	make_target(side, centre, &filter->target);
	filter->radius = ball->radius;
	search->filters = lappend(search->filters, filter);
}

/*
 * Add a node that the method has found to the round, unless it has no row or was returned before.
 * The TID and the bounds are read together, under the page's lock.
 */
static void
add_found(Search *search, uint32 slot, Round *round, bool sets_horizon)
{
	SideIndex *side = search->side;
	View view = store_view(&side->store, AREA_NODES, slot);
	const SideNode *node = (const SideNode *) view.data;

	if (node_has_row(node))
	{
		Code code = node_code(side, node);
		Bounds bounds = code_bounds(&side->space, search->target, &code);

		if (sets_horizon)
			round->horizon = Max(round->horizon, bounds.upper);
		if (slot_set_add(&search->returned, slot) && search_may_see(search, node))
			round->items[round->count++] = (Neighbor){bounds, slot, node_tid(node)};
	}
	store_release(view);
}

/* Fill a round from the method's search.  Returns false instead if a sweep would be no slower. */
static bool
search_approximately(Search *search, Round *round)
{
	SideIndex *side = search->side;
	int64 wanted = search->wanted;
	int64 least = side->method->min_width(side);
	int64 count = wanted + (search->rounds == 1 && wanted <= 16 ? 0 : wanted / 8);
	Scored *found;
	int nfound;
	int passed;

	if (count > MAX_APPROXIMATE ||
		(count > least && count * NODES_PER_FIND > side->store.areas[AREA_NODES].capacity))
		return false;
	count = Max(count, least);
	found = palloc(count * sizeof(Scored));
	nfound = side->method->search(side, search->target, wanted, count, found);

	/* The furthest nodes found are the least reliable, so leave them to a wider search. */
	passed = Min(nfound, wanted + wanted / 4 + 12);
	*round = (Round){palloc(passed * sizeof(Neighbor)), 0, false, -INFINITY};
	for (int i = 0; i < passed; i++)
	{
		if (i + 2 < passed)
			store_prefetch(&side->store, AREA_NODES, found[i + 2].slot,
						   side->code_offset + side->space.width);
		if (i < wanted && wanted <= MAX_PREFETCHED_DETAILS)
			store_prefetch(&side->store, AREA_DETAILS, found[i].slot,
						   side->store.areas[AREA_DETAILS].slot_size);
		add_found(search, found[i].slot, round, i < wanted);
	}
	search->wanted = wanted * WIDENING;
	return true;
}

/* Return how many rows this sweep may keep within work_mem, and widen the next. */
static int
sweep_size(Search *search)
{
	int64 limit =
		Min((int64) work_mem * 1024, (int64) MaxAllocSize) / (2 * (int64) sizeof(Neighbor));
	int64 size = Min(Max(2 * search->wanted, MIN_SWEEP_SIZE), limit);

	search->wanted = size * SWEEP_WIDENING;
	return size;
}

/* Run one round of the current stage.  Returns true if the stage is over. */
static bool
run_stage(Search *search, Round *round)
{
	*round = (Round){NULL, 0, true, INFINITY};
	switch (search->stage)
	{
		case STAGE_APPROXIMATE:
			return !search_approximately(search, round);
		case STAGE_SWEEP:
			return search->nothing || exact_search_nodes(search, sweep_size(search), round);
		case STAGE_ZEROES:
			return !search->wants_zeroes ||
				   exact_search_odd_rows(search, ODD_ZERO, MIN_SWEEP_SIZE, round);
		default:
			return !search->wants_nulls ||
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
			search->rounds -= search->stage == STAGE_SWEEP;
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
		node_mark_dead(search->side, neighbor->slot, search->reclaimed);
}

/* Narrow a neighbour's coarse bounds by its fine code. */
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
