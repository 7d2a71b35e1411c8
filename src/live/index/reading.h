/*
 * reading.h
 *	  Readings: the result of computing a shape for one row.
 *
 * Looking a row up in the guard index can need a type's functions or a user's.  All such calls are
 * made here, without Database.lock.  A reading is plain numbers, which are then looked up under the
 * lock.  Unless the shape is TRUST_SAFE, shape_compile() and reading_take() must be called in the
 * sandbox.
 */
#ifndef PUSHIDX_INDEX_READING_H
#define PUSHIDX_INDEX_READING_H

#include "executor/tuptable.h"

#include "live/index/order_map.h"
#include "live/index/shape.h"

typedef struct CompiledShape CompiledShape;

/* A reading.  What it points to is in the memory context in which it was taken. */
typedef struct ShapeReading
{
	int nkeys;				/* zero if no guard of this shape can accept the row */
	uint64 key;				/* the key, if nkeys is 1 */
	const uint64 *keys;		/* the distinct keys, if there are more */
	BoundsTreeProbe *probe; /* NULL if the shape has no tested parts */
	Size size_of_values;	/* bytes after the probe, which hold its values */
} ShapeReading;

extern CompiledShape *shape_compile(const Shape *shape, const TableInfo *table,
									OrderMapFinder find_order_maps);
extern void reading_take(ShapeReading *reading, CompiledShape *shape, TupleTableSlot *row);
extern bool reading_equal(const ShapeReading *a, const ShapeReading *b);

static inline uint64
reading_key(const ShapeReading *reading, int index)
{
	return reading->nkeys == 1 ? reading->key : reading->keys[index];
}

#endif /* PUSHIDX_INDEX_READING_H */
