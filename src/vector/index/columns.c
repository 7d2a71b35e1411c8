/*
 * columns.c
 *	  Storing the keys of the nodes' filter columns.
 */
#include "postgres.h"

#include "vector/index/columns.h"

StaticAssertDecl(sizeof(uint64) * (1 + GROUP_NODES * MAX_ROW_KEYS) <= PAGE_CAPACITY,
				 "a group must lie on one page");

/*
 * Make room for the keys of this many nodes.  The area is small, so it grows by a quarter at a
 * time, which leaves the metapage's list of extents to the large areas.
 */
void
columns_reserve(SideIndex *side, uint32 nodes)
{
	uint64 groups = side->store.areas[AREA_COLUMNS].capacity;

	if (nodes > 0 && !columns_have_room(side, nodes - 1))
		store_reserve(&side->store, AREA_COLUMNS,
					  Max((nodes - 1) / GROUP_NODES + 1, groups + groups / 4));
}

/* Write the keys of a node that no other process can be writing. */
void
columns_write(SideIndex *side, uint32 slot, const RowKeys *row)
{
	PageEdit edit;
	KeyGroup *group;

	if (side->nkeys == 0)
		return;
	edit = store_edit(&side->store, AREA_COLUMNS, slot / GROUP_NODES);
	group = (KeyGroup *) edit.data;
	group->written |= UINT64CONST(1) << slot % GROUP_NODES;
	for (int i = 0; i < side->nkeys; i++)
		group->keys[i][slot % GROUP_NODES] = row->keys[i];
	store_commit(edit);
}

/* Are these the keys that are stored for a node? */
bool
columns_match(SideIndex *side, uint32 slot, const RowKeys *row)
{
	const KeyGroup *group;
	View view;
	bool same;

	if (side->nkeys == 0)
		return true;
	view = store_view(&side->store, AREA_COLUMNS, slot / GROUP_NODES);
	group = (const KeyGroup *) view.data;
	same = (group->written >> slot % GROUP_NODES & 1) != 0;
	for (int i = 0; i < side->nkeys; i++)
		same &= group->keys[i][slot % GROUP_NODES] == row->keys[i];
	store_release(view);
	return same;
}
