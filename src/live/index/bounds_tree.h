/*
 * bounds_tree.h
 *	  The guards under one key that ask more of a row than that key.
 *
 * A nest is a B+tree of entries, each a few bounds and perhaps a sketch.  It is sorted by the
 * first bound, so that insertion and removal take O(log n) whatever the bounds are.  An inner
 * entry has bounds that admit all that those below it do, so a search prunes by each of them,
 * as in an R-tree.  Leaves hold all that is tested, and a subscription that fails is never
 * touched.
 *
 * A zeroed Nest is empty, and the caller locks.  An insertion that fails has added no entry.
 */
#ifndef PUSHIDX_INDEX_BOUNDS_TREE_H
#define PUSHIDX_INDEX_BOUNDS_TREE_H

#include "live/index/bound.h"
#include "live/index/sketch.h"
#include "shmem/heap.h"

#define MAX_BOUNDS 6

/* What the entries of a nest consist of.  It has no padding. */
typedef struct BoundsTreeLayout
{
	SketchForm sketch;
	int32 nbounds;
	BoundKind kinds[MAX_BOUNDS];
} BoundsTreeLayout;

/* A row, as each bound and the sketch are tested against it. */
typedef struct BoundsTreeProbe
{
	const void *values[MAX_BOUNDS];
	const Sketch *sketch;
} BoundsTreeProbe;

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

/* Entries are sorted by this, and no two have the same. */
typedef struct BoundsTreeKey
{
	uint64 order;
	dsa_pointer member;
} BoundsTreeKey;

/* A growing array in local memory. */
typedef struct MemberList
{
	dsa_pointer *members;
	Size count;
	Size capacity;
} MemberList;

typedef struct BoundsTreeVisit
{
	const char *entries;
	uint32 count;
	uint16 capacity;
	uint16 height;
	const BoundsTreeLayout *layout;
	const BoundsTreeProbe *probe;
} BoundsTreeVisit;

/* Likewise, of the nodes that are to be searched. */
typedef struct BoundsTreeQueue
{
	BoundsTreeVisit *visits;
	Size count;
	Size capacity;
} BoundsTreeQueue;

/* Both keep *bytes up to date.  Insertion returns the entry's order, and removal its bounds. */
extern uint64 bounds_tree_insert(BoundsTree *nest, const BoundsTreeLayout *layout,
								 dsa_pointer member, const Bound *bounds, const Sketch *sketch,
								 Size *bytes);
extern void bounds_tree_remove(BoundsTree *nest, const BoundsTreeLayout *layout, BoundsTreeKey key,
							   Bound *bounds, Size *bytes);

/*
 * Queue any number of nests, and then append the members of their entries that admit the row.
 * That empties the queue.  The waits for memory overlap, so the more at once the better.
 */
extern void bounds_tree_enqueue(BoundsTreeQueue *queue, BoundsTree nest,
								const BoundsTreeLayout *layout, const BoundsTreeProbe *probe);
extern void bounds_tree_search(BoundsTreeQueue *queue, MemberList *found);

/* The most that an entry takes, on average. */
extern Size bounds_tree_entry_bytes(const BoundsTreeLayout *layout);

#endif /* PUSHIDX_INDEX_BOUNDS_TREE_H */
