/*
 * approximate.c
 *	  The approximate rounds of a search: how many nodes to ask the method for, and which to trust.
 *
 * Under a filter, a round has the method search widely and drops the nodes that are not selected,
 * or else looks at every selected node, whichever is likely to cost less.  This is the approximate
 * stage of search.c, and is declared in search.h.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "base/settings.h"
#include "vector/index/calibration.h"
#include "vector/index/sketches.h"
#include "vector/search/doubt.h"
#include "vector/search/search.h"

/*
 * Each approximate round looks for at least twice as many rows as the one before.  The numbers do
 * not depend on how many rows are read in the end, and so neither does the order of the rows.  They
 * are chosen to suit common LIMITs.
 */
#define WIDENING 2
static const int round_sizes[] = {20, 50, 100, 200, 500, 1000};

/* For the method to find one more node costs about as much as sweeping this many. */
#define NODES_PER_FIND 10
#define MAX_APPROXIMATE 100000

/*
 * If no more than this many rows are wanted, putting them in order needs the details of nearly all
 * of them, so the details are prefetched.
 */
#define MAX_PREFETCHED_DETAILS 32

/* Distances that differ by less than this many typical errors may be in any order. */
#define NOISE_ERRORS 3

/* A round finds this many times as many unselected nodes as it expects before its last row. */
#define SELECTION_MARGIN 1.5

/*
 * Costs, in comparisons of scattered codes: for the method to find one more node, to pass over
 * one in a list, to guess at one sketch, and to sift out one node after those guesses.
 */
#define FIND_COST 20
#define SCAN_COST 0.08
#define GUESS_COST 0.2
#define SIFTED_COST 16

/* A round sifts out a few more nodes than it wants, as coarse codes may swap near ones. */
#define SPARE_SIFTED 4

/* Sifting misses too many nodes for a higher target than this. */
#define MAX_SIFTED_RECALL 0.995

/* The method's first look is wide enough to meet about this many selected nodes. */
#define SELECTED_PER_PROBE 5

/* Return the rows that the approximate round after one for "wanted" rows looks for. */
static int64
next_round_size(int64 wanted)
{
	for (size_t i = 0; i < lengthof(round_sizes); i++)
		if (round_sizes[i] >= wanted * WIDENING)
			return round_sizes[i];
	return wanted * WIDENING;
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

	/* Once the nearest nodes reach past a radius, only a sweep can find the rest within it. */
	if (node_has_row(node) && !exact_search_in_radii(search, node))
		search->must_sweep |= sets_horizon;
	else if (node_has_row(node))
	{
		Code code = node_code(side, node);
		Bounds bounds = code_bounds(&side->space, search->target, &code);

		if (sets_horizon)
			round->horizon = Max(round->horizon, bounds.upper);
		if (slot_set_add(&search->returned, slot))
			round->items[round->count++] =
				search_make_neighbor(search, node, slot, bounds, PRECISION_COARSE);
	}
	store_release(view);
}

/* Return among how many nodes the next round should find the rows that it wants. */
static int64
nodes_wanted(const Search *search)
{
	double nodes = (double) search->wanted * (1 + SELECTION_MARGIN * (1 / search->share - 1));

	return (int64) Min(nodes * search->scarcity, PG_INT32_MAX);
}

/* Could the selected nodes be sifted for this round, at less cost than sweeping them? */
static bool
can_sift(const Search *search)
{
	const SideIndex *side = search->side;

	return side->method->sift != NULL && sketches_exist(side) &&
		   setting_target_recall <= MAX_SIFTED_RECALL && search->wanted < MAX_APPROXIMATE &&
		   (double) search->wanted * SIFTED_COST < search_count_selected(search) * (1 - GUESS_COST);
}

/* Return the cost of having the method find "count" nodes, for a round that wants so many. */
static double
cost_method(const SideIndex *side, int64 wanted, int64 count)
{
	double cost = (double) count * FIND_COST;

	/* Otherwise the effort says what part of the index is scanned. */
	if (!side->method->width_is_effort)
		cost += SCAN_COST * side->store.areas[AREA_NODES].capacity *
				calibration_effort(side, wanted) / side->method->efforts(side, wanted).most;
	return cost;
}

/*
 * Would it cost less to look at every selected node than to have the method search?  If the
 * method has fallen short already, it may well do so again, and must then be much the cheaper.
 */
