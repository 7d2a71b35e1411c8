/*
 * check.c
 *	  Verifying a graph, and its share of the fingerprint.
 *
 * VACUUM frees a node only once no plain node leads to it.  So while a plain node's page is held,
 * all that it leads to must be there.  Holding it cannot deadlock: no writer waits for one node
 * while it holds another, and a shared lock does not queue behind a writer who is only waiting.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "vector/hnsw/hnsw.h"
#include "vector/index/check.h"
#include "vector/math/hash.h"

static bool
is_vertex(SideIndex *side, uint32 slot, int level)
{
	SideNode node;

	if (!store_has_slot(&side->store, AREA_NODES, slot))
		return false;
	node = node_read(side, slot);
	return (node.kind == NODE_PLAIN || node.kind == NODE_HALF_DEAD) && node.level == level;
}

/* The codes of nodes with rows are compared with the table's vectors later. */
static void
check_rowless_code(CheckState *check, uint32 slot, uint32 below)
{
	SideIndex *side = check->side;

	entry_load(side, check->stored, slot);
	if (!code_is_sound(side->space.width, &check->stored->code))
		side_report_damage(side, AREA_NODES, slot, "Node %u has an impossible code.", slot);
	if (below == NO_SLOT)
		return;
	entry_load(side, check->expected, below);
	if (!code_equal(side->space.width, &check->stored->code, &check->expected->code))
		side_report_damage(side, AREA_NODES, slot,
						   "Node %u has another code than node %u, below it in block %u.", slot,
						   below, store_block_of(&side->store, AREA_NODES, below));
}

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

/* A chain cannot be held all at once, so VACUUM may lead us astray. */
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

/* The entry's tower is never doomed, though a former one may be. */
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
