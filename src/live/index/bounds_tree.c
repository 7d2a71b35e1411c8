/*
 * bounds_tree.c
 *	  A B+tree of guards' bounds, which is searched like an R-tree.
 *
 * A node is an array of entries.  In a leaf, an array of their sketches' tails follows.  Most trees
 * are small, so a root that is a leaf has room only for its number of entries, rounded up to a
 * power of two.  All other nodes have room for NODE_ENTRIES, and nodes below the root are at least
 * a quarter full.
 */
#include "postgres.h"

#include "live/index/bounds_tree.h"

#define NODE_ENTRIES 32
#define MIN_ENTRIES (NODE_ENTRIES / 4)

#define PREFETCHED_NODES 4

/*
 * The start of an entry.  In a leaf, the head of a sketch follows the bounds.  In an inner node a
 * BoundsTreeNode follows, and the key is the least in that child.
 */
typedef struct Entry
{
	BoundsTreeKey key;
	Bound bounds[FLEXIBLE_ARRAY_MEMBER];
} Entry;

/* One level of a tree, and the sizes of its entries. */
typedef struct Level
{
	const BoundsTreeLayout *layout;
	Size *bytes;	  /* the caller's count of shared memory; NULL in a search */
	uint32 height;	  /* zero for the leaves */
	Size common_size; /* of an Entry with its bounds */
	Size entry_size;  /* the same, plus the child or the sketch's head */
	Size tail_size;	  /* of a sketch's tail */
} Level;

/* Work out the sizes for the nodes at this height. */
static Level
level_at(const BoundsTreeLayout *layout, uint32 height, Size *bytes)
{
	Size common = offsetof(Entry, bounds) + layout->nbounds * sizeof(Bound);

	return (Level){layout,
				   bytes,
				   height,
				   common,
				   common +
					   (height > 0 ? sizeof(BoundsTreeNode) : sketch_head_size(&layout->sketch)),
				   height > 0 ? 0 : sketch_tail_size(&layout->sketch)};
}

static Level
level_below(const Level *level)
{
	return level_at(level->layout, level->height - 1, level->bytes);
}

static Entry *
entry_at(const Level *level, const BoundsTreeNode *node, uint32 index)
{
	return (Entry *) ((char *) shmem_address(node->entries) + index * level->entry_size);
}

static int8 *
tail_at(const Level *level, const BoundsTreeNode *node, uint32 index)
{
	return (int8 *) entry_at(level, node, node->capacity) + index * level->tail_size;
}

static BoundsTreeNode *
child_at(const Level *level, const BoundsTreeNode *node, uint32 index)
{
	return (BoundsTreeNode *) ((char *) entry_at(level, node, index) + level->common_size);
}

/* Allocate an empty node.  Raises an error if shared memory is full. */
static BoundsTreeNode
make_node(const Level *level, uint32 capacity)
{
	Size size = capacity * (level->entry_size + level->tail_size);
	BoundsTreeNode node = {shmem_alloc(ACCOUNT_SUBSCRIPTIONS, size), 0, capacity};

	*level->bytes += shmem_footprint(size);
	return node;
}

/* Free a node, but not its children. */
static void
free_node(const Level *level, const BoundsTreeNode *node)
{
	Size size = node->capacity * (level->entry_size + level->tail_size);

	if (node->capacity == 0)
		return;
	*level->bytes -= shmem_footprint(size);
	shmem_free(ACCOUNT_SUBSCRIPTIONS, node->entries, size);
}

/* Copy entries with their tails, within a node or between two.  The counts do not change. */
static void
copy_entries(const Level *level, BoundsTreeNode *to, uint32 at, const BoundsTreeNode *from,
			 uint32 start, uint32 count)
{
	if (count == 0)
		return;
	memmove(entry_at(level, to, at), entry_at(level, from, start), count * level->entry_size);
	memmove(tail_at(level, to, at), tail_at(level, from, start), count * level->tail_size);
}

static void
open_gap(const Level *level, BoundsTreeNode *node, uint32 at, uint32 count)
{
	Assert(node->count + count <= node->capacity);
	copy_entries(level, node, at + count, node, at, node->count - at);
	node->count += count;
}

static void
close_gap(const Level *level, BoundsTreeNode *node, uint32 at, uint32 count)
{
	node->count -= count;
	copy_entries(level, node, at, node, at + count, node->count - at);
}

/* Move entries between two neighbouring nodes until the left one has "border" of them. */
static void
move_border(const Level *level, BoundsTreeNode *left, BoundsTreeNode *right, uint32 border)
{
	if (border > left->count)
	{
		copy_entries(level, left, left->count, right, 0, border - left->count);
		close_gap(level, right, 0, border - left->count);
	}
	else
	{
		open_gap(level, right, 0, left->count - border);
		copy_entries(level, right, 0, left, border, left->count - border);
	}
	left->count = border;
}

