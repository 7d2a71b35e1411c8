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
#ifndef PUSHIDX_SHAPE_H
#define PUSHIDX_SHAPE_H

#include "guard/nest.h"
#include "guard/part.h"

/* Flat, to be interned by its bytes.  The text of each expression follows the parts. */
typedef struct Shape
{
	uint32 size;
	Trust trust;
	Oid role;				   /* that its expressions run as */
	uint32 has_expressions;	   /* a boolean: is any part more than a column? */
	uint32 search_path_offset; /* zero unless it is procedural */
	int32 nparts;
	int32 nkeyed;
	NestLayout layout;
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
	return shape->has_expressions ? shape->role : InvalidOid;
}

#endif /* PUSHIDX_SHAPE_H */
