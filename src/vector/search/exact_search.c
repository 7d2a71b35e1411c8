/*
 * exact_search.c
 *	  Exact search: sweeping every node and bounding its distance, to keep the nearest.
 *
 * Nodes are ordered by lower bound and then by slot.  That order is the same in every sweep, so
 * each sweep can go on where the last one stopped, and memory stays within work_mem.  The functions
 * here are the exact stages of search.c, and are declared in search.h.
 */
#include "postgres.h"

#include "base/compat.h"
#include "vector/search/search.h"

/* One pass over the nodes or the odd rows. */
typedef struct Sweep
{
	Search *search;
	Round *round;
	int size;	  /* items wanted; for nodes, the round has room for twice as many */
	double limit; /* nodes whose lower bound reaches this are left out */
	OddKind kind; /* of the odd rows wanted */
} Sweep;

static inline int
compare_neighbors(const Neighbor *a, const Neighbor *b)
{
	if (a->bounds.lower != b->bounds.lower)
		return a->bounds.lower < b->bounds.lower ? -1 : 1;
	return (a->slot > b->slot) - (a->slot < b->slot);
}

#define ST_SORT sort_neighbors
#define ST_ELEMENT_TYPE Neighbor
#define ST_COMPARE(a, b) compare_neighbors(a, b)
#define ST_SCOPE static
#define ST_DEFINE
#include "lib/sort_template.h"

/* Sort the round, and if it is full drop the furthest items and lower the limit. */
static void
keep_nearest(Sweep *sweep)
{
	Round *round = sweep->round;

	sort_neighbors(round->items, round->count);
	if (round->count < sweep->size)
		return;
	round->count = sweep->size;
	sweep->limit = round->items[round->count - 1].bounds.lower;
}

/* Bound a node's distance by its coarse code.  The method may stop early past "limit". */
static inline Bounds
bound(SideIndex *side, const Target *target, const SideNode *node, double limit)
{
	Code code = node_code(side, node);

	side->comparisons++;
	if (side->method->bound != NULL)
		return side->method->bound(side, target, node, limit);
	return code_bounds(&side->space, target, &code);
}

/* False if the node is certainly outside one of the search's radii. */
bool
exact_search_in_radii(const Search *search, const SideNode *node)
{
	foreach_ptr(const RadiusFilter, filter, search->filters)
		if (bound(search->side, &filter->target, node, filter->radius).lower > filter->radius)
			return false;
	return true;
}

/*
 * Add a node to the round, if it has a row that earlier sweeps have not returned and is near
 * enough.  With no target, nodes are taken in slot order until the round is full.
 */
static bool
visit_node(SideIndex *side, uint32 slot, const void *data, void *arg)
{
	Sweep *sweep = arg;
	Search *search = sweep->search;
	Round *round = sweep->round;
	const SideNode *node = data;
	Bounds bounds = {0, 0};

	if (!node_has_row(node) || !exact_search_in_radii(search, node))
		return true;
	if (search->target == NULL)
	{
		round->items[round->count++] =
			search_make_neighbor(search, node, slot, bounds, PRECISION_EXACT);
		return round->count < sweep->size;
	}

	bounds = bound(side, search->target, node, sweep->limit);

	/* Such a node would have no place in the order, and would come again in every sweep. */
	if (unlikely(!isfinite(bounds.lower)))
		side_report_damage(side, AREA_NODES, slot, "Node %u has an impossible code.", slot);

	/* Slots come in order, so a node that only ties with the limit sorts after it. */
	if (bounds.lower >= sweep->limit || bounds.lower < search->last_lower ||
		(bounds.lower == search->last_lower && slot <= search->last_slot))
		return true;
	round->items[round->count++] =
		search_make_neighbor(search, node, slot, bounds, PRECISION_COARSE);
	if (round->count == 2 * sweep->size)
		keep_nearest(sweep);
	return true;
}

/*
 * If the round is full, note where the next round must resume.  Otherwise nothing is left to find,
 * and this returns true.
 */
static bool
finish_round(Sweep *sweep)
{
	Round *round = sweep->round;

	if (round->count < sweep->size)
		return true;
	round->horizon = sweep->search->last_lower = round->items[round->count - 1].bounds.lower;
	sweep->search->last_slot = round->items[round->count - 1].slot;
	return false;
}

/*
 * Fill a round with the next "size" nodes, less any that approximate rounds have returned.  Returns
 * true if there are no more.
 */
bool
exact_search_nodes(Search *search, int size, Round *round)
{
	Sweep sweep = {search, round, size, INFINITY};
	bool is_last;
	int fresh = 0;

	round->items = palloc(2 * (Size) size * sizeof(Neighbor));
	selection_walk(&search->selection, search->target == NULL ? search->last_slot + 1 : 0,
				   visit_node, &sweep);
	search->sweeps += search->target != NULL || search->last_slot < 0;
	keep_nearest(&sweep);
	is_last = finish_round(&sweep);

	for (int i = 0; i < round->count; i++)
		if (!slot_set_contains(&search->returned, round->items[i].slot))
			round->items[fresh++] = round->items[i];
	round->count = fresh;
	return is_last;
}

static bool
visit_odd_row(SideIndex *side, uint32 slot, const void *data, void *arg)
{
	Sweep *sweep = arg;
	const OddRow *row = data;
	double place = search_place_odd(sweep->search, sweep->kind);

	if (row->kind == sweep->kind)
		sweep->round->items[sweep->round->count++] =
			(Neighbor){{place, place}, slot, row->tid, PRECISION_EXACT, row->kind};
	return sweep->round->count < sweep->size;
}

/* Fill a round with the next "size" odd rows of a kind.  Returns true if there are no more. */
bool
exact_search_odd_rows(Search *search, OddKind kind, int size, Round *round)
{
	Sweep sweep = {search, round, size, INFINITY, kind};

	round->items = palloc(size * sizeof(Neighbor));
	side_walk(search->side, AREA_ODD_ROWS, search->last_slot + 1, 1, visit_odd_row, &sweep);
	round->horizon = search_place_odd(search, kind);
	return finish_round(&sweep);
}