/* Move the root's entries to an allocation of this capacity, or to none if it is zero. */
static void
resize_root(const Level *level, BoundsTreeNode *root, uint32 capacity)
{
	BoundsTreeNode resized = capacity > 0 ? make_node(level, capacity) : (BoundsTreeNode){0};

	move_border(level, &resized, root, root->count);
	free_node(level, root);
	*root = resized;
}

static bool
precedes(BoundsTreeKey a, BoundsTreeKey b)
{
	return a.order != b.order ? a.order < b.order : a.member < b.member;
}

/* Return how many of a node's entries sort before the key or equal it. */
static uint32
count_up_to(const Level *level, const BoundsTreeNode *node, BoundsTreeKey key)
{
	uint32 low = 0;
	uint32 high = node->count;

	while (low < high)
	{
		uint32 middle = (low + high) / 2;

		if (precedes(key, entry_at(level, node, middle)->key))
			high = middle;
		else
			low = middle + 1;
	}
	return low;
}

/* Return the index of the child that the key belongs in, or in a leaf, of the key's entry. */
static uint32
choose_child(const Level *level, const BoundsTreeNode *node, BoundsTreeKey key)
{
	uint32 count = count_up_to(level, node, key);

	return count > 0 ? count - 1 : 0;
}

static void
widen(const BoundsTreeLayout *layout, Entry *entry, const Bound *bounds)
{
	for (int i = 0; i < layout->nbounds; i++)
		bound_widen(layout->kinds[i], &entry->bounds[i], &bounds[i]);
}

/* Recompute an inner entry's key and bounds from the entries of its child. */
static void
summarize(const Level *level, BoundsTreeNode *node, uint32 index)
{
	Level below = level_below(level);
	Entry *summary = entry_at(level, node, index);
	const BoundsTreeNode *child = child_at(level, node, index);
	const char *entries = shmem_address(child->entries);

	memcpy(summary, entries, level->common_size);
	for (uint32 i = 1; i < child->count; i++)
		widen(level->layout, summary, ((const Entry *) (entries + i * below.entry_size))->bounds);
}

/*
 * Split a full child in two, to make room for "new_key".  The parent must have room.
 *
 * Keys that arrive in sorted order would leave every node half full.  So if the new key is at one
 * end of the child, the half at the other end gets more of the entries.
 */
static void
split_child(const Level *level, BoundsTreeNode *node, uint32 index, BoundsTreeKey new_key)
{
	Level below = level_below(level);
	BoundsTreeNode *left = child_at(level, node, index);
	BoundsTreeNode right = make_node(&below, NODE_ENTRIES);
	uint32 place = count_up_to(&below, left, new_key);
	uint32 border = NODE_ENTRIES / 2;

	if (place <= 1 || place == NODE_ENTRIES)
		border = place <= 1 ? MIN_ENTRIES : NODE_ENTRIES - MIN_ENTRIES;
	move_border(&below, left, &right, border);
	open_gap(level, node, index + 1, 1);
	*child_at(level, node, index + 1) = right;
	summarize(level, node, index);
	summarize(level, node, index + 1);
}

/* Make room in a full root for one more entry: enlarge it, or put a new root above it. */
static void
grow_root(BoundsTree *tree, const BoundsTreeLayout *layout, Size *bytes)
{
	Level level = level_at(layout, tree->height, bytes);
	BoundsTreeNode root;

	if (tree->root.capacity < NODE_ENTRIES)
	{
		resize_root(&level, &tree->root, Max(2 * tree->root.capacity, 1));
		return;
	}
	level = level_at(layout, tree->height + 1, bytes);
	root = make_node(&level, NODE_ENTRIES);
	root.count = 1;
	*child_at(&level, &root, 0) = tree->root;
	summarize(&level, &root, 0);
	*tree = (BoundsTree){root, level.height};
}

/*
 * Add an entry for "member", and return the entry's BoundsTreeKey.order, which is needed to remove
 * the entry.  "sketch" is NULL if the layout has none.  The memory that is allocated is added to
 * *bytes.
 *
 * Full nodes are split on the way down, so if an allocation fails, the tree is valid and has no new
 * entry.
 */
