/*
 * vacuum.c
 *	  Taking dead rows out of a side index.
 */
#include "postgres.h"

#include "base/compat.h"
#include "base/fault.h"
#include "vector/index/node.h"
#include "vector/index/vacuum.h"

/* A node and an odd row both keep their TID at this offset. */
#define TID_OFFSET offsetof(SideNode, tid)
StaticAssertDecl(offsetof(OddRow, tid) == TID_OFFSET, "TIDs must lie at one offset");

/* One pass of VACUUM over one area. */
typedef struct Removal
{
	IndexBulkDeleteCallback is_dead;
	void *arg;
	int64 removed;
	int64 kept;
} Removal;

static bool
has_row(const char *data)
{
	return *data != 0 && ItemPointerIsValid((ItemPointer) (data + TID_OFFSET));
}

static bool
has_dead_row(const Removal *removal, const char *data)
{
	ItemPointerData tid = node_tid((const SideNode *) data);

	return has_row(data) && removal->is_dead(&tid, removal->arg);
}

/*
 * Take the dead rows' TIDs out of the page that begins with slot "first", and count the vectors as
 * removed in the same WAL record.  Most pages have nothing dead, so look under a shared lock first.
 */
static void
remove_from_page(SideIndex *side, Area area, uint32 first, Removal *removal)
{
	const AreaMap *map = &side->store.areas[area];
	View view = store_view(&side->store, area, first);
	bool any = false;
	int vectors = 0;
	PageEdit edit;

	for (uint32 i = 0; i < map->per_page; i++)
	{
		const char *data = view.data + (Size) i * map->slot_size;

		if (has_dead_row(removal, data))
			any = true;
		else
			removal->kept += has_row(data);
	}
	store_release(view);
	if (!any)
		return;

	edit = store_edit(&side->store, area, first);
	for (uint32 i = 0; i < map->per_page; i++)
	{
		char *data = edit.data + (Size) i * map->slot_size;

		if (!has_dead_row(removal, data))
			continue;
		ItemPointerSetInvalid((ItemPointer) (data + TID_OFFSET));
		vectors += area == AREA_NODES || ((OddRow *) data)->kind == ODD_ZERO;
		if (area == AREA_ODD_ROWS)
			((OddRow *) data)->kind = ODD_FREE;
		removal->removed++;
	}
	store_include_meta(&side->store, &edit);
	edit.meta->removed += vectors;
	store_commit(edit);
	fault_point("vacuum_remove");
}

/* Remove the dead rows of an area, and return the counts. */
static Removal
remove_from_area(SideIndex *side, Area area, IndexBulkDeleteCallback is_dead, void *arg)
{
	const AreaMap *map = &side->store.areas[area];
	Removal removal = {is_dead, arg};

	for (uint32 first = 0; first < map->capacity; first += map->per_page)
	{
		compat_vacuum_delay();
		remove_from_page(side, area, first, &removal);
	}
	return removal;
}

/*
 * Remove the rows for which is_dead() is true.  Odd rows' slots are freed at once, but nodes' are
 * left to side_reclaim().
 */
void
side_remove_rows(SideIndex *side, IndexBulkDeleteCallback is_dead, void *arg,
				 IndexBulkDeleteResult *stats)
{
	Removal nodes = remove_from_area(side, AREA_NODES, is_dead, arg);
	Removal odd = remove_from_area(side, AREA_ODD_ROWS, is_dead, arg);

	stats->num_index_tuples = (double) (nodes.kept + odd.kept);
	stats->tuples_removed += (double) (nodes.removed + odd.removed);
	if (side->store.areas[AREA_ODD_ROWS].capacity > 0)
		store_rewind_hint(&side->store, AREA_ODD_ROWS);
}

/*
 * Have the method free the nodes that have lost their rows, including any that an interrupted
 * VACUUM left.
 */
void
side_reclaim(SideIndex *side)
{
	int64 removed = side->store.meta.removed;
	PageEdit edit;

	if (side->store.meta.reclaimed == removed)
		return;
	side->method->reclaim(side);
	fault_point("vacuum_finish");
	edit = store_edit_meta(&side->store);
	edit.meta->reclaimed = removed;
	store_commit(edit);
}

static bool
keeps_row(SideIndex *side, uint32 slot, const void *data, void *arg)
{
	return has_row(data);
}

/*
 * Free every node that has no row.  This is reclaim() for an index in which nothing refers to a
 * node.
 */
void
side_reclaim_slots(SideIndex *side)
{
	for (uint32 slot = 0; (slot = side_walk(side, AREA_NODES, slot, 1, keeps_row, NULL)) != NO_SLOT;
		 slot++)
	{
		node_free(side, slot);
		compat_vacuum_delay();
	}
	store_rewind_hint(&side->store, AREA_NODES);
}
