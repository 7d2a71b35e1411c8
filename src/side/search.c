/*
 * search.c
 *	  All the rows of a side index, each once, in rounds from near to far.
 */
#include "postgres.h"

#include <math.h>

#include "miscadmin.h"
#include "utils/memutils.h"

#include "base/settings.h"
#include "side/search.h"

#define WIDENING 3

/* Finding one more node costs about as much as sweeping this many. */
#define NODES_PER_FIND 10
#define MAX_APPROXIMATE 100000

#define MIN_SWEEP_SIZE 512

/* With pushidx.probes unset, a search for ten rows scans this share of the lists. */
#define DEFAULT_PROBE_DIVISOR 8
#define MIN_DEFAULT_PROBES 16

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

Search *
search_begin(SideIndex *side, const Vector *query, int64 wanted, bool exact)
{
	Search *search = palloc0(sizeof(Search));

	search->side = side;
	search->round_context =
		AllocSetContextCreate(CurrentMemoryContext, "pushidx round", ALLOCSET_DEFAULT_SIZES);
	search->wants_zeroes = search->wants_nulls = true;
	search->wanted = Max(Min(wanted, PG_INT32_MAX), 1);
	search->last_lower = -INFINITY;
	search->last_slot = -1;
	slot_set_init(&search->returned, 0);

	/* From a zero vector, as from NULL, every distance is the same. */
	if (query != NULL && side->space.dims > 0 && !side_is_odd(side, *query))
	{
		search->target = palloc(sizeof(Target));
		make_target(side, *query, search->target);
	}
	if (exact || search->target == NULL || side->method->search == NULL ||
		(side->method == &ivf_method && side->store.meta.lists == 0))
		search->stage = STAGE_SWEEP;
	return search;
}

/* NaN is greater than any number, so as a radius it keeps out nothing but NULLs. */
void
search_add_fence(Search *search, const Ball *ball)
{
	SideIndex *side = search->side;
	Vector centre = {ball->dims, ball->centre};
	Fence *fence;

	search->wants_nulls = false;
	if (side->space.dims == 0)
		return;
	vector_require_dims(centre.dims, side->space.dims);
	if (isnan(ball->radius))
		return;
	search->wants_zeroes = false;
	if (side_is_odd(side, centre))
	{
		search->nothing = true;
		return;
	}
	fence = palloc(sizeof(Fence));
	make_target(side, centre, &fence->target);
	fence->radius = ball->radius;
	search->fences = lappend(search->fences, fence);
}

/* Far neighbours lie in more lists than near ones do. */
static int
choose_probes(const SideIndex *side, int64 wanted)
{
	int64 probes = setting_effective_probes();

	if (probes == 0)
		probes = Max(side->store.meta.lists / DEFAULT_PROBE_DIVISOR, MIN_DEFAULT_PROBES);
	for (; wanted > 20; wanted /= 4)
		probes += (probes + 1) / 2;
	return Min(probes, side->store.meta.lists);
}

static void
add_found(Search *search, uint32 slot, Round *round, bool sets_horizon)
{
	SideIndex *side = search->side;
	View view = store_view(&side->store, AREA_NODES, slot);
	const SideNode *node = (const SideNode *) view.data;

	if (node->kind != NODE_FREE && ItemPointerIsValid(&node->tid))
	{
		Code code = node_code(side, node);
		Bounds bounds = code_bounds(&side->space, search->target, &code);

		if (sets_horizon)
			round->horizon = Max(round->horizon, bounds.upper);
		if (slot_set_add(&search->returned, slot))
			round->items[round->count++] = (Neighbor){bounds, slot, node->tid};
	}
	store_release(view);
}

/* False if a sweep would be no slower. */
static bool
search_approximately(Search *search, Round *round)
{
	SideIndex *side = search->side;
	int64 wanted = search->wanted;
	bool is_graph = side->method == &hnsw_method;
	int64 least = is_graph ? setting_effective_ef_search() : 16;
	int64 count = wanted + (is_graph && search->rounds == 1 && wanted <= 16 ? 0 : wanted / 8);
	Scored *found;
	int nfound;
	int passed;

	if (count > MAX_APPROXIMATE ||
		(count > least && count * NODES_PER_FIND > side->store.areas[AREA_NODES].capacity))
		return false;
	count = Max(count, least);
	found = palloc(count * sizeof(Scored));
	nfound = side->method->search(side, search->target, count,
								  is_graph ? 0 : choose_probes(side, wanted), found);

	/* Of what was found, the far end is the least reliable, and waits for a wider search. */
	passed = Min(nfound, wanted + wanted / 4 + 12);
	*round = (Round){palloc(passed * sizeof(Neighbor)), 0, false, -INFINITY};
	for (int i = 0; i < passed; i++)
	{
		if (i + 2 < passed)
			store_prefetch(&side->store, AREA_NODES, found[i + 2].slot,
						   side->code_offset + side->space.width);
		add_found(search, found[i].slot, round, i < wanted);
	}
	search->wanted = wanted * WIDENING;
	return true;
}

static int
sweep_size(Search *search)
{
	int64 limit =
		Min((int64) work_mem * 1024, (int64) MaxAllocSize) / (2 * (int64) sizeof(Neighbor));
	int64 size = Min(Max(2 * search->wanted, MIN_SWEEP_SIZE), limit);

	search->wanted = size * WIDENING;
	return size;
}

/* Returns whether the stage is over. */
static bool
run_stage(Search *search, Round *round)
{
	*round = (Round){NULL, 0, true, INFINITY};
	switch (search->stage)
	{
		case STAGE_APPROXIMATE:
			return !search_approximately(search, round);
		case STAGE_SWEEP:
			return search->nothing || sweep_nodes(search, sweep_size(search), round);
		case STAGE_ZEROES:
			return !search->wants_zeroes || sweep_odd_rows(search, ODD_ZERO, MIN_SWEEP_SIZE, round);
		default:
			return !search->wants_nulls || sweep_odd_rows(search, ODD_NULL, MIN_SWEEP_SIZE, round);
	}
}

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
			/* Even with no rows, the news that there are no more vectors is worth a round. */
			swept = search->stage++ == STAGE_SWEEP;
			search->last_slot = -1;
			search->rounds -= search->stage == STAGE_SWEEP;
		}
	}
	MemoryContextSwitchTo(caller);
	return round->count > 0 || swept;
}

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
