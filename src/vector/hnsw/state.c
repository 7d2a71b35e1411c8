/*
 * state.c
 *	  A graph's saved state: the links of its plain nodes.
 *
 * A row's place is the number of its node, or for a copy that of the node that it is chained to.
 * The nodes are numbered level by level from the bottom, each level beginning with the entry's
 * tower, and are adopted into the slots of those numbers.  They start out half-dead, and become
 * plain as rows claim them; VACUUM's repair then takes out the rest.  The entry node must stay even
 * if no row claims it, so its code is saved.  No other node's code is.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "vector/hnsw/hnsw.h"
#include "vector/hnsw/walk.h"
#include "vector/index/state.h"

/* The graph's levels, as stored.  Level n has the nodes from starts[n] to starts[n + 1] - 1. */
typedef struct Levels
{
	uint32 count;
	uint32 starts[MAX_LEVEL + 2];
} Levels;

/* The numbers of the nodes being saved, as the graph stood when each slot was first read. */
typedef struct Numbering
{
	Levels levels;
	uint32 capacity;
	uint32 *numbers; /* by slot; NO_SLOT for one that is left out */
	uint32 *slots;	 /* by number */
} Numbering;

/* Adoption.work for a graph. */
typedef struct GraphLoad
{
	Graph *graph;
	Levels levels;
	uint32 next_slot; /* where the next copy goes */
} GraphLoad;

static bool
is_in_level(const Levels *levels, uint32 level, uint32 number)
{
	return number >= levels->starts[level] && number < levels->starts[level + 1];
}

/*
 * Count a node that is to be saved.  Until number_nodes() assigns the numbers, numbers[slot] holds
 * the node's level, and starts[n + 1] holds the size of level n.
 */
static bool
count_node(SideIndex *side, uint32 slot, const void *data, void *arg)
{
	Numbering *numbering = arg;
	const SideNode *node = data;

	if (slot < numbering->capacity && node->kind == NODE_PLAIN &&
		node->level < numbering->levels.count && numbering->numbers[slot] == NO_SLOT)
	{
		numbering->numbers[slot] = node->level;
		numbering->levels.starts[node->level + 1]++;
	}
	return true;
}

/*
 * Read the slots of the entry's tower and its bottom node, and return the entry.  VACUUM may remove
 * the tower once another node has become the entry, so retry if the entry has changed.
 */
static StartPoint
read_tower(Graph *graph, uint32 *tower, Entry *bottom)
{
	StartPoint top;

	do
	{
		uint32 slot = (top = graph_top(graph)).slot;

		for (int level = top.level; level >= 0 && slot != NO_SLOT; level--)
			slot = graph_read_next(graph, tower[level] = slot);
		if (top.slot != NO_SLOT)
			entry_load(graph->side, bottom, tower[0]);
		store_refresh(&graph->side->store);
	} while (graph_top(graph).slot != top.slot);
	return top;
}

/* Give each plain node its number, and read the bottom node of the entry's tower. */
static Numbering
number_nodes(Graph *graph, Entry *bottom)
{
	uint32 tower[MAX_LEVEL + 1] = {0};
	uint32 next[MAX_LEVEL + 1];
	StartPoint top = read_tower(graph, tower, bottom);
	Numbering numbering = {{top.slot != NO_SLOT ? top.level + 1 : 0},
						   graph->side->store.areas[AREA_NODES].capacity};
	Levels *levels = &numbering.levels;
	Size size = numbering.capacity * sizeof(uint32);

	numbering.numbers = memset(palloc_extended(size, MCXT_ALLOC_HUGE), 0xFF, size);
	for (uint32 level = 0; level < levels->count; level++)
	{
		numbering.numbers[tower[level]] = level;
		levels->starts[level + 1] = 1;
	}
	side_walk(graph->side, AREA_NODES, 0, 1, count_node, &numbering);

	for (uint32 level = 0; level < levels->count; level++)
	{
		levels->starts[level + 1] += levels->starts[level];
		next[level] = levels->starts[level] + 1;
	}
	numbering.slots = palloc_extended(levels->starts[levels->count] * sizeof(uint32),
									  MCXT_ALLOC_HUGE | MCXT_ALLOC_ZERO);
	for (uint32 slot = 0; slot < numbering.capacity; slot++)
	{
		uint32 level = numbering.numbers[slot];

		if (level == NO_SLOT)
			continue;
		numbering.numbers[slot] = slot == tower[level] ? levels->starts[level] : next[level]++;
		numbering.slots[numbering.numbers[slot]] = slot;
	}
	return numbering;
}

