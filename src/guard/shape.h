/*
 * shape.h
 *	  The row's side of a guard: what to compute from a row to find its bucket.
 *
 * The guards of "tenant = 1 AND open" and "open AND tenant = 2" have one shape and
 * two keys.  A change costs one key and one probe for each shape of its table,
 * however many subscriptions there are.
 *
 * A key is the sum of its parts' shares, and a share comes from the extended hash
 * function that each side has in the operator's family, under the operator's
 * collation.  So equal values have equal keys whatever their types.  Unequal ones
 * may too, and the exact filter tells them apart.
 */
#ifndef PUSHIDX_SHAPE_H
#define PUSHIDX_SHAPE_H

#include "executor/tuptable.h"

#include "filter/table.h"

typedef enum PartKind
{
	PART_EQUAL,	  /* the value's hash; no key if it is NULL */
	PART_IS_NULL, /* a key only if it is NULL */
	PART_NOT_NULL /* a key only if it is not: for bound values that cannot be hashed */
} PartKind;

typedef struct ShapePart
{
	PartKind kind;
	Node *expr;
	Oid hash_function;
	Oid collation;
	uint64 id; /* a hash of the above */
} ShapePart;

/* Flat, to be interned by its bytes. */
typedef struct Shape
{
	uint32 size;
	Trust trust;
	Oid role;				   /* that its expressions run as */
	uint32 has_expressions;	   /* a boolean: is any part more than a column? */
	uint32 search_path_offset; /* zero unless it is procedural */
	char parts[FLEXIBLE_ARRAY_MEMBER];
} Shape;

typedef struct CompiledShape CompiledShape;

extern ShapePart *shape_make_part(PartKind kind, Node *expr, Oid hash_function, Oid collation);
extern uint64 shape_part_share(const ShapePart *part, uint64 hash);

/* For the current user, from ShapeParts in order of id. */
extern Shape *shape_build(List *parts);
extern Bitmapset *shape_columns(const Shape *shape);
extern Persona shape_persona(const Shape *shape);

/*
 * Unless the shape is TRUST_SAFE, these belong in the sandbox.  Compiling gives NULL
 * if the table no longer has the columns; shape_key() is false if no guard of this
 * shape can accept the row.
 */
extern CompiledShape *shape_compile(const Shape *shape, const TableInfo *table);
extern bool shape_key(CompiledShape *shape, TupleTableSlot *row, uint64 *key);

#endif /* PUSHIDX_SHAPE_H */
