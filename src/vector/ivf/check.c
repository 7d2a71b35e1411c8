/*
 * check.c
 *	  Verifying an ivf index's lists, and hashing them for fingerprint().
 *
 * Centroids never change and blocks never leave a chain, so none of this needs a list's lock.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "vector/index/check.h"
#include "vector/ivf/ivf.h"
#include "vector/math/hash.h"

/*
 * Call check_place() for each member of writer->block whose signs are right, meaning that encoding
 * the member again changes nothing in the block.  "copy" is room for a block.
 */
static void
place_members(CheckState *check, ListWriter *writer, uint32 number, IvfBlock *copy)
{
	SideIndex *side = writer->side;
	Size size = side->store.areas[AREA_BLOCKS].slot_size;
	Code centroid = ivf_centroid(side, writer->list);

	for (int i = 0; i < BLOCK_VECTORS; i++)
	{
		uint64 slot = (uint64) number * BLOCK_VECTORS + i;

		if (!(writer->block->members & 1U << i))
			continue;
		if (slot >= NO_SLOT || !store_has_slot(&side->store, AREA_NODES, slot))
			side_report_damage(side, AREA_BLOCKS, number, "A member of list %u does not exist.",
							   writer->block->list);
		entry_load(side, check->stored, slot);
		memcpy(copy, writer->block, size);
		signs_encode(&side->space, &check->stored->code, &centroid, writer->work,
					 (SignBlock *) (copy + 1), i);
		if (check->stored->node->kind == NODE_PLAIN && memcmp(copy, writer->block, size) == 0)
			check_place(check, slot);
	}
}

/* Check a list's centroid and its chain of blocks, and call place_members() for each block. */
static void
check_list(CheckState *check, ListWriter *writer, uint32 list, IvfBlock *copy)
{
	SideIndex *side = writer->side;
	Store *store = &side->store;
	BlockNumber referrer = store_block_of(store, AREA_LISTS, list);
	bool met_fill = false;
	uint32 steps = 0;
	Code centroid;

	store_read(store, AREA_LISTS, list, 0, writer->list, store->areas[AREA_LISTS].slot_size);
	centroid = ivf_centroid(side, writer->list);
	if (!writer->list->in_use || !code_is_sound(side->space.width, &centroid))
		store_report_damage(store, referrer, "List %u has an impossible centroid.", list);

	for (uint32 number = writer->list->head; number != NO_SLOT; number = writer->block->next)
	{
		if (!store_has_slot(store, AREA_BLOCKS, number) ||
			steps++ > store->areas[AREA_BLOCKS].capacity)
			store_report_damage(store, referrer, "List %u leads nowhere, or has no end.", list);
		referrer = store_block_of(store, AREA_BLOCKS, number);
		store_read(store, AREA_BLOCKS, number, 0, writer->block,
				   store->areas[AREA_BLOCKS].slot_size);
		if (!writer->block->in_use || writer->block->list != list)
			store_report_damage(store, referrer, "List %u leads to signs that are not its own.",
								list);
		place_members(check, writer, number, copy);
		met_fill |= number == writer->list->fill;
		CHECK_FOR_INTERRUPTS();
	}
	if (!met_fill)
		side_report_damage(side, AREA_LISTS, list, "List %u would add vectors outside itself.",
						   list);
}

static bool
report_list(SideIndex *side, uint32 slot, const void *data, void *arg)
{
	side_report_damage(side, AREA_LISTS, slot, "List %u should not exist.", slot);
}

/* ivf's SideMethod.check. */
void
ivf_check(SideIndex *side, CheckState *check)
{
	ListWriter *writer = ivf_make_writer(side);
	IvfBlock *copy = palloc(side->store.areas[AREA_BLOCKS].slot_size);

	if (check->meta.lists == 0)
		return;
	check_begin_placing(check);
	for (uint32 list = 0; list < check->meta.lists; list++)
		check_list(check, writer, list, copy);
	side_walk(side, AREA_LISTS, check->meta.lists, 1, report_list, NULL);
}

/* Sum a hash of each centroid with its number, and of each row with its list. */
uint64
ivf_fingerprint(SideIndex *side, const uint64 *digests, uint32 count)
{
	uint32 lists = side->store.meta.lists;
	uint64 sum = 0;

	for (uint32 list = 0; list < lists; list++)
	{
		View view = store_view(&side->store, AREA_LISTS, list);
		Code centroid = ivf_centroid(side, (const IvfList *) view.data);

		sum += seed_draw(code_digest(side, &centroid), MAX_LISTS + list);
		store_release(view);
	}
	for (uint32 slot = 0; lists > 0 && slot < count; slot++)
	{
		SideNode node = node_read(side, slot);

		if (node_has_row(&node))
			sum += seed_draw(digests[slot], ivf_list_of(side, slot));
		CHECK_FOR_INTERRUPTS();
	}
	return sum;
}