uint64
bounds_tree_insert(BoundsTree *tree, const BoundsTreeLayout *layout, dsa_pointer member,
				   const Bound *bounds, const Sketch *sketch, Size *bytes)
{
	BoundsTreeKey key = {bound_order(layout->kinds, bounds, layout->nbounds), member};
	BoundsTreeNode *node = &tree->root;
	Level level;
	Entry *entry;
	uint32 index;

	if (node->count == node->capacity)
		grow_root(tree, layout, bytes);
	for (level = level_at(layout, tree->height, bytes); level.height > 0;
		 level = level_below(&level))
	{
		index = choose_child(&level, node, key);
		if (child_at(&level, node, index)->count == NODE_ENTRIES)
		{
			split_child(&level, node, index, key);
			index = choose_child(&level, node, key);
		}
		entry = entry_at(&level, node, index);
		if (precedes(key, entry->key))
			entry->key = key;
		widen(layout, entry, bounds);
		node = child_at(&level, node, index);
	}

	index = count_up_to(&level, node, key);
	open_gap(&level, node, index, 1);
	entry = entry_at(&level, node, index);
	entry->key = key;
	memcpy(entry->bounds, bounds, layout->nbounds * sizeof(Bound));
	if (sketch != NULL)
	{
		Size head_size = sketch_head_size(&layout->sketch);

		memcpy((char *) entry + level.common_size, sketch, head_size);
		memcpy(tail_at(&level, node, index), (const char *) sketch + head_size, level.tail_size);
	}
	return key.order;
}

/* Merge a child with the next one, or even them out if they have too many entries for that. */
static void
rebalance(const Level *level, BoundsTreeNode *node, uint32 index)
{
	Level below = level_below(level);
	BoundsTreeNode *left = child_at(level, node, index);
	BoundsTreeNode *right = child_at(level, node, index + 1);
	uint32 total = left->count + right->count;

	move_border(&below, left, right, total <= NODE_ENTRIES ? total : total / 2);
	summarize(level, node, index);
	if (right->count > 0)
		summarize(level, node, index + 1);
	else
	{
		free_node(&below, right);
		close_gap(level, node, index + 1, 1);
	}
}

/*
 * Remove the key's entry from a subtree, and copy its bounds to "bounds".  The caller deals with
 * "node" becoming too empty.
 */
static void
remove_from(const Level *level, BoundsTreeNode *node, BoundsTreeKey key, Bound *bounds)
{
	uint32 index = choose_child(level, node, key);
	Level below;

	if (level->height == 0)
	{
		Assert(entry_at(level, node, index)->key.member == key.member);
		memcpy(bounds, entry_at(level, node, index)->bounds,
			   level->layout->nbounds * sizeof(Bound));
		close_gap(level, node, index, 1);
		return;
	}
	below = level_below(level);
	remove_from(&below, child_at(level, node, index), key, bounds);
	if (child_at(level, node, index)->count < MIN_ENTRIES && node->count > 1)
		rebalance(level, node, Min(index, node->count - 2));
	else
		summarize(level, node, index);
}

/*
 * Remove an entry, which must exist, and copy its bounds to "bounds". *bytes is kept up to date.  A
 * tree that becomes empty holds no memory.
 */
void
bounds_tree_remove(BoundsTree *tree, const BoundsTreeLayout *layout, BoundsTreeKey key,
				   Bound *bounds, Size *bytes)
{
	Level level = level_at(layout, tree->height, bytes);

	remove_from(&level, &tree->root, key, bounds);
	for (; level.height > 0 && tree->root.count == 1; level = level_below(&level))
	{
		BoundsTreeNode child = *child_at(&level, &tree->root, 0);

		free_node(&level, &tree->root);
		*tree = (BoundsTree){child, level.height - 1};
	}
	if (level.height == 0 && tree->root.count <= tree->root.capacity / 2)
		resize_root(&level, &tree->root, tree->root.capacity / 2);
}

static void
append_member(MemberList *list, dsa_pointer member)
{
	if (list->count == list->capacity)
	{
		Size size = (list->capacity = Max(list->capacity * 2, 64)) * sizeof(dsa_pointer);

		list->members = list->members == NULL ? palloc(size) : repalloc_huge(list->members, size);
	}
	list->members[list->count++] = member;
}

/*
 * Keep in "selected" the entries that pass one bound, and return how many there are.  This is
 * inlined with a constant kind, so that the loop over spans or areas has no branches.
 */
static pg_attribute_always_inline int
select_by_bound(BoundKind kind, const char *bounds, Size stride, const void *value,
				uint32 *restrict selected, int count)
{
	int kept = 0;

	for (int i = 0; i < count; i++)
	{
		uint32 index = selected[i];

		selected[kept] = index;
		kept += bound_admits(kind, (const Bound *) (bounds + index * stride), value);
	}
	return kept;
}

