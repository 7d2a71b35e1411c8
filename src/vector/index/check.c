/*
 * check.c
 *	  Verifying what every method has: pages, counts, nodes and odd rows.
 */
#include "postgres.h"

#include "access/xact.h"

#include "vector/index/check.h"
#include "vector/index/columns.h"
#include "vector/index/sketches.h"

/*
 * Begin to record which nodes are "placed", meaning that the method's searches could find them.
 * check_row() will then report any node for which the method has not called check_place().
 */
void
check_begin_placing(CheckState *check)
{
	check->placed = palloc_extended(check->capacity / 8 + 1, MCXT_ALLOC_HUGE | MCXT_ALLOC_ZERO);
}

/* Note that a node is where the method's searches would find it. */
void
check_place(CheckState *check, uint32 slot)
{
	if (slot < check->capacity)
		check->placed[slot / 8] |= 1 << slot % 8;
}

static bool
is_placed(const CheckState *check, uint32 slot)
{
	return check->placed == NULL ||
		   (slot < check->capacity && (check->placed[slot / 8] & (1 << slot % 8)));
}

/*
 * Could VACUUM have freed a slot since the check began?  Slots are freed only while some removed
 * vector has yet to be reclaimed.
 */
bool
check_is_disturbed(CheckState *check)
{
	store_refresh(&check->side->store);
	return check->side->store.meta.removed != check->meta.reclaimed;
}

/* Check a node's kind, and pass its row, if it has one, to the visitor. */
static bool
list_node(SideIndex *side, uint32 slot, const void *data, void *arg)
{
	CheckState *check = arg;
	const SideNode *node = data;

	if (node->kind > NODE_HALF_DEAD)
		side_report_damage(side, AREA_NODES, slot, "Node %u is of no known kind.", slot);
	if (!node_has_row(node))
		return true;
	if (node->level > 0 || node->kind == NODE_HALF_DEAD)
		side_report_damage(side, AREA_NODES, slot, "Node %u should not have a row.", slot);
	check->visit(node_tid(node), (RowLocation){AREA_NODES, slot}, check->arg);
	check->vectors++;
	return true;
}

/* Check an odd row, and pass it to the visitor. */
static bool
list_odd_row(SideIndex *side, uint32 slot, const void *data, void *arg)
{
	CheckState *check = arg;
	const OddRow *row = data;

	if (row->kind > ODD_NULL || !ItemPointerIsValid(&row->tid))
		side_report_damage(side, AREA_ODD_ROWS, slot,
						   "Slot %u holds neither a NULL nor a zero vector.", slot);
	check->visit(row->tid, (RowLocation){AREA_ODD_ROWS, slot}, check->arg);
	check->vectors += row->kind == ODD_ZERO;
	return true;
}

/*
 * Check the metapage's counts against the vectors that we found.  A vector that VACUUM removed
 * before we reached it has been counted as removed by now.
 */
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

/*
 * Check the index's own structure, and call "visit" for each row that it holds.  The result is for
 * check_row().
 */
CheckState *
check_structure(SideIndex *side, RowVisitor visit, void *arg)
{
	CheckState *check = palloc(sizeof(CheckState));

	*check = (CheckState){side,
						  side->store.meta,
						  side->store.areas[AREA_NODES].capacity,
						  NULL,
						  entry_make(side),
						  entry_make(side),
						  visit,
						  arg};
	store_check_pages(&side->store);
	side_walk(side, AREA_NODES, 0, 1, list_node, check);
	side_walk(side, AREA_ODD_ROWS, 0, 1, list_odd_row, check);
	if (side->method->check != NULL && side->space.dims > 0)
		side->method->check(side, check);
	check_counts(side, check->vectors);
	return check;
}

static void
report_row(SideIndex *side, RowLocation location, ItemPointer tid, const char *problem)
{
	side_report_damage(side, location.area, location.slot, "Slot %u, for row (%u,%u), %s.",
					   location.slot, ItemPointerGetBlockNumber(tid),
					   ItemPointerGetOffsetNumber(tid), problem);
}

/* Check that a row's node is just what its vector encodes to, and that a search could find it. */
static void
check_node(CheckState *check, RowLocation location, ItemPointer tid, const float *vector,
		   const RowKeys *keys)
{
	SideIndex *side = check->side;
	const Entry *stored = check->stored;
	const Entry *expected = check->expected;
	Size compared = side->method->annotate != NULL ? side->code_offset : sizeof(SideNode);
	uint32 page;

	entry_load(side, check->stored, location.slot);
	entry_fill(side, check->expected, tid, vector, keys);
	if (node_is_marked_dead(stored->node) && !TransactionStartedDuringRecovery())
		report_row(side, location, tid, "is marked as dead");
	expected->node->kind = stored->node->kind;
	expected->node->tid = stored->node->tid;
	if (memcmp(stored->node, expected->node, compared) != 0 ||
		memcmp(stored->code.high, expected->code.high, side->space.width) != 0)
		report_row(side, location, tid, "has the code of another vector");
	if (memcmp(stored->details, expected->details, offsetof(Details, low) + side->space.width) != 0)
		report_row(side, (RowLocation){AREA_DETAILS, location.slot}, tid,
				   "has the details of another vector");
	if (!sketches_match(side, location.slot, &expected->code))
		report_row(side, (RowLocation){AREA_SKETCHES, location.slot}, tid,
				   "has the sketch of another vector");
	if ((page = columns_find_mismatch(side, location.slot, keys)) != NO_SLOT)
		side_report_damage(side, AREA_COLUMNS, page,
						   "Node %u, for row (%u,%u), has the filter columns of another row.",
						   location.slot, ItemPointerGetBlockNumber(tid),
						   ItemPointerGetOffsetNumber(tid));
	if (!is_placed(check, location.slot))
		report_row(side, location, tid, "is not filed where a search would find it");
}

/* Check what the index holds for a visible row.  "vector" is NULL for SQL's NULL. */
void
check_row(CheckState *check, RowLocation location, ItemPointer tid, const Vector *vector,
		  const RowKeys *keys)
{
	SideIndex *side = check->side;
	OddKind kind = vector == NULL ? ODD_NULL : side_is_odd(side, *vector) ? ODD_ZERO : ODD_FREE;
	OddRow row = {ODD_FREE};

	if (location.area == AREA_ODD_ROWS)
		store_read(&side->store, AREA_ODD_ROWS, location.slot, 0, &row, sizeof(row));
	if (row.kind != kind)
		report_row(side, location, tid, "is wrong about whether it is NULL or zero");
	if (location.area == AREA_NODES && vector != NULL)
		check_node(check, location, tid, vector->values, keys);
}
