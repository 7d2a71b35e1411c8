/*
 * reading.c
 *	  Computing a shape for a row.
 *
 * The decoder does this for every change and every shape of its table.  The SQL functions in
 * live/api/probe.c do it for a row that the caller gives.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "nodes/nodeFuncs.h"
#include "utils/array.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

#include "base/compat.h"
#include "live/catalog/catalog.h"
#include "live/filter/filter.h"
#include "live/index/ordinal.h"
#include "live/index/reading.h"
#include "live/index/token.h"
#include "predicate/near.h"
#include "shmem/database.h"

/* A part, with what is needed to compute it. */
typedef struct CompiledPart
{
	ShapePart part;
	ExprState *state;	 /* NULL for a plain column */
	FmgrInfo function;	 /* hashes, or for an order map compares */
	VectorFormat format; /* of a vector */
	int16 typlen;		 /* these three are of the part's type */
	bool typbyval;
	char typalign;
	bool repeats_key; /* is it a tested part whose many hashes also make the keys? */
	Size offset;	  /* of a tested part's value, in bytes from the end of ShapeReading.probe */
} CompiledPart;

/* A shape that is ready to compute, in local memory. */
struct CompiledShape
{
	int nkeyed;
	int nparts;
	Oid relid;
	OrderMapFinder find_order_maps;
	SketchForm sketch;
	Size size_of_values; /* of all the tested parts */
	CompiledPart parts[FLEXIBLE_ARRAY_MEMBER];
};

/* The hashes that one part gives for one row. */
typedef struct Hashes
{
	int count;
	uint64 *values; /* distinct */
} Hashes;

static bool
has_column(TupleDesc desc, int attnum, Oid type)
{
	return attnum <= desc->natts &&
		   table_types_agree(TupleDescAttr(desc, attnum - 1)->atttypid, type);
}

/* Does the expression use a column that has been dropped, or has another type now? */
static bool
reads_missing_column(Node *node, void *desc)
{
	if (node == NULL)
		return false;
	if (IsA(node, Var))
		return !has_column(desc, ((Var *) node)->varattno, exprType(node));
	return expression_tree_walker(node, reads_missing_column, desc);
}

/* Return the size of what read_value() stores for a tested part. */
static Size
value_size(const ShapePart *part, const SketchForm *form)
{
	if (part->kind == PART_VECTOR)
		return sketch_head_size(form) + sketch_tail_size(form);
	if (part->kind == PART_TOKENS)
		return sizeof(TokenBits);
	return part_is_position(part) ? sizeof(uint64) : sizeof(ValueBits);
}

/* Prepare a part's expression, if it has one, and look up its functions and its type. */
static void
compile_part(CompiledPart *compiled, Node *expr)
{
	const ShapePart *part = &compiled->part;

	if (expr != NULL)
		compiled->state = expression_compile(expr);
	if (OidIsValid(part->function))
	{
		catalog_track_function(part->function);
		fmgr_info(part->function, &compiled->function);
	}
	if (OidIsValid(part->type))
		get_typlenbyvalalign(part->type, &compiled->typlen, &compiled->typbyval,
							 &compiled->typalign);
	if (part->kind == PART_ORDER_MAP)
		fmgr_info(lookup_type_cache(part->type, TYPECACHE_CMP_PROC)->cmp_proc, &compiled->function);
	if (part->kind == PART_VECTOR)
		compiled->format = vector_format(part->type);
}

/* Prepare a shape for reading_take().  Returns NULL if the table no longer has its columns. */
CompiledShape *
shape_compile(const Shape *shape, const TableInfo *table, OrderMapFinder find_order_maps)
{
	List *expressions = shape_expressions(shape);
	CompiledShape *compiled =
		palloc0(offsetof(CompiledShape, parts) + shape->nparts * sizeof(CompiledPart));

	*compiled = (CompiledShape){shape->nkeyed, shape->nparts, table->relid, find_order_maps,
								shape->layout.sketch};
	for (int i = 0; i < shape->nparts; i++)
	{
		const ShapePart *part = &shape->parts[i];
		Node *expr = list_nth(expressions, i);

		if (expr != NULL ? reads_missing_column(expr, table->desc)
						 : !has_column(table->desc, part->attnum, part->column_type))
			return NULL;
		compiled->parts[i] = (CompiledPart){.part = *part, .offset = compiled->size_of_values};
		compile_part(&compiled->parts[i], table_fit_tree(table, expr));
		if (i < shape->nkeyed)
			continue;
		compiled->size_of_values += MAXALIGN(value_size(part, &compiled->sketch));
		for (int keyed = 0; keyed < shape->nkeyed; keyed++)
			compiled->parts[i].repeats_key |=
				part_has_many_hashes(part) && shape->parts[keyed].id == part->id;
	}
	return compiled;
}

