/*
 * exact.c
 *	  The method that has nodes and nothing more.
 *
 * Its codes are not rotated, so that their elements are the vector's own, and each node's
 * checkpoints can bound what the rest of a comparison may bring.
 */
#include "postgres.h"

#include "side/feed.h"

static Size
lay_out(SideIndex *side)
{
	return sizeof(Checkpoints);
}

static void
build(SideIndex *side, Feed *feed, int lists)
{
	Entry *entry = entry_make(side);
	const float *vector;
	ItemPointerData tid;

	node_reserve(side, feed->count);
	build_enter_phase(PHASE_STORING, feed->count);
	for (uint32 slot = 0; (vector = feed_next(feed, &tid)) != NULL; slot++)
	{
		entry_fill(side, entry, &tid, vector);
		node_write(side, slot, entry);
		build_report_progress(slot + 1);
	}
	store_skip_used(&side->store, AREA_NODES, feed->count);
}

static void
insert(SideIndex *side, Entry *entry)
{
	(void) node_add(side, entry);
}

const SideMethod exact_method = {"exact", false, lay_out, build, insert, NULL, side_reclaim_slots};
