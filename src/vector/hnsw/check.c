/*
 * check.c
 *	  Verifying a graph, and hashing it for fingerprint().
 *
 * VACUUM frees a node only once no plain node leads to it.  So while we hold a plain node's page,
 * every node that it leads to must exist.  Locking their pages too cannot deadlock: no writer waits
 * for one node while it holds another, and a shared lock does not queue behind a writer that is
 * only waiting.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "vector/hnsw/hnsw.h"
#include "vector/hnsw/walk.h"
#include "vector/index/check.h"
#include "vector/math/hash.h"

/* Does the slot hold a node of the graph at this level, whether plain or half-dead? */
static bool
is_vertex(SideIndex *side, uint32 slot, int level)
{
	SideNode node;

	if (!store_has_slot(&side->store, AREA_NODES, slot))
		return false;
	node = node_read(side, slot);
	return (node.kind == NODE_PLAIN || node.kind == NODE_HALF_DEAD) && node.level == level;
}

/*
 * Check the code of a node that has no row, and that it equals the code of the node "below", if
 * given.  The codes of nodes with rows are compared with the table's vectors later.
 */
static void
check_rowless_code(CheckState *check, uint32 slot, uint32 below)
{
	SideIndex *side = check->side;

	entry_load(side, check->stored, slot);
	if (!entry_is_sound(side, check->stored))
		side_report_damage(side, AREA_NODES, slot, "Node %u has an impossible code.", slot);
	if (below == NO_SLOT)
		return;
	entry_load(side, check->expected, below);
	if (!code_equal(side->space.width, &check->stored->code, &check->expected->code))
		side_report_damage(side, AREA_NODES, slot,
						   "Node %u has another code than node %u, below it in block %u.", slot,
						   below, store_block_of(&side->store, AREA_NODES, below));
}

/* Check all that a plain node leads to.  The caller holds the node's page. */
static void
check_vertex(CheckState *check, Graph *graph, uint32 slot, const SideNode *node)
{
	SideIndex *side = graph->side;
	Links links;

	(void) graph_read_links(graph, slot, &links);
	for (uint32 i = 0; i < links.count; i++)
		if (links.slots[i] == slot || !is_vertex(side, links.slots[i], node->level))
			side_report_damage(side, AREA_NODES, slot,
							   "Node %u links to slot %u, which is not another node of level %d.",
							   slot, links.slots[i], node->level);
	if (node->level > 0 && !is_vertex(side, links.next, node->level - 1))
		side_report_damage(side, AREA_NODES, slot, "Node %u of level %d has none below it.", slot,
						   node->level);
	if (!ItemPointerIsValid(&node->tid))
		check_rowless_code(check, slot, node->level > 0 ? links.next : NO_SLOT);
}

/*
 * Follow a node's chain of copies, and call check_place() for each copy.  The chain cannot be
 * locked all at once, so a break in it is damage only if no VACUUM can have caused it.
 */
static void
place_copies(CheckState *check, Graph *graph, uint32 original)
{
	SideIndex *side = graph->side;
	uint32 previous = original;
	uint32 slot;

	for (uint32 steps = 0; (slot = graph_read_next(graph, previous)) != NO_SLOT; steps++)
	{
		if (!store_has_slot(&side->store, AREA_NODES, slot) ||
			steps > side->store.areas[AREA_NODES].capacity ||
			node_read(side, slot).kind != NODE_COPY)
		{
			if (check_is_disturbed(check))
				return;
			side_report_damage(side, AREA_NODES, previous,
							   "The copies of node %u lead to slot %u, which is not one more.",
							   original, slot);
		}
		check_place(check, previous = slot);
		CHECK_FOR_INTERRUPTS();
	}
}

/*
 * Check that the entry exists.  VACUUM may remove a former entry, so read the metapage again before
 * reporting damage.
 */
static void
check_entry(SideIndex *side)
{
	const Meta *meta = &side->store.meta;
	uint32 entry;

	while ((entry = meta->entry) != NO_SLOT && !is_vertex(side, entry, (int) meta->entry_level))
	{
		store_refresh(&side->store);
		if (meta->entry == entry)
			side_report_damage(side, AREA_NODES, entry, "The graph's entry, node %u, is gone.",
							   entry);
	}
}

/*
 * hnsw's SideMethod.check.  If a VACUUM may have interfered, no node is reported as one that a
 * search could not find.
 */
void
hnsw_check(SideIndex *side, CheckState *check)
{
	Graph *graph = graph_begin(side, 1);

	check_entry(side);
	check_begin_placing(check);
	for (uint32 slot = 0; slot < check->capacity; slot++)
	{
		View view = store_view_start(&side->store, AREA_NODES, slot);
		SideNode node = *(const SideNode *) view.data;

		if (node.kind == NODE_PLAIN)
			check_vertex(check, graph, slot, &node);
		store_release(view);
		if (node.kind == NODE_PLAIN && node.level == 0)
		{
			check_place(check, slot);
			place_copies(check, graph, slot);
		}
		CHECK_FOR_INTERRUPTS();
	}
	if (check_is_disturbed(check))
		check->placed = NULL;
}

/* Sum a hash of the entry, and of each plain node with its level and its links in order. */
uint64
hnsw_fingerprint(SideIndex *side, const uint64 *digests, uint32 count)
{
	Graph *graph = graph_begin(side, 1);
	StartPoint top = graph_top(graph);
	uint64 sum = top.slot < count ? seed_draw(digests[top.slot], MAX_LEVEL + 1) : 0;

	for (uint32 slot = 0; slot < count; slot++)
	{
		Links links;
		uint64 digest;

		CHECK_FOR_INTERRUPTS();
		if (graph_read_links(graph, slot, &links) != NODE_PLAIN)
			continue;
		digest = seed_draw(digests[slot], node_read(side, slot).level);
		for (uint32 i = 0; i < links.count; i++)
			if (links.slots[i] < count && digests[links.slots[i]] != 0)
				digest = seed_draw(digest, digests[links.slots[i]]);
		sum += digest;
	}
	return sum;
}