static bool
is_selection_cheaper(const Search *search, double method_cost)
{
	double keys =
		search->selection.words == NULL ? search->side->store.areas[AREA_NODES].capacity : 0;
	double risk = search->scarcity > 1 ? 2 * WIDENING : 1;

	return search_count_selected(search) * (can_sift(search) ? GUESS_COST : 1) +
			   keys / KEYS_PER_COMPARISON <
		   method_cost * risk;
}

/* Replace the estimate of the selected share with the true one. */
static void
complete_selection(Search *search)
{
	search->share = (double) (selection_complete(&search->selection) + 1) /
					(search->side->store.areas[AREA_NODES].capacity + 1.0);
}

/*
 * Keep only the selected nodes among the *count that the method has found, and reduce *wanted to
 * the number of them that were among the first *wanted.
 *
 * A condition may leave out just the nodes that are near the query.  What remains is then the
 * fringe of the method's search, where it misses the most.  So this returns false, and the round
 * must be tried again more widely, if the nearer half has less than half its part of the rows.
 */
static bool
keep_selected(Search *search, Scored *found, int *count, int64 *wanted)
{
	int64 near = 0;
	int64 within = 0;
	int kept = 0;

	for (int i = 0; i < *count; i++)
	{
		if (!selection_has(&search->selection, found[i].slot))
			continue;
		near += i < (*wanted + 1) / 2;
		within += i < *wanted;
		found[kept++] = found[i];
	}
	*count = kept;
	*wanted = within;
	if (4 * near >= search->wanted)
		return true;
	search->scarcity *= near > 0 ? WIDENING : WIDENING * WIDENING;
	return false;
}

/*
 * Are the further half of these nodes so nearly tied that the errors of their coarse codes have
 * decided which were found?  That happens in a tight cluster, if the query is outside it or the
 * metric is the inner product.  Bounds allow for every element's error pointing the same way, so a
 * typical error is less by the root of their number.
 */
static bool
is_order_noise(Search *search, const Scored *found, int count)
{
	SideIndex *side = search->side;
	Bounds bounds[2];

	if (count < 2 || found[count / 2].score == found[count - 1].score)
		return false;
	for (int i = 0; i < 2; i++)
	{
		View view =
			store_view(&side->store, AREA_NODES, found[i == 0 ? count / 2 : count - 1].slot);
		Code code = node_code(side, (const SideNode *) view.data);

		bounds[i] = code_bounds(&side->space, search->target, &code);
		store_release(view);
	}
	return bounds[1].upper - bounds[0].upper <
		   NOISE_ERRORS * (bounds[1].upper - bounds[1].lower) / 2 / sqrt(side->space.width);
}

/* Forget the method's search, so that the next one starts afresh. */
static void
forget_progress(Search *search)
{
	MemoryContextReset(search->method_context);
	search->progress = NULL;
	search->last_found = (Shortlist){0};
}

/* Widen the method's search, unless it was wide enough to serve this round too. */
static int
find_nodes(Search *search, int64 wanted, int count, Scored *found)
{
	SideIndex *side = search->side;
	Shortlist *last = &search->last_found;

	if (last->items == NULL || count > last->capacity || !side->method->width_is_effort)
	{
		MemoryContext caller = MemoryContextSwitchTo(search->method_context);

		*last = (Shortlist){palloc(count * sizeof(Scored)), 0, count};
		last->count = side->method->search(side, search->target, wanted, count, last->items,
										   &search->progress);
		MemoryContextSwitchTo(caller);
	}
	count = Min(count, last->count);
	memcpy(found, last->items, count * sizeof(Scored));
	return count;
}

/*
 * If the search must be much wider than one without a filter, take a narrower look first, and
 * return false if that meets no selected node.  The wide search goes on from there, so this costs
 * little.
 */
static bool
probe_for_selected(Search *search, int64 count, Scored *found)
{
	SideIndex *side = search->side;
	int width = (int) Min(ceil(SELECTED_PER_PROBE / search->share), count);
	int nfound;

	if (search->last_found.capacity > 0 || !side->method->width_is_effort)
		return true;
	width = Max(width, side->method->min_width(side, search->wanted));
	if (width > count / WIDENING)
		return true;
	nfound = find_nodes(search, search->wanted, width, found);
	for (int i = 0; i < nfound; i++)
		if (selection_has(&search->selection, found[i].slot))
			return true;
	search->scarcity *= WIDENING;
	return false;
}