/* Return a slot's number, or NO_SLOT unless its node is saved as one of this level. */
static uint32
number_in_level(const Numbering *numbering, uint32 level, uint32 slot)
{
	uint32 number = slot < numbering->capacity ? numbering->numbers[slot] : NO_SLOT;

	return is_in_level(&numbering->levels, level, number) ? number : NO_SLOT;
}

/* Write a node's links as numbers, leaving out those to nodes that are not saved. */
static void
save_links(Graph *graph, const Numbering *numbering, uint32 level, uint32 number, StateIO *io)
{
	Links saved = {NO_SLOT};
	Links links;

	(void) graph_read_links(graph, numbering->slots[number], &links);
	if (level > 0)
		saved.next = number == numbering->levels.starts[level]
						 ? numbering->levels.starts[level - 1]
						 : number_in_level(numbering, level - 1, links.next);
	for (uint32 i = 0; i < links.count; i++)
	{
		saved.slots[saved.count] = number_in_level(numbering, level, links.slots[i]);
		saved.count += saved.slots[saved.count] != NO_SLOT;
	}
	state_io_write(io, &saved, offsetof(Links, slots) + saved.count * sizeof(uint32));
}

/* Write the rows of a bottom node and its copies, all with the node's number as their place. */
static void
save_rows(Graph *graph, uint32 slot, uint32 number, StateIO *io)
{
	SideIndex *side = graph->side;
	uint32 steps = 0;

	do
		state_write_row(side, io, slot, number);
	while ((slot = graph_read_next(graph, slot)) != NO_SLOT &&
		   node_read(side, slot).kind == NODE_COPY &&
		   steps++ < side->store.areas[AREA_NODES].capacity);
}

/* Write the levels, the entry's code, each node's links, and then the rows. */
static void
save(SideIndex *side, StateIO *io)
{
	Graph *graph = graph_begin(side, 1);
	Entry *bottom = entry_make(side);
	Numbering numbering = number_nodes(graph, bottom);
	const Levels *levels = &numbering.levels;

	state_io_write(io, levels, sizeof(Levels));
	if (levels->count > 0)
		state_write_code(io, side->space.width, &bottom->code);
	for (uint32 level = 0; level < levels->count; level++)
		for (uint32 number = levels->starts[level]; number < levels->starts[level + 1]; number++)
			save_links(graph, &numbering, level, number, io);
	for (uint32 number = 0; number < levels->starts[1]; number++)
		save_rows(graph, numbering.slots[number], number, io);
}

/* Read the levels.  Returns false, having noted the problem, if they are impossible. */
static bool
read_levels(StateIO *io, Levels *levels)
{
	bool sound;

	state_io_read(io, levels, sizeof(Levels));
	sound = levels->count <= MAX_LEVEL + 1 && levels->starts[0] == 0;
	for (uint32 level = 0; sound && level < levels->count; level++)
		sound = levels->starts[level] < levels->starts[level + 1];
	return state_io_expect(io, sound, "Its graph has impossible levels.");
}

/*
 * Read a node's links.  Returns false, having noted the problem, if one leads where it should not.
 */
static bool
read_links(StateIO *io, const StateHeader *header, const Levels *levels, uint32 level,
		   uint32 number, Links *links)
{
	bool sound;

	state_io_read(io, links, offsetof(Links, slots));
	if (!state_io_expect(io, links->count <= 2 * header->m, "It has a node with too many links."))
		return false;
	state_io_read(io, links->slots, links->count * sizeof(uint32));

	if (level > 0 && number == levels->starts[level])
		sound = links->next == levels->starts[level - 1];
	else
		sound =
			links->next == NO_SLOT || (level > 0 && is_in_level(levels, level - 1, links->next));
	for (uint32 i = 0; i < links->count; i++)
		sound &= links->slots[i] != number && is_in_level(levels, level, links->slots[i]);
	return state_io_expect(io, sound, "It has a link that leads astray.");
}

/* Check the saved graph.  Its places are the nodes of level 0. */
static uint32
verify(const StateHeader *header, StateIO *io)
{
	int width = code_width((int) header->dims);
	Code bottom = {.high = palloc(width), .low = palloc(width)};
	Levels levels;
	Links links;

	if (!read_levels(io, &levels) || levels.count == 0)
		return 0;
	state_read_code(io, width, profile_packs(header->profile, header->dims), &bottom);
	for (uint32 level = 0; level < levels.count; level++)
		for (uint32 number = levels.starts[level]; number < levels.starts[level + 1]; number++)
			if (!read_links(io, header, &levels, level, number, &links))
				return 0;
	return levels.starts[1];
}

