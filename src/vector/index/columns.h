/*
 * columns.h
 *	  Storing the keys of the nodes' filter columns.
 *
 * Slot g of AREA_COLUMNS is a "group", with the keys of nodes 64g to 64g + 63.  A node's keys are
 * written before the node.  They stay when its row is removed, until the slot gets another row.
 */
#ifndef PUSHIDX_INDEX_COLUMNS_H
#define PUSHIDX_INDEX_COLUMNS_H

#include "vector/index/side_index.h"

/* Is there room for the keys of this node in the extents that we have mapped? */
static inline bool
columns_have_room(const SideIndex *side, uint32 slot)
{
	return side->nkeys == 0 || slot / GROUP_NODES < side->store.areas[AREA_COLUMNS].capacity;
}

extern void columns_reserve(SideIndex *side, uint32 nodes);
extern void columns_write(SideIndex *side, uint32 slot, const RowKeys *row);
extern bool columns_match(SideIndex *side, uint32 slot, const RowKeys *row);

#endif /* PUSHIDX_INDEX_COLUMNS_H */