/*
 * Get a part's value from a deformed row.  Returns false if no guard on this part can accept the
 * row: that is, if the value is NULL, or for PART_IS_NULL if the value is not NULL.
 */
static inline bool
evaluate(CompiledPart *compiled, TupleTableSlot *row, Datum *value)
{
	bool isnull;

	if (compiled->state != NULL)
		*value = expression_evaluate(compiled->state, row, &isnull);
	else
	{
		*value = row->tts_values[compiled->part.attnum - 1];
		isnull = row->tts_isnull[compiled->part.attnum - 1];
	}
	return isnull == (compiled->part.kind == PART_IS_NULL);
}

/* Hash the elements of an array, other than NULLs. */
static Hashes
hash_elements(CompiledPart *compiled, ArrayType *array)
{
	Hashes hashes = {0};
	Datum *elements;
	bool *nulls;
	int count;

	deconstruct_array(array, ARR_ELEMTYPE(array), compiled->typlen, compiled->typbyval,
					  compiled->typalign, &elements, &nulls, &count);
	hashes.values = palloc(count * sizeof(uint64));
	for (int i = 0; i < count; i++)
	{
		CHECK_FOR_INTERRUPTS();
		if (!nulls[i])
			hashes.values[hashes.count++] =
				part_hash(&compiled->function, compiled->part.collation, elements[i]);
	}
	hashes.count = part_sort_hashes(hashes.values, hashes.count);
	return hashes;
}

/* Hash each prefix of a name or a varlena string. */
static Hashes
hash_prefixes(const CompiledPart *compiled, Datum value)
{
	Hashes hashes = {0, palloc(MAX_PREFIX_BYTES * sizeof(uint64))};

	if (compiled->part.type == NAMEOID)
		hashes.count = part_hash_prefixes(DatumGetCString(value), strlen(DatumGetCString(value)),
										  hashes.values);
	else
	{
		struct varlena *string = PG_DETOAST_DATUM_PACKED(value);

		hashes.count =
			part_hash_prefixes(VARDATA_ANY(string), VARSIZE_ANY_EXHDR(string), hashes.values);
	}
	return hashes;
}

/* Return the hashes of a value, for a part that has many or is of kind PART_EQUAL. */
static Hashes
hash_all(CompiledPart *compiled, Datum value)
{
	Hashes one = {1};

	if (compiled->part.kind == PART_ELEMENT)
		return hash_elements(compiled, DatumGetArrayTypeP(value));
	if (compiled->part.kind == PART_PREFIX)
		return hash_prefixes(compiled, value);
	if (compiled->part.kind == PART_TOKENS)
	{
		TokenList list = token_read(compiled->part.variant, value);

		if (list.is_partial)
			ereport(ERROR, (errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
							errmsg("document has more than %d values", MAX_TOKENS),
							errhint("Split the document.")));
		return (Hashes){list.count, list.tokens};
	}
	one.values = palloc(sizeof(uint64));
	one.values[0] = part_hash(&compiled->function, compiled->part.collation, value);
	return one;
}

/* Give a reading a key for each of a part's hashes.  Its "key" has the other parts' shares. */
static void
spread_keys(ShapeReading *reading, const ShapePart *part, Hashes hashes)
{
	uint64 *keys = palloc(hashes.count * sizeof(uint64));

	for (int i = 0; i < hashes.count; i++)
		keys[i] = reading->key + part_share(part, hashes.values[i]);
	reading->keys = keys;
	if (hashes.count == 1)
		reading->key = keys[0];
}

/*
 * Compute a row's keys from the shape's keyed parts, and return how many there are.  If a part has
 * many hashes, they are left in *many.
 */
