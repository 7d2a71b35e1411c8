/*
 * reading.h
 *	  Computing a shape for a row.
 *
 * This is all the code that a probe calls through a function pointer.  What it leaves is plain
 * numbers, for the search under the lock.
 */
#ifndef PUSHIDX_INDEX_READING_H
#define PUSHIDX_INDEX_READING_H

#include "executor/tuptable.h"

#include "live/index/order_map.h"
#include "live/index/shape.h"

typedef struct CompiledShape CompiledShape;

/* What it points to is in the memory context that it was taken in. */
typedef struct ShapeReading
{
	int nkeys;				/* zero if no guard of this shape can accept the row */
	uint64 key;				/* if there is one */
	const uint64 *keys;		/* if there are more; distinct */
	BoundsTreeProbe *probe; /* NULL if the shape has only a key */
	Size size_of_values;	/* that the probe points to, which follow it */
} ShapeReading;

/*
 * Unless the shape is TRUST_SAFE, these belong in the sandbox, and both must be called without
 * Database.lock.  Compiling gives NULL if the table no longer has the columns.
 */
extern CompiledShape *shape_compile(const Shape *shape, const TableInfo *table,
									OrderMapFinder find_order_maps);
extern void reading_take(ShapeReading *reading, CompiledShape *shape, TupleTableSlot *row);

/* Would two readings of one shape find the same? */
extern bool reading_equal(const ShapeReading *a, const ShapeReading *b);

static inline uint64
reading_key(const ShapeReading *reading, int index)
{
	return reading->nkeys == 1 ? reading->key : reading->keys[index];
}

#endif /* PUSHIDX_INDEX_READING_H */
