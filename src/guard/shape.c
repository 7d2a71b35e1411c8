/*
 * shape.c
 *	  The row's side of a guard: what to compute from a row to find its bucket.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "utils/fmgroids.h"

#include "filter/catalog.h"
#include "filter/filter.h"
#include "filter/tree.h"
#include "guard/shape.h"

typedef struct CompiledPart
{
	ShapePart *part;
	int column;		  /* attnum - 1, if the part is a plain column */
	ExprState *state; /* otherwise */
	FmgrInfo hash;
} CompiledPart;

struct CompiledShape
{
	int nparts;
	CompiledPart parts[FLEXIBLE_ARRAY_MEMBER];
};

static List *
part_to_nodes(const ShapePart *part)
{
	return list_make2(list_make3_oid(part->kind, part->hash_function, part->collation), part->expr);
}

static List *
read_parts(const Shape *shape)
{
	List *parts = NIL;
	ListCell *cell;

	foreach(cell, (List *) stringToNode(shape->parts))
	{
		List *nodes = lfirst(cell);
		List *oids = linitial(nodes);

		parts = lappend(parts, shape_make_part(linitial_oid(oids), lsecond(nodes),
											   lsecond_oid(oids), lthird_oid(oids)));
	}
	return parts;
}

ShapePart *
shape_make_part(PartKind kind, Node *expr, Oid hash_function, Oid collation)
{
	ShapePart *part = palloc(sizeof(ShapePart));

	while (IsA(expr, RelabelType))
		expr = (Node *) ((RelabelType *) expr)->arg;
	*part = (ShapePart){kind, expr, hash_function, collation};
	part->id = digest_add_string(0, tree_to_text(part_to_nodes(part)));
	return part;
}

static Trust
part_trust(const ShapePart *part)
{
	Trust trust = trust_expression(part->expr);

	/* Only a superuser can add a hash function; but those of containers look up others. */
	if (part->hash_function == F_HASH_ARRAY_EXTENDED ||
		part->hash_function == F_HASH_RANGE_EXTENDED ||
		part->hash_function == F_HASH_MULTIRANGE_EXTENDED ||
		(OidIsValid(part->collation) && part->collation >= FirstNormalObjectId))
		return Max(trust, TRUST_BUILTIN);
	return trust;
}

uint64
shape_part_share(const ShapePart *part, uint64 hash)
{
	return hash_mix(part->id ^ hash);
}

Shape *
shape_build(List *parts)
{
	Shape head = {0};
	List *nodes = NIL;
	StringInfoData buffer;
	ListCell *cell;

	foreach(cell, parts)
	{
		ShapePart *part = lfirst(cell);
		Trust trust = part_trust(part);

		head.trust = Max(head.trust, trust);
		head.has_expressions |= !IsA(part->expr, Var);
		nodes = lappend(nodes, part_to_nodes(part));
	}
	/* Only what costs next to nothing is shared between roles; the rest is on its role's time. */
	head.role = head.trust == TRUST_SAFE && !head.has_expressions ? SANDBOX_NOBODY : GetUserId();

	initStringInfo(&buffer);
	appendStringInfoSpaces(&buffer, offsetof(Shape, parts));
	appendStringInfoString(&buffer, tree_to_text(nodes));
	if (head.trust == TRUST_PROCEDURAL)
	{
		appendStringInfoChar(&buffer, '\0');
		head.search_path_offset = buffer.len;
		appendStringInfoString(&buffer, namespace_search_path);
	}
	head.size = buffer.len + 1;
	memcpy(buffer.data, &head, offsetof(Shape, parts));
	return (Shape *) buffer.data;
}

Bitmapset *
shape_columns(const Shape *shape)
{
	Bitmapset *columns = NULL;
	ListCell *cell;

	foreach(cell, read_parts(shape))
		columns = bms_join(columns, tree_columns(((ShapePart *) lfirst(cell))->expr));
	return columns;
}

Persona
shape_persona(const Shape *shape)
{
	const char *search_path = (const char *) shape + shape->search_path_offset;

	return (Persona){shape->role, shape->search_path_offset > 0 ? search_path : NULL};
}

static bool
reads_missing_column(Node *node, void *context)
{
	TupleDesc desc = context;
	Var *var = (Var *) node;

	if (node == NULL)
		return false;
	if (IsA(node, Var))
		return var->varattno > desc->natts ||
			   TupleDescAttr(desc, var->varattno - 1)->atttypid != var->vartype;
	return expression_tree_walker(node, reads_missing_column, context);
}

CompiledShape *
shape_compile(const Shape *shape, const TableInfo *table)
{
	List *parts = read_parts(shape);
	CompiledShape *compiled =
		palloc0(offsetof(CompiledShape, parts) + list_length(parts) * sizeof(CompiledPart));
	ListCell *cell;

	foreach(cell, parts)
	{
		ShapePart *part = lfirst(cell);
		CompiledPart *target = &compiled->parts[compiled->nparts++];

		if (reads_missing_column(part->expr, table->desc))
			return NULL;
		target->part = part;
		if (IsA(part->expr, Var))
			target->column = ((Var *) part->expr)->varattno - 1;
		else
			target->state = expression_compile(part->expr);
		if (part->kind == PART_EQUAL)
			fmgr_info(part->hash_function, &target->hash);
	}
	return compiled;
}

bool
shape_key(CompiledShape *shape, TupleTableSlot *row, uint64 *key)
{
	*key = 0;
	for (int i = 0; i < shape->nparts; i++)
	{
		CompiledPart *compiled = &shape->parts[i];
		const ShapePart *part = compiled->part;
		Datum value = row->tts_values[compiled->column];
		bool isnull = row->tts_isnull[compiled->column];
		uint64 hash = 0;

		if (compiled->state != NULL)
			value = expression_evaluate(compiled->state, row, &isnull);
		if (isnull != (part->kind == PART_IS_NULL))
			return false;
		if (part->kind == PART_EQUAL)
			hash = DatumGetUInt64(
				FunctionCall2Coll(&compiled->hash, part->collation, value, UInt64GetDatum(0)));
		*key += shape_part_share(part, hash);
	}
	return true;
}
