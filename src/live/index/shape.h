/*
 * shape.h
 *	  The row's side of a guard: what to compute from a row to find its subscriptions.
 *
 * The guards of "tenant = 1 AND open" and "open AND tenant = 2" have one shape and two keys.
 * A change costs one reading and one probe for each shape of its table, however many
 * subscriptions there are.
 *
 * A shape's first parts make the key.  Their hashes come from the extended hash function that
 * each side has in the operator's family, under the operator's collation, so equal values have
 * equal keys whatever their types.  Unequal ones may too, and the exact filter tells them apart.
 * Any other parts are tested in the nest under that key: a bound for each, and a vector last.
 */
#ifndef PUSHIDX_INDEX_SHAPE_H
#define PUSHIDX_INDEX_SHAPE_H

#include "live/index/bounds_tree.h"
#include "live/index/part.h"

/* Which of its role's limits a shape counts towards. */
typedef enum Ration
{
	RATION_NONE, /* it has one basic part, as a key or a test or both */
	RATION_COLUMNS,
	RATION_EXPRESSIONS /* some part is more than a column */
} Ration;

#define NUM_RATIONS (RATION_EXPRESSIONS + 1)

/* Flat, to be interned by its bytes.  The text of each expression follows the parts. */
typedef struct Shape
{
	uint32 size;
	Trust trust;
	Oid role; /* that its expressions run as */
	Ration ration;
	uint32 search_path_offset; /* zero unless it is procedural */
	int32 nparts;
	int32 nkeyed;
	BoundsTreeLayout layout;
	ShapePart parts[FLEXIBLE_ARRAY_MEMBER];
} Shape;

/* For the current user. */
extern Shape *shape_build(List *keyed, List *tested);

/* For each part, its expression; or NULL for a plain column. */
extern List *shape_expressions(const Shape *shape);

extern Bitmapset *shape_columns(const Shape *shape);
extern Persona shape_persona(const Shape *shape);

/* Whose time computing it spends.  Reading a column is nobody's doing, and is not timed. */
static inline Oid
shape_owner(const Shape *shape)
{
	return shape->ration == RATION_EXPRESSIONS ? shape->role : InvalidOid;
}

#endif /* PUSHIDX_INDEX_SHAPE_H */
