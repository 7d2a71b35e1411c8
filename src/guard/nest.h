/*
 * nest.h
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
#ifndef PUSHIDX_NEST_H
#define PUSHIDX_NEST_H

#include "base/shmem.h"
#include "guard/bound.h"
#include "guard/sketch.h"

#define MAX_BOUNDS 6

/* What the entries of a nest consist of.  It has no padding. */
typedef struct NestLayout
{
	SketchForm sketch;
	int32 nbounds;
	BoundKind kinds[MAX_BOUNDS];
} NestLayout;

/* A row, as each bound and the sketch are tested against it. */
typedef struct NestProbe
{
	const void *values[MAX_BOUNDS];
	const Sketch *sketch;
} NestProbe;

typedef struct NestNode
{
	dsa_pointer entries;
	uint32 count;
	uint32 capacity;
} NestNode;

typedef struct Nest
{
	NestNode root;
	uint32 height; /* zero if the root is a leaf */
} Nest;

/* Entries are sorted by this, and no two have the same. */
typedef struct NestKey
{
	uint64 order;
	dsa_pointer member;
} NestKey;

/* A growing array in local memory. */
typedef struct MemberList
{
	dsa_pointer *members;
	Size count;
	Size capacity;
} MemberList;

typedef struct NestVisit
{
	const char *entries;
	uint32 count;
	uint16 capacity;
	uint16 height;
	const NestLayout *layout;
	const NestProbe *probe;
} NestVisit;

/* Likewise, of the nodes that are to be searched. */
typedef struct NestQueue
{
	NestVisit *visits;
	Size count;
	Size capacity;
} NestQueue;

/* Both keep *bytes up to date.  Insertion returns the entry's order, and removal its bounds. */
extern uint64 nest_insert(Nest *nest, const NestLayout *layout, dsa_pointer member,
						  const Bound *bounds, const Sketch *sketch, Size *bytes);
extern void nest_remove(Nest *nest, const NestLayout *layout, NestKey key, Bound *bounds,
						Size *bytes);

/*
 * Queue any number of nests, and then append the members of their entries that admit the row.
 * That empties the queue.  The waits for memory overlap, so the more at once the better.
 */
extern void nest_enqueue(NestQueue *queue, Nest nest, const NestLayout *layout,
						 const NestProbe *probe);
extern void nest_search(NestQueue *queue, MemberList *found);

/* The most that an entry takes, on average. */
extern Size nest_entry_bytes(const NestLayout *layout);

#endif /* PUSHIDX_NEST_H */
