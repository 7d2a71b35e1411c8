/*
 * check.c
 *	  Verifying what every method has: pages, counts, nodes and odd rows.
 */
#include "postgres.h"

#include "vector/index/check.h"

typedef struct Listing
{
	HoldingVisitor visit;
	void *arg;
	int64 vectors;
} Listing;

void
check_begin_placing(Checking *checking)
{
	checking->placed =
		palloc_extended(checking->capacity / 8 + 1, MCXT_ALLOC_HUGE | MCXT_ALLOC_ZERO);
}

void
check_place(Checking *checking, uint32 slot)
{
	if (slot < checking->capacity)
		checking->placed[slot / 8] |= 1 << slot % 8;
}

static bool
is_placed(const Checking *checking, uint32 slot)
{
	return checking->placed == NULL ||
		   (slot < checking->capacity && (checking->placed[slot / 8] & (1 << slot % 8)));
}

/* Slots are freed only while some removed vector has yet to be reclaimed. */
bool
check_is_disturbed(Checking *checking)
{
	store_refresh(&checking->side->store);
	return checking->side->store.meta.removed != checking->meta.reclaimed;
}

static bool
list_node(SideIndex *side, uint32 slot, const void *data, void *arg)
{
	Listing *listing = arg;
	const SideNode *node = data;

	if (node->kind > NODE_DOOMED)
		side_report_damage(side, AREA_NODES, slot, "Node %u is of no known kind.", slot);
	if (!ItemPointerIsValid(&node->tid))
		return true;
	if (node->level > 0 || node->kind == NODE_DOOMED)
		side_report_damage(side, AREA_NODES, slot, "Node %u should not have a row.", slot);
	listing->visit(node->tid, (Holding){AREA_NODES, slot}, listing->arg);
	listing->vectors++;
	return true;
}

static bool
list_odd_row(SideIndex *side, uint32 slot, const void *data, void *arg)
{
	Listing *listing = arg;
	const OddRow *row = data;

	if (row->kind > ODD_NULL || !ItemPointerIsValid(&row->tid))
		side_report_damage(side, AREA_ODD_ROWS, slot,
						   "Slot %u holds neither a NULL nor a zero vector.", slot);
	listing->visit(row->tid, (Holding){AREA_ODD_ROWS, slot}, listing->arg);
	listing->vectors += row->kind == ODD_ZERO;
	return true;
}

/* A vector that VACUUM took before we reached it has been counted as removed by now. */
static void
check_counts(SideIndex *side, int64 vectors)
{
	const Meta *meta = &side->store.meta;

	store_refresh(&side->store);
	if (meta->reclaimed > meta->removed || vectors + meta->removed < meta->fitted)
		store_report_damage(&side->store, META_BLOCK,
							"It counts %lld vectors fitted, %lld removed and %lld reclaimed, "
							"and the index holds %lld.",
							(long long) meta->fitted, (long long) meta->removed,
							(long long) meta->reclaimed, (long long) vectors);
}

Checking *
check_structure(SideIndex *side, HoldingVisitor visit, void *arg)
{
	Checking *checking = palloc(sizeof(Checking));
	Listing listing = {visit, arg};

	*checking = (Checking){side, side->store.meta, side->store.areas[AREA_NODES].capacity,
						   NULL, entry_make(side), entry_make(side)};
	store_check_pages(&side->store);
	side_walk(side, AREA_NODES, 0, 1, list_node, &listing);
	side_walk(side, AREA_ODD_ROWS, 0, 1, list_odd_row, &listing);
	if (side->method->check != NULL && side->space.dims > 0)
		side->method->check(side, checking);
	check_counts(side, listing.vectors);
	return checking;
}

static void
report_row(SideIndex *side, Holding holding, ItemPointer tid, const char *problem)
{
	side_report_damage(side, holding.area, holding.slot, "Slot %u, for row (%u,%u), %s.",
					   holding.slot, ItemPointerGetBlockNumber(tid),
					   ItemPointerGetOffsetNumber(tid), problem);
}

static void
check_node(Checking *checking, Holding holding, ItemPointer tid, const float *vector)
{
	SideIndex *side = checking->side;
	const Entry *stored = checking->stored;
	const Entry *expected = checking->expected;
	Size compared = side->method->annotate != NULL ? side->code_offset : sizeof(SideNode);

	entry_load(side, checking->stored, holding.slot);
	entry_fill(side, checking->expected, tid, vector);
	expected->node->kind = stored->node->kind;
	if (memcmp(stored->node, expected->node, compared) != 0 ||
		memcmp(stored->code.high, expected->code.high, side->space.width) != 0)
		report_row(side, holding, tid, "has the code of another vector");
	if (memcmp(stored->details, expected->details, offsetof(Details, low) + side->space.width) != 0)
		report_row(side, (Holding){AREA_DETAILS, holding.slot}, tid,
				   "has the details of another vector");
	if (!is_placed(checking, holding.slot))
		report_row(side, holding, tid, "is not filed where a search would find it");
}

void
check_row(Checking *checking, Holding holding, ItemPointer tid, const Vector *vector)
{
	SideIndex *side = checking->side;
	OddKind kind = vector == NULL ? ODD_NULL : side_is_odd(side, *vector) ? ODD_ZERO : ODD_FREE;
	OddRow row = {ODD_FREE};

	if (holding.area == AREA_ODD_ROWS)
		store_read(&side->store, AREA_ODD_ROWS, holding.slot, 0, &row, sizeof(row));
	if (row.kind != kind)
		report_row(side, holding, tid, "is wrong about whether it is NULL or zero");
	if (holding.area == AREA_NODES && vector != NULL)
		check_node(checking, holding, tid, vector->values);
}