static inline int
read_keys(ShapeReading *reading, CompiledShape *shape, TupleTableSlot *row, Hashes *many)
{
	const ShapePart *with_many = NULL;
	uint64 key = 0;

	for (int i = 0; i < shape->nkeyed; i++)
	{
		CompiledPart *compiled = &shape->parts[i];
		const ShapePart *part = &compiled->part;
		Datum value;

		if (!evaluate(compiled, row, &value))
			return 0;
		if (part->kind == PART_EQUAL)
			key += part_share(part, part_hash(&compiled->function, part->collation, value));
		else if (!part_has_many_hashes(part))
			key += part_share(part, 0);
		else
		{
			*many = hash_all(compiled, value);
			with_many = part;
		}
	}

	reading->key = key;
	if (with_many == NULL)
		return 1;
	spread_keys(reading, with_many, *many);
	return many->count;
}

/* Like read_value() below, for a part that gives hashes. */
static bool
summarize_hashes(const ShapePart *part, Hashes hashes, void *value)
{
	if (part->kind == PART_TOKENS)
		bound_set_token_bits(value, hashes.values, hashes.count);
	else
		bound_set_bits(value, hashes.values, hashes.count);
	return hashes.count > 0;
}

/*
 * Convert a tested part's datum to what its bounds or sketches are tested against, in the zeroed
 * space at "value".  Returns false if no guard can accept the datum.
 */
static bool
read_value(const CompiledShape *shape, CompiledPart *compiled, Datum datum, void *value)
{
	const ShapePart *part = &compiled->part;
	const Point *point;

	switch (part->kind)
	{
		case PART_ORDINAL:
			*(uint64 *) value = ordinal_of(datum, part->type, part->variant);
			return true;
		case PART_ORDER_MAP:
			if (compiled->typlen == -1)
				datum = PointerGetDatum(PG_DETOAST_DATUM_PACKED(datum));
			*(uint64 *) value = order_map_position(shape->find_order_maps, shape->relid, part,
												   &compiled->function, datum);
			return true;
		case PART_AREA:
			if (!near_is_on_globe(point = DatumGetPointP(datum)))
				return false;
			*(GridPoint *) value = bound_grid_point(point->x, point->y);
			return true;
		case PART_VECTOR:
			return sketch_build(&shape->sketch, vector_read(datum, compiled->format), value);
		default:
			return summarize_hashes(part, hash_all(compiled, datum), value);
	}
}

/*
 * Compute the shape's tested parts into a new probe.  False if no guard can accept the row.  "many"
 * is from read_keys(), and saves computing an expression such as to_tsvector() twice.
 */
static bool
read_probe(ShapeReading *reading, CompiledShape *shape, TupleTableSlot *row, Hashes many)
{
	reading->size_of_values = shape->size_of_values;
	reading->probe = palloc0(sizeof(BoundsTreeProbe) + shape->size_of_values);
	for (int i = shape->nkeyed; i < shape->nparts; i++)
	{
		CompiledPart *compiled = &shape->parts[i];
		void *value = (char *) (reading->probe + 1) + compiled->offset;
		Datum datum;

		if (compiled->repeats_key)
			(void) summarize_hashes(&compiled->part, many, value);
		else if (!evaluate(compiled, row, &datum) || !read_value(shape, compiled, datum, value))
			return false;
		if (compiled->part.kind == PART_VECTOR)
			reading->probe->sketch = value;
		else
			reading->probe->values[i - shape->nkeyed] = value;
	}
	return true;
}

/*
 * Compute a shape for a row.  If the row is NULL, or this raises an error, the reading has no keys.
 */
void
reading_take(ShapeReading *reading, CompiledShape *shape, TupleTableSlot *row)
{
	Hashes many = {0};
	int nkeys;

	AssertUnlocked();
	reading->nkeys = 0;
	reading->probe = NULL;
	if (row == NULL || (nkeys = read_keys(reading, shape, row, &many)) == 0)
		return;
	if (shape->nkeyed == shape->nparts || read_probe(reading, shape, row, many))
		reading->nkeys = nkeys;
}

/* Are two readings of one shape the same, so that they would find the same subscriptions? */
bool
reading_equal(const ShapeReading *a, const ShapeReading *b)
{
	if (a->nkeys != b->nkeys)
		return false;
	for (int i = 0; i < a->nkeys; i++)
		if (reading_key(a, i) != reading_key(b, i))
			return false;
	return a->nkeys == 0 || a->probe == NULL ||
		   memcmp(a->probe + 1, b->probe + 1, a->size_of_values) == 0;
}
