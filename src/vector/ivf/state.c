/*
 * state.c
 *	  An ivf index's saved state: its centroids.  A row's place is its list.
 *
 * An index that has not been fitted has no lists, and is saved and adopted by plain_state_method.
 */
#include "postgres.h"

#include "vector/index/state.h"
#include "vector/ivf/ivf.h"

/* Write the centroids, and then each row with its list. */
static void
save(SideIndex *side, StateIO *io)
{
	Store *store = &side->store;
	IvfList *stored = palloc(store->areas[AREA_LISTS].slot_size);
	uint32 blocks =
		Min(store->areas[AREA_BLOCKS].capacity, store->areas[AREA_NODES].capacity / BLOCK_VECTORS);

	if (store->meta.lists == 0)
	{
		plain_state_method.save(side, io);
		return;
	}
	for (uint32 list = 0; list < store->meta.lists; list++)
	{
		Code centroid;

		store_read(store, AREA_LISTS, list, 0, stored, store->areas[AREA_LISTS].slot_size);
		centroid = ivf_centroid(side, stored);
		state_write_code(io, side->space.width, &centroid);
	}
	for (uint32 number = 0; number < blocks; number++)
	{
		IvfBlock head = ivf_read_head(store, number);

		for (int i = 0; i < BLOCK_VECTORS; i++)
			if (head.members & 1U << i)
				state_write_row(side, io, number * BLOCK_VECTORS + i, head.list);
	}
}

/* Check the centroids.  The places are the lists. */
static uint32
verify(const StateHeader *header, StateIO *io)
{
	int width = code_width((int) header->dims);
	Code centroid = {.high = palloc(width), .low = palloc(width)};

	for (uint32 list = 0; list < header->lists && io->problem == NULL; list++)
		state_read_code(io, width, false, &centroid);
	return Max(header->lists, 1);
}

/* Make an empty list for each saved centroid. */
static void
load(Adoption *adoption, StateIO *io)
{
	SideIndex *side = adoption->side;
	Code centroid = code_make(side);

	if (adoption->header.lists == 0)
	{
		plain_state_method.load(adoption, io);
		return;
	}
	adoption->work = ivf_make_writer(side);
	ivf_reserve(side, adoption->header.lists, adoption->nrows);
	for (uint32 list = 0; list < adoption->header.lists; list++)
	{
		state_read_code(io, side->space.width, false, &centroid);
		ivf_add_list(adoption->work, list, &centroid);
	}
}

static void
place(Adoption *adoption, Entry *entry, uint32 list)
{
	if (adoption->header.lists == 0)
		plain_state_method.place(adoption, entry, list);
	else
		ivf_add_entry(adoption->work, list, entry);
}

const StateMethod ivf_state_method = {save, verify, load, place};
