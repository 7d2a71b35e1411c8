/*
 * shape.c
 *	  Packing a guard's parts into a Shape, and reading them back.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "miscadmin.h"

#include "base/compat.h"
#include "base/pack.h"
#include "live/filter/tree.h"
#include "live/index/shape.h"

/* Give a tested part its place in the entries of a bounds tree. */
static void
add_to_layout(BoundsTreeLayout *layout, const ShapePart *part)
{
	if (part->kind == PART_VECTOR)
		layout->sketch = sketch_form(part->variant, part->dims);
	else if (part->kind == PART_AREA)
		layout->kinds[layout->nbounds++] = BOUND_AREA;
	else if (part->kind == PART_TOKENS)
		layout->kinds[layout->nbounds++] = BOUND_CHECKLIST;
	else
		layout->kinds[layout->nbounds++] = part_is_position(part) ? BOUND_SPAN : BOUND_QUORUM;
}

/* Make a shape from two Lists of ShapeParts.  Its expressions will run as the current user. */
Shape *
shape_build(List *keyed, List *tested)
{
	List *parts = list_concat_copy(keyed, tested);
	Shape head;
	StringInfoData buffer;

	memset(&head, 0, sizeof(head));
	head.nparts = list_length(parts);
	head.nkeyed = list_length(keyed);
	head.quota = list_length(tested) > 1 ? SHAPE_QUOTA_COLUMNS : SHAPE_QUOTA_NONE;
	foreach_ptr(ShapePart, part, tested)
		add_to_layout(&head.layout, part);

	initStringInfo(&buffer);
	appendStringInfoSpaces(&buffer, offsetof(Shape, parts));
	foreach_ptr(ShapePart, given, parts)
	{
		ShapePart part = *given;
		Trust trust = part_trust(&part);

		head.trust = Max(head.trust, trust);
		if (part.attnum == 0)
			head.quota = SHAPE_QUOTA_EXPRESSIONS;
		else if (!part_is_basic(&part) || part.id != ((ShapePart *) linitial(parts))->id)
			head.quota = Max(head.quota, SHAPE_QUOTA_COLUMNS);
		part.expr = NULL;
		appendBinaryStringInfo(&buffer, (const char *) &part, sizeof(part));
	}
	foreach_ptr(ShapePart, part, parts)
		if (part->attnum == 0)
			(void) pack_string(&buffer, tree_to_text(part->expr));

	/*
	 * A shape of plain columns is shared between roles.  A shape with expressions belongs to the
	 * role that the expressions run as.
	 */
	head.role = head.quota == SHAPE_QUOTA_EXPRESSIONS ? GetUserId() : SANDBOX_NOBODY;
	if (head.trust == TRUST_PROCEDURAL)
		head.search_path_offset = pack_string(&buffer, namespace_search_path);
	head.size = buffer.len;
	memcpy(buffer.data, &head, offsetof(Shape, parts));
	return (Shape *) buffer.data;
}

/* Return a List that has each part's expression, or NULL for a plain column. */
List *
shape_expressions(const Shape *shape)
{
	const char *text = (const char *) &shape->parts[shape->nparts];
	List *expressions = NIL;

	for (int i = 0; i < shape->nparts; i++)
	{
		bool is_column = shape->parts[i].attnum != 0;

		expressions = lappend(expressions, is_column ? NULL : stringToNode(text));
		text += is_column ? 0 : strlen(text) + 1;
	}
	return expressions;
}

/* Return the attnums of all the columns that the shape reads. */
Bitmapset *
shape_columns(const Shape *shape)
{
	Bitmapset *columns = tree_columns((Node *) shape_expressions(shape));

	for (int i = 0; i < shape->nparts; i++)
		if (shape->parts[i].attnum != 0)
			columns = bms_add_member(columns, shape->parts[i].attnum);
	return columns;
}

/* Return the role and the search path under which the sandbox computes the shape. */
Persona
shape_persona(const Shape *shape)
{
	const char *search_path = (const char *) shape + shape->search_path_offset;

	return (Persona){shape->role, shape->search_path_offset > 0 ? search_path : NULL};
}
