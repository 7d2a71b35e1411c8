/*
 * bounds_tree.h
 *	  Bounds trees: the guards under one key that test more of a row than that key.
 *
 * A bounds tree is a B+tree in shared memory.  Each entry has a few bounds and perhaps a sketch.
 * Entries are sorted by bound_order(), so insertion and removal take O(log n) whatever the bounds
 * are.  An inner entry's bounds admit every row that any entry below it admits, so a search prunes
 * by each bound, as in an R-tree.  The leaves hold all that is tested, so a search never reads a
 * subscription whose guard rejects the row.
 *
 * A zeroed BoundsTree is empty.  The caller holds Database.lock, exclusively to make a change.
 */
#ifndef PUSHIDX_INDEX_BOUNDS_TREE_H
#define PUSHIDX_INDEX_BOUNDS_TREE_H

#include "live/index/bound.h"
#include "live/index/sketch.h"
#include "shmem/heap.h"

#define MAX_BOUNDS 6

/* What each entry of a tree consists of.  It is part of a Shape, so it must have no padding. */
typedef struct BoundsTreeLayout
{
	SketchForm sketch;
	int32 nbounds;
	BoundKind kinds[MAX_BOUNDS];
} BoundsTreeLayout;

/* The values of one row, in the form that bounds and sketches are tested against. */
typedef struct BoundsTreeProbe
{
	const void *values[MAX_BOUNDS]; /* one for each bound */
	const Sketch *sketch;			/* NULL if the layout has none */
} BoundsTreeProbe;

/* A reference to a node, which is kept in the node's parent. */
typedef struct BoundsTreeNode
{
	dsa_pointer entries;
	uint32 count;
	uint32 capacity;
} BoundsTreeNode;

typedef struct BoundsTree
{
	BoundsTreeNode root;
	uint32 height; /* zero if the root is a leaf */
} BoundsTree;

/* Entries are sorted by this key, which is unique in a tree. */
typedef struct BoundsTreeKey
{
	uint64 order;		/* from bound_order() */
	dsa_pointer member; /* the GuardMember that the entry stands for */
} BoundsTreeKey;

/* The result of a search: a growing array in local memory. */
typedef struct MemberList
{
	dsa_pointer *members;
	Size count;
	Size capacity;
} MemberList;

/* A node that has yet to be searched, and the row to search it for. */
typedef struct BoundsTreeVisit
{
	const char *entries;
	uint32 count;
	uint16 capacity;
	uint16 height;
	const BoundsTreeLayout *layout;
	const BoundsTreeProbe *probe;
} BoundsTreeVisit;

/* A growing array of such nodes, in local memory.  It is empty when zeroed. */
typedef struct BoundsTreeQueue
{
	BoundsTreeVisit *visits;
	Size count;
	Size capacity;
} BoundsTreeQueue;

extern uint64 bounds_tree_insert(BoundsTree *tree, const BoundsTreeLayout *layout,
								 dsa_pointer member, const Bound *bounds, const Sketch *sketch,
								 Size *bytes);
extern void bounds_tree_remove(BoundsTree *tree, const BoundsTreeLayout *layout, BoundsTreeKey key,
							   Bound *bounds, Size *bytes);
extern void bounds_tree_enqueue(BoundsTreeQueue *queue, BoundsTree tree,
								const BoundsTreeLayout *layout, const BoundsTreeProbe *probe);
extern void bounds_tree_search(BoundsTreeQueue *queue, MemberList *found);
extern double bounds_tree_estimate_entries(const BoundsTree *tree);
extern Size bounds_tree_entry_bytes(const BoundsTreeLayout *layout);

#endif /* PUSHIDX_INDEX_BOUNDS_TREE_H */