/* Make a round of the nodes that were found, of which the first "wanted" set its horizon. */
static void
fill_round(Search *search, const Scored *found, int count, int64 wanted, Round *round)
{
	SideIndex *side = search->side;

	*round = (Round){palloc(count * sizeof(Neighbor)), 0, false, -INFINITY};
	for (int i = 0; i < count; i++)
	{
		if (i + 2 < count)
			store_prefetch_whole(&side->store, AREA_NODES, found[i + 2].slot);
		if (i < wanted && wanted <= MAX_PREFETCHED_DETAILS && !side->packed)
			store_prefetch_whole(&side->store, AREA_DETAILS, found[i].slot);
		add_found(search, found[i].slot, round, i < wanted);
	}
	search->wanted = next_round_size(search->wanted);
}

/* Sift out this many selected nodes.  Returns false if the method fails to. */
static bool
sift_nodes(Search *search, int count, Scored *found)
{
	MemoryContext caller = MemoryContextSwitchTo(search->method_context);
	int nfound = search->side->method->sift(search->side, search->target, &search->selection, count,
											found, &search->progress);

	MemoryContextSwitchTo(caller);
	return nfound == count;
}

/* Fill a round by sifting the selected nodes.  Returns false instead if they must be swept. */
static bool
sift_selected(Search *search, Round *round)
{
	int count = (int) Min(search->wanted + search->wanted / 8 + SPARE_SIFTED, MAX_APPROXIMATE);
	Scored *found;

	complete_selection(search);
	if (!can_sift(search))
		return false;
	if (!search->sifts)
		forget_progress(search);
	search->sifts = true;
	found = palloc(count * sizeof(Scored));
	if (!sift_nodes(search, count, found))
		return false;
	if (!search->side->scores_finely && is_order_noise(search, found, count))
	{
		search->side->scores_finely = true;
		if (!sift_nodes(search, count, found))
			return false;
	}
	fill_round(search, found, count, search->wanted, round);
	return true;
}

/* Should the round look at every selected node, instead of having the method search? */
static bool
prefers_selected(Search *search, double method_cost)
{
	if (!is_selection_cheaper(search, method_cost))
		return false;

	/* The estimate may have overlooked nodes that were inserted together. */
	complete_selection(search);
	return is_selection_cheaper(search, method_cost);
}

/* Return how many nodes to ask the method for, in order to find the nearest "wanted". */
static int64
nodes_to_find(const Search *search, int64 wanted)
{
	if (search->side->packed)
		return doubt_usual_width(wanted);
	return wanted + (search->rounds == 1 && wanted <= 16 ? 0 : wanted / 8);
}

/* Return how many of the nodes found to hand on.  The furthest are the least reliable. */
static int
nodes_to_pass(int nfound, int64 wanted)
{
	return (int) Min(nfound, wanted + wanted / 4 + 12);
}

/* Fill a round from the method's search.  Returns false instead if a sweep would be no slower. */
bool
search_approximately(Search *search, Round *round)
{
	SideIndex *side = search->side;
	int64 wanted = nodes_wanted(search);
	int64 sought = Max(wanted, search->crowd);
	int64 least = side->method->min_width(side, sought);
	int64 count = nodes_to_find(search, sought);
	Scored *found;
	int nfound;
	int passed;
	double horizon = INFINITY;

	if (least == 0 || count > MAX_APPROXIMATE ||
		(count > least && count * NODES_PER_FIND > side->store.areas[AREA_NODES].capacity))
		return search_is_selective(search) && sift_selected(search, round);
	count = Max(count, least);
	if (search_is_selective(search) &&
		(search->sifts || prefers_selected(search, cost_method(side, sought, count))))
		return sift_selected(search, round);
	found = palloc(count * sizeof(Scored));
	if (search_is_selective(search) && !probe_for_selected(search, count, found))
		return true;
	nfound = find_nodes(search, sought, (int) count, found);

	passed = nodes_to_pass(nfound, wanted);
	if (side->packed)
	{
		Doubt doubt = doubt_measure(side, search->target, found, nfound, wanted);

		if (!doubt.is_closed)
		{
			search->crowd = count;
			return true;
		}
		passed = doubt.count;

		/* The bounds of packed codes are so wide that they would promise too much. */
		horizon = doubt.horizon;
	}
	else if (!side->scores_finely && is_order_noise(search, found, passed))
	{
		side->scores_finely = true;
		forget_progress(search);
		passed = nodes_to_pass(find_nodes(search, sought, (int) count, found), wanted);
	}
	if (search_is_selective(search) && !keep_selected(search, found, &passed, &wanted))
		return true;
	fill_round(search, found, passed, wanted, round);
	round->horizon = Min(round->horizon, horizon);
	return true;
}