/* Write an Entry into a slot, keeping the links that are there. */
static void
fill_node(Graph *graph, uint32 slot, Entry *entry)
{
	store_read(&graph->side->store, AREA_NODES, slot, sizeof(SideNode), node_own_part(entry->node),
			   graph->links_size);
	node_write(graph->side, slot, entry);
}

/*
 * Store every node as half-dead, with its links and no code.  Only the bottom of the entry's tower
 * is plain from the start.
 */
static void
load(Adoption *adoption, StateIO *io)
{
	SideIndex *side = adoption->side;
	GraphLoad *loading = adoption->work = palloc(sizeof(GraphLoad));
	Levels *levels = &loading->levels;
	Entry *bottom = entry_make(side);

	/*
	 * These nodes have no code, so make a search that passes through them score them as far away.
	 */
	SideNode half_dead = {.kind = NODE_HALF_DEAD, .coarse = {MAX_SCALE, 1}};

	loading->graph = graph_begin(side, 1);
	if (!read_levels(io, levels) || levels->count == 0)
		return;
	state_read_code(io, side->space.width, side->packed, &bottom->code);
	loading->next_slot = levels->starts[levels->count];
	node_reserve(side, (uint64) loading->next_slot + Max(adoption->nrows - levels->starts[1], 0));

	for (; half_dead.level < levels->count; half_dead.level++)
	{
		for (uint32 slot = levels->starts[half_dead.level];
			 slot < levels->starts[half_dead.level + 1]; slot++)
		{
			PageEdit edit;
			Links links;

			(void) read_links(io, &adoption->header, levels, half_dead.level, slot, &links);
			edit = store_edit(&side->store, AREA_NODES, slot);
			*(SideNode *) edit.data = half_dead;
			memcpy(node_own_part((SideNode *) edit.data), &links,
				   offsetof(Links, slots) + links.count * sizeof(uint32));
			store_commit(edit);
			CHECK_FOR_INTERRUPTS();
		}
	}
	*bottom->node = (SideNode){.kind = NODE_PLAIN, .coarse = bottom->code.coarse};
	bottom->details->fine = bottom->code.fine;
	fill_node(loading->graph, 0, bottom);
}

/* Store a row in its node, or as a copy of that node if another row has claimed it already. */
static void
place(Adoption *adoption, Entry *entry, uint32 slot)
{
	GraphLoad *loading = adoption->work;
	Graph *graph = loading->graph;
	SideNode original = node_read(graph->side, slot);
	Links *links = node_own_part(entry->node);

	if (!ItemPointerIsValid(&original.tid))
	{
		fill_node(graph, slot, entry);
		return;
	}
	entry->node->kind = NODE_COPY;
	memset(links, 0, graph->links_size);
	links->next = graph_read_next(graph, slot);
	node_reserve(graph->side, (uint64) loading->next_slot + 1);
	node_write(graph->side, loading->next_slot, entry);
	(void) graph_replace_next(graph, slot, links->next, loading->next_slot++);
}

/*
 * Make plain each upper node whose lower node is plain, set the entry, and take the nodes that are
 * still half-dead out of the graph.
 */
static void
finish(Adoption *adoption)
{
	GraphLoad *loading = adoption->work;
	const Levels *levels = &loading->levels;
	SideIndex *side = adoption->side;
	Entry *entry = adoption->entry;

	if (levels->count == 0)
		return;
	for (uint32 slot = levels->starts[1]; slot < levels->starts[levels->count]; slot++)
	{
		uint32 below = graph_read_next(loading->graph, slot);

		CHECK_FOR_INTERRUPTS();
		if (below == NO_SLOT || node_read(side, below).kind != NODE_PLAIN)
			continue;
		entry_load(side, entry, below);
		entry->node->level++;
		ItemPointerSetInvalid(&entry->node->tid);
		fill_node(loading->graph, slot, entry);
	}
	store_skip_used(&side->store, AREA_NODES, loading->next_slot);
	graph_set_entry(&side->store, levels->starts[levels->count - 1], (int) levels->count - 1);
	hnsw_reclaim(side);
}

const StateMethod hnsw_state_method = {save, verify, load, place, finish};
