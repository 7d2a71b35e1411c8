/*
 * side_index.c
 *	  Opening a side index, fixing its dimensions, and walking its slots.
 */
#include "postgres.h"

#include <math.h>

#include "miscadmin.h"

#include "base/fault.h"
#include "base/relfile.h"
#include "vector/index/side_index.h"
#include "vector/math/rotation.h"
#include "vector/math/sketch.h"

/* The slot of AREA_CENTRE that holds the Notes. */
#define NOTES_SLOT 1
StaticAssertDecl(sizeof(Notes) <= WIDTH_MULTIPLE * sizeof(float), "Notes must fit in any slot");

/* A code of fewer bytes than this is as quick to fetch as a sketch would be. */
#define MIN_SKETCHED_WIDTH 128

/* A guess improves with the number of elements.  From this many on, one bit of each is enough. */
#define MIN_ONE_BIT_WIDTH 1024

StaticAssertDecl(sizeof(Sketch) + MAX_VECTOR_DIMS / 8 + SKETCH_MULTIPLE <= PAGE_CAPACITY,
				 "a sketch must lie on one page");

/* This table is all that this folder knows of hnsw and ivf. */
const SideMethod *const side_methods[NUM_METHODS] = {
	[METHOD_HNSW] = &hnsw_method,
	[METHOD_IVF] = &ivf_method,
	[METHOD_EXACT] = &exact_method,
};

/* Size AREA_SKETCHES, if an index of these options and dimensions has it. */
static void
lay_out_sketches(SideIndex *side)
{
	const Meta *meta = &side->store.meta;
	int width = side->space.width;

	side->sketch_bits = 0;
	if (!side->method->uses_sketches || meta->version == OLDEST_STORE_VERSION ||
		meta->profile == PROFILE_SMALL || width < MIN_SKETCHED_WIDTH)
		return;
	side->sketch_bits = width < MIN_ONE_BIT_WIDTH ? 2 : 1;
	store_set_slot_size(&side->store, AREA_SKETCHES,
						sizeof(Sketch) + sketch_bytes(width, side->sketch_bits));
}

/* Work out the slot sizes of every area, for vectors of this many dimensions. */
static void
lay_out(SideIndex *side, int dims)
{
	Space *space = &side->space;

	space->dims = dims;
	space->width = code_width(dims);
	space->scratch = MemoryContextAlloc(side->store.context, space->width * sizeof(float));
	side->packed = profile_packs(side->store.meta.profile, dims);
	side->code_offset = sizeof(SideNode) + side->method->lay_out(side);
	store_set_slot_size(&side->store, AREA_NODES,
						side->code_offset + (side->packed ? space->width / 2 : space->width));
	store_set_slot_size(&side->store, AREA_DETAILS,
						side->packed ? sizeof(double) : offsetof(Details, low) + space->width);
	store_set_slot_size(&side->store, AREA_CENTRE, space->width * sizeof(float));
	lay_out_sketches(side);
}

/* Lay the index out as its metapage says, and read its notes and any centre. */
static void
load_space(SideIndex *side)
{
	Space *space = &side->space;
	float *centre;

	lay_out(side, side->store.meta.dims);
	if (side->store.areas[AREA_CENTRE].capacity > NOTES_SLOT)
		store_read(&side->store, AREA_CENTRE, NOTES_SLOT, 0, &side->notes, sizeof(Notes));
	if (!side->method->rotates)
		return;
	centre = MemoryContextAlloc(side->store.context, space->dims * sizeof(float));
	store_read(&side->store, AREA_CENTRE, 0, 0, centre, space->dims * sizeof(float));
	space->centre = centre;
	space->centre_norm = sqrt(distance_dot(centre, centre, space->dims));
}

/* Open the file that the index has now. */
SideIndex *
side_open(Relation index, bool building)
{
	return side_open_file(index, relfile_current(index), building);
}

/*
 * Open one file of an index, in the current memory context.  The metapage is read anew each time,
 * so there is no cache to invalidate and nothing to close.
 */