/* List the indexes of a node's entries whose bounds all admit the row, and return the count. */
static int
select_entries(const Level *level, const char *entries, int count, const BoundsTreeProbe *probe,
			   uint32 selected[NODE_ENTRIES])
{
	Size stride = level->entry_size;

	for (int i = 0; i < NODE_ENTRIES; i++)
		selected[i] = i;
	for (int b = 0; b < level->layout->nbounds; b++)
	{
		const char *bounds = (const char *) &((const Entry *) entries)->bounds[b];
		const void *value = probe->values[b];

		if (level->layout->kinds[b] == BOUND_SPAN)
			count = select_by_bound(BOUND_SPAN, bounds, stride, value, selected, count);
		else if (level->layout->kinds[b] == BOUND_AREA)
			count = select_by_bound(BOUND_AREA, bounds, stride, value, selected, count);
		else if (level->height > 0) /* the other kinds have no useful summary */
			continue;
		else if (level->layout->kinds[b] == BOUND_CHECKLIST)
			count = select_by_bound(BOUND_CHECKLIST, bounds, stride, value, selected, count);
		else
			count = select_by_bound(BOUND_QUORUM, bounds, stride, value, selected, count);
	}
	return count;
}

/*
 * Queue a tree for bounds_tree_search().  The layout and the probe must last until then.  That
 * search overlaps the cache misses of different trees, so it pays to queue many trees at once.
 */
void
bounds_tree_enqueue(BoundsTreeQueue *queue, BoundsTree tree, const BoundsTreeLayout *layout,
					const BoundsTreeProbe *probe)
{
	const char *entries = shmem_address(tree.root.entries);

	if (queue->count == queue->capacity)
	{
		Size size = (queue->capacity = Max(queue->capacity * 2, 64)) * sizeof(BoundsTreeVisit);

		queue->visits = queue->visits == NULL ? palloc(size) : repalloc_huge(queue->visits, size);
	}
	queue->visits[queue->count++] =
		(BoundsTreeVisit){entries, tree.root.count, tree.root.capacity, tree.height, layout, probe};
	__builtin_prefetch(entries);
}

/* Start loading a node's entries into the CPU's cache. */
static void
prefetch_node(const BoundsTreeVisit *visit)
{
	Size size = Min(visit->count * level_at(visit->layout, visit->height, NULL).entry_size, BLCKSZ);

	for (Size offset = 0; offset < size; offset += 64)
		__builtin_prefetch(visit->entries + offset);
}

/* Queue an inner node's children that admit the row, or add a leaf's matches to "found". */
static void
search_node(BoundsTreeVisit visit, BoundsTreeQueue *queue, MemberList *found)
{
	Level level = level_at(visit.layout, visit.height, NULL);
	const int8 *tails = (const int8 *) visit.entries + visit.capacity * level.entry_size;
	uint32 selected[NODE_ENTRIES];
	int count = select_entries(&level, visit.entries, visit.count, visit.probe, selected);

	for (int i = 0; i < count; i++)
	{
		const char *entry = visit.entries + selected[i] * level.entry_size;
		const void *rest = entry + level.common_size;

		if (visit.height > 0)
			bounds_tree_enqueue(queue,
								(BoundsTree){*(const BoundsTreeNode *) rest, visit.height - 1},
								visit.layout, visit.probe);
		else if (visit.probe->sketch == NULL ||
				 sketch_admits(&visit.layout->sketch, rest, tails + selected[i] * level.tail_size,
							   visit.probe->sketch))
			append_member(found, ((const Entry *) entry)->key.member);
	}
}

/*
 * Search the queued trees, append the members whose entries admit the row, and empty the queue.
 *
 * Most of the time goes to waiting for memory.  The search is breadth first so that the next few
 * nodes are known, and can be prefetched.
 */
void
bounds_tree_search(BoundsTreeQueue *queue, MemberList *found)
{
	for (Size next = 0, fetched = 0; next < queue->count; next++)
	{
		while (fetched < Min(queue->count, next + PREFETCHED_NODES))
			prefetch_node(&queue->visits[fetched++]);
		search_node(queue->visits[next], queue, found);
	}
	if (queue->visits != NULL)
		pfree(queue->visits);
	*queue = (BoundsTreeQueue){0};
}

/* Estimate how many entries a tree has, by taking each node below the root to be half full. */
double
bounds_tree_estimate_entries(const BoundsTree *tree)
{
	double entries = tree->root.count;

	for (uint32 height = tree->height; height > 0; height--)
		entries *= NODE_ENTRIES / 2.0;
	return entries;
}

/* Return the memory that one entry takes at worst, when the leaves have only MIN_ENTRIES each. */
Size
bounds_tree_entry_bytes(const BoundsTreeLayout *layout)
{
	Level leaf = level_at(layout, 0, NULL);

	return (leaf.entry_size + leaf.tail_size) * NODE_ENTRIES / MIN_ENTRIES;
}
