/*
 * bisect.c
 *	  Finding a column's value in a long constant array by binary search.
 *
 * The arrays that subqueries and cached functions leave are sorted by rows_compare_values().  An
 * array that a subscriber wrote need not be, so a template records which of its arrays are.  Where
 * elements differ in size, none can be found without passing those before it, and the array is left
 * to the executor.
 */
#include "postgres.h"

#include "catalog/pg_collation.h"
#include "nodes/nodeFuncs.h"
#include "utils/array.h"
#include "utils/datum.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

#include "base/compat.h"
#include "live/lookup/bisect.h"
#include "live/lookup/rows.h"

/* Trying each element of a shorter array is as fast. */
#define MIN_ELEMENTS 32

/* The bits of a mask. */
#define MAX_SEARCHES 32

/* One comparison of a column with an array, by equality of images. */
typedef struct Search
{
	AttrNumber column;
	Node *array;  /* a Const, or the Param that it was lifted to */
	int16 typlen; /* of the array's elements */
	bool typbyval;
	char typalign;
} Search;

/*
 * Does the clause only ask whether some element has the same image as its left operand?  Integers
 * of different widths count, since equal ones are equal as Datums.
 */
static bool
compares_images(const ScalarArrayOpExpr *clause)
{
	/* clang-format off */
	switch (get_opcode(clause->useOr ? clause->opno : get_negator(clause->opno)))
	{
		case F_INT2EQ: case F_INT24EQ: case F_INT28EQ:
		case F_INT4EQ: case F_INT42EQ: case F_INT48EQ:
		case F_INT8EQ: case F_INT82EQ: case F_INT84EQ:
		case F_DATE_EQ: case F_TIMESTAMP_EQ: case F_TIMESTAMPTZ_EQ:
		case F_UUID_EQ: case F_BYTEAEQ:
			return clause->opno < FirstUnpinnedObjectId;
		case F_TEXTEQ:
			return clause->opno < FirstUnpinnedObjectId &&
				(clause->inputcollid == DEFAULT_COLLATION_OID ||
				 clause->inputcollid == C_COLLATION_OID);
		default:
			return false;
	}
	/* clang-format on */
}

/* Walker that appends to a List a Search for each clause that allows one. */
static bool
find_searches(Node *node, void *context)
{
	List **searches = context;
	const ScalarArrayOpExpr *clause = (const ScalarArrayOpExpr *) node;
	Node *left;
	Search *search;

	if (node == NULL)
		return false;
	if (!IsA(node, ScalarArrayOpExpr))
		return expression_tree_walker(node, find_searches, context);
	left = linitial(clause->args);
	while (IsA(left, RelabelType))
		left = (Node *) ((RelabelType *) left)->arg;
	if (!IsA(left, Var) ||
		!(IsA(lsecond(clause->args), Const) || IsA(lsecond(clause->args), Param)) ||
		!compares_images(clause))
		return false;

	search = palloc(sizeof(Search));
	*search = (Search){((Var *) left)->varattno, lsecond(clause->args)};
	get_typlenbyvalalign(get_base_element_type(exprType(search->array)), &search->typlen,
						 &search->typbyval, &search->typalign);
	if (search->typbyval == get_typbyval(exprType(left)))
		*searches = lappend(*searches, search);
	return false;
}

/* Return how many bytes lie between the start of this element and that of the next. */
static Size
element_room(const Search *search, const char *element)
{
	return att_align_nominal(att_addlength_pointer(0, search->typlen, element), search->typalign);
}

/* Is the array long and in order, and do all its elements take the same room? */
static bool
can_search(const Search *search, ArrayType *array)
{
	const char *last = ARR_DATA_PTR(array);
	Size stride;

	if (ARR_NDIM(array) != 1 || ARR_DIMS(array)[0] < MIN_ELEMENTS || ARR_HASNULL(array))
		return false;
	stride = element_room(search, last);
	for (int i = 1; i < ARR_DIMS(array)[0]; i++, last += stride)
		if (element_room(search, last + stride) != stride ||
			rows_compare_values(fetch_att(last, search->typbyval, search->typlen),
								fetch_att(last + stride, search->typbyval, search->typlen),
								search->typbyval, search->typlen) > 0)
			return false;
	return true;
}

/*
 * Return a mask of the comparisons in a tree whose arrays can be searched.  Its bits stand for the
 * comparisons in the order in which find_searches() meets them.
 */
uint32
bisect_find_sorted(Node *tree)
{
	List *searches = NIL;
	uint32 mask = 0;

	(void) find_searches(tree, &searches);
	foreach_ptr(const Search, search, list_truncate(searches, MAX_SEARCHES))
	{
		const Const *array = castNode(Const, search->array);

		if (!array->constisnull && can_search(search, DatumGetArrayTypeP(array->constvalue)))
			mask |= (uint32) 1 << foreach_current_index(search);
	}
	return mask;
}

/* Return the searches that a mask selects, given the same tree with its constants lifted. */
List *
bisect_prepare(Node *lifted, uint32 mask)
{
	List *searches = NIL;
	List *selected = NIL;

	if (mask != 0)
		(void) find_searches(lifted, &searches);
	foreach_ptr(Search, search, list_truncate(searches, MAX_SEARCHES))
		if (mask & ((uint32) 1 << foreach_current_index(search)))
			selected = lappend(selected, search);
	return selected;
}

/* Return the element that equals the value, or some other element if none does. */
static const char *
find_element(const Search *search, ArrayType *array, Size stride, Datum value)
{
	const char *first = ARR_DATA_PTR(array);

	if (search->typlen == -1)
		value = PointerGetDatum(PG_DETOAST_DATUM(value));
	for (int count = ARR_DIMS(array)[0]; count > 1; count -= count / 2)
	{
		const char *middle = first + count / 2 * stride;

		if (rows_compare_values(fetch_att(middle, search->typbyval, search->typlen), value,
								search->typbyval, search->typlen) <= 0)
			first = middle;
	}
	return first;
}

/*
 * Replace each searched array among the constants with one that has only the element that matters
 * for this row.  The new arrays are made in the given memory context.
 */
void
bisect_shorten(List *searches, ParamExecData *constants, TupleTableSlot *row, MemoryContext context)
{
	MemoryContext caller = MemoryContextSwitchTo(context);

	foreach_ptr(const Search, search, searches)
	{
		Datum *constant = &constants[castNode(Param, search->array)->paramid].value;
		ArrayType *array = DatumGetArrayTypeP(*constant);
		Size stride = element_room(search, ARR_DATA_PTR(array));
		ArrayType *shorter = palloc(ARR_OVERHEAD_NONULLS(1) + stride);
		bool isnull;
		Datum value = slot_getattr(row, search->column, &isnull);

		memcpy(shorter, array, ARR_OVERHEAD_NONULLS(1));
		SET_VARSIZE(shorter, ARR_OVERHEAD_NONULLS(1) + stride);
		ARR_DIMS(shorter)[0] = 1;
		memcpy(ARR_DATA_PTR(shorter),
			   isnull ? ARR_DATA_PTR(array) : find_element(search, array, stride, value), stride);
		*constant = PointerGetDatum(shorter);
	}
	MemoryContextSwitchTo(caller);
}
