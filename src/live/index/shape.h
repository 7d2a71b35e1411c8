/*
 * shape.h
 *	  Shapes: guards without their values, which say what to compute from a row.
 *
 * The guards of "tenant = 1 AND open" and "open AND tenant = 2" have one shape and two keys.  For a
 * changed row, each shape of its table is computed once (see reading.h) and looked up once, however
 * many subscriptions there are.
 *
 * A shape's first parts, the keyed ones, make the key.  The row's value and the filter's constant
 * are each hashed by the extended hash function that their type has in the operator's family, under
 * the operator's collation.  So equal values have equal keys whatever their types.  Unequal values
 * may too, and the exact filter tells them apart.  The other parts, the tested ones, are tested in
 * the bounds tree under that key.  Each tested part has a bound, except for a vector, which has a
 * sketch and comes last.
 */
#ifndef PUSHIDX_INDEX_SHAPE_H
#define PUSHIDX_INDEX_SHAPE_H

#include "live/index/bounds_tree.h"
#include "live/index/part.h"

/* Which of a role's limits a shape counts towards; see guard_index_admits(). */
typedef enum ShapeQuota
{
	SHAPE_QUOTA_NONE,		/* it has one basic part, as a key or a test or both */
	SHAPE_QUOTA_COLUMNS,	/* any other shape of plain columns */
	SHAPE_QUOTA_EXPRESSIONS /* some part is an expression */
} ShapeQuota;

#define NUM_SHAPE_QUOTAS (SHAPE_QUOTA_EXPRESSIONS + 1)

/*
 * A shape has no pointers, so that it can be interned by its bytes.  After the parts come the texts
 * of their expressions, and then the search path if there is one.
 */
typedef struct Shape
{
	uint32 size; /* in bytes, with those texts */
	Trust trust; /* the highest of its parts' */
	Oid role;	 /* that its expressions run as */
	ShapeQuota quota;
	uint32 search_path_offset; /* zero unless it is TRUST_PROCEDURAL */
	int32 nparts;
	int32 nkeyed;			 /* how many of the parts make the key */
	BoundsTreeLayout layout; /* of the bounds trees, for the other parts */
	ShapePart parts[FLEXIBLE_ARRAY_MEMBER];
} Shape;

extern Shape *shape_build(List *keyed, List *tested);
extern List *shape_expressions(const Shape *shape);
extern Bitmapset *shape_columns(const Shape *shape);
extern Persona shape_persona(const Shape *shape);

/*
 * Return the role that is charged for the time to compute a shape.  A shape of plain columns runs
 * no subscriber's expression, so it has no owner and is not timed.
 */
static inline Oid
shape_owner(const Shape *shape)
{
	return shape->quota == SHAPE_QUOTA_EXPRESSIONS ? shape->role : InvalidOid;
}

#endif /* PUSHIDX_INDEX_SHAPE_H */