SideIndex *
side_open_file(Relation index, Oid file, bool building)
{
	SideIndex *side = palloc0(sizeof(SideIndex));
	const Meta *meta = &side->store.meta;

	store_open(&side->store, index, file, building);
	if (meta->method >= NUM_METHODS || meta->metric < METRIC_L2 || meta->metric > METRIC_IP ||
		meta->dims > MAX_VECTOR_DIMS || meta->m < 2 || meta->m > MAX_M || meta->lists > MAX_LISTS ||
		meta->ef_construction < 1 || meta->ef_construction > MAX_EF_CONSTRUCTION ||
		meta->profile >= (meta->method == METHOD_EXACT ? 1 : NUM_PROFILES) ||
		(meta->version == OLDEST_STORE_VERSION && keys_count(index) > 0))
		store_report_damage(&side->store, META_BLOCK, "The metapage has an impossible option.");

	side->method = side_methods[meta->method];
	side->trial = NO_TRIAL;
	side->last_written = NO_SLOT;
	side->format = vector_format(index->rd_opcintype[0]);
	side->space = (Space){
		.metric = meta->metric, .seed = meta->seed, .float_sums = side->format != FORMAT_ARRAY};
	store_set_slot_size(&side->store, AREA_ODD_ROWS, sizeof(OddRow));
	side->nkeys = keys_count(index);
	store_set_slot_size(&side->store, AREA_COLUMNS, PAGE_CAPACITY);
	if (meta->dims > 0)
		load_space(side);
	return side;
}

/* Is this a zero vector under cosine, which has no distance to anything? */
bool
side_is_odd(const SideIndex *side, Vector vector)
{
	if (side->space.metric != METRIC_COSINE)
		return false;
	for (int i = 0; i < vector.dims; i++)
		if (vector.values[i] != 0)
			return false;
	return true;
}

/*
 * Give an empty index its dimensions and centre, under LOCK_INDEX_STRUCTURE.  If another backend
 * has just done so, use its centre, and raise an error if its dimensions differ.
 */
void
side_fix_space(SideIndex *side, int dims, const float *centre)
{
	Store *store = &side->store;

	store_lock(store->file, LOCK_INDEX_STRUCTURE, 0, ExclusiveLock);
	store_refresh(store);
	if (store->meta.dims == 0)
	{
		PageEdit edit;

		lay_out(side, dims);
		memset(side->space.scratch, 0, side->space.width * sizeof(float));
		memcpy(side->space.scratch, centre, dims * sizeof(float));
		store_reserve(store, AREA_CENTRE, NOTES_SLOT + 1);
		store_write(store, AREA_CENTRE, 0, side->space.scratch);

		/* An attempt that stopped here may have left a longer centre where the notes now lie. */
		edit = side_edit_notes(side);
		memset(edit.data, 0, sizeof(Notes));
		store_commit(edit);

		fault_point("index_centre");
		edit = store_edit_meta(store);
		edit.meta->dims = store->meta.dims = dims;
		store_commit(edit);
	}
	store_unlock(store->file, LOCK_INDEX_STRUCTURE, 0, ExclusiveLock);
	load_space(side);
	vector_require_dims(dims, side->space.dims);
}

/*
 * Begin to change the Notes of an index that has dimensions.  The caller holds no page.  It keeps
 * the store from being restarted: by building it, by LOCK_INDEX_LENGTH, or by having added a
 * vector.
 */
PageEdit
side_edit_notes(SideIndex *side)
{
	store_reserve(&side->store, AREA_CENTRE, NOTES_SLOT + 1);
	return store_edit(&side->store, AREA_CENTRE, NOTES_SLOT);
}

/*
 * Call "visit" for each slot of an area that is in use, from "from" on, with the slot's page
 * share-locked.  The walk stops at the first slot for which "visit" returns false, and returns that
 * slot, or NO_SLOT if there is none.  "length" is roughly how many bytes of each slot "visit"
 * reads, and is used for prefetching.
 */
uint32
side_walk(SideIndex *side, Area area, uint32 from, Size length, SlotVisitor visit, void *arg)
{
	const AreaMap *map = &side->store.areas[area];
	uint32 slot = from;
	bool more = true;

	while (more && slot < map->capacity)
	{
		View view = store_view(&side->store, area, slot);
		const char *data = view.data;

		do
		{
			/* The next page is elsewhere in memory, so the CPU would not prefetch it. */
			store_prefetch(&side->store, area, slot + map->per_page, Min(map->slot_size, length));
			more = *data == 0 || visit(side, slot, data, arg);
			data += map->slot_size;
		} while (++slot % map->per_page != 0 && more);
		store_release(view);
		CHECK_FOR_INTERRUPTS();
	}
	return more ? NO_SLOT : slot - 1;
}
