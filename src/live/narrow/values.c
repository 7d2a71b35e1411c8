/*
 * values.c
 *	  A small set of join values, and the clause that looks for them.
 *
 * Values are compared by their bytes, so no code of their type runs.  They are sorted so that equal
 * sets give equal clauses, and a query can keep the dependency that it has.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "utils/array.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"

#include "base/compat.h"
#include "base/expr.h"
#include "live/lookup/rows.h"
#include "live/narrow/values.h"

/* A set overflows past this many distinct values, or with a value of more bytes than this. */
#define MAX_VALUES 1000
#define MAX_VALUE_SIZE 512

/* Make an empty set. */
Values *
values_make(Oid type)
{
	Values *values = palloc0(sizeof(Values));

	get_typlenbyvalalign(type, &values->typlen, &values->typbyval, &values->typalign);
	return values;
}

static int
compare_datums(const void *x, const void *y, void *context)
{
	const Values *values = context;
	Datum a = PointerGetDatum(lfirst((const ListCell *) x));
	Datum b = PointerGetDatum(lfirst((const ListCell *) y));

	return rows_compare_values(a, b, values->typbyval, values->typlen);
}

/* Sort the values, drop the duplicates, and see whether too many are left. */
static void
compact(Values *values)
{
	ListCell *cells = list_head(values->datums);
	int kept = 0;

	if (cells == NULL)
		return;
	qsort_arg(cells, list_length(values->datums), sizeof(ListCell), compare_datums, values);
	for (int i = 0; i < list_length(values->datums); i++)
	{
		if (kept == 0 || compare_datums(&cells[kept - 1], &cells[i], values) != 0)
			cells[kept++] = cells[i];
		else if (!values->typbyval)
			pfree(lfirst(&cells[i]));
	}
	values->datums = list_truncate(values->datums, kept);
	values->overflowed |= kept > MAX_VALUES;
}

/* Add a copy of a value, in the current memory context. */
void
values_add(Values *values, Datum value, bool isnull)
{
	if (isnull || values->overflowed)
		return;
	if (values->typlen != -1)
		value = datumCopy(value, values->typbyval, values->typlen);
	else if (toast_raw_datum_size(value) <= MAX_VALUE_SIZE)
		value = PointerGetDatum(PG_DETOAST_DATUM_COPY(value));
	else
	{
		values->overflowed = true;
		return;
	}
	values->datums = lappend(values->datums, DatumGetPointer(value));
	if (list_length(values->datums) > 2 * MAX_VALUES)
		compact(values);
}

/* Read a strict equality, with its sides swapped if "commute".  False for any other clause. */
bool
values_read_equality(Node *clause, bool commute, Equality *equality)
{
	const OpExpr *op = (const OpExpr *) clause;
	Oid type;

	if (!IsA(clause, OpExpr) || list_length(op->args) != 2)
		return false;
	*equality = (Equality){commute ? get_commutator(op->opno) : op->opno, op->inputcollid,
						   list_nth(op->args, commute), list_nth(op->args, !commute)};
	type = exprType(linitial(op->args));
	return OidIsValid(equality->operator) && op_strict(op->opno) &&
		   (op_mergejoinable(op->opno, type) || op_hashjoinable(op->opno, type));
}

/*
 * Return "left = ANY (values)", given the values that the right side of the equality takes.
 * Returns NULL if they have overflowed, or cannot be put in an array.
 */
Node *
values_clause(Values *values, const Equality *equality)
{
	Oid type = getBaseType(exprType(equality->right));
	Oid array_type = get_array_type(type);
	Datum *datums;
	ArrayType *array;

	compact(values);
	if (values->overflowed || !OidIsValid(array_type) || type_is_rowtype(type))
		return NULL;
	datums = palloc(list_length(values->datums) * sizeof(Datum));
	foreach_ptr(void, datum, values->datums)
		datums[foreach_current_index(datum)] = PointerGetDatum(datum);
	array = construct_array(datums, list_length(values->datums), type, values->typlen,
							values->typbyval, values->typalign);

	return (Node *) expr_any(equality->operator, equality->collation, equality->left,
							 makeConst(array_type, -1, get_typcollation(type), -1,
									   PointerGetDatum(array), false, false));
}
