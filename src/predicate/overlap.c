/*
 * overlap.c
 *	  Arrays as sets: jaccard() and overlap().
 *
 * The parser casts both arrays to one type.  Where they differed only in the width of their
 * integers, or as text and varchar, our planner support takes that cast off a column again so that
 * the column's index can be used.  So the two arrays that arrive here may differ in that way.
 */
#include "postgres.h"

#include "catalog/pg_collation.h"
#include "catalog/pg_operator.h"
#include "catalog/pg_type.h"
#include "lib/qunique.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "parser/parse_coerce.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

#include "predicate/overlap.h"
#include "predicate/support.h"

PG_FUNCTION_INFO_V1(pushidx_jaccard);
PG_FUNCTION_INFO_V1(pushidx_overlap);
PG_FUNCTION_INFO_V1(pushidx_overlap_keys);
PG_FUNCTION_INFO_V1(pushidx_overlap_support);

/* How to compare two elements. */
typedef struct Ordering
{
	FmgrInfo *compare;
	Oid collation;
} Ordering;

/* Return the type that elements are compared as: bigint for integers, and text for varchar. */
static Oid
widest_type(Oid type)
{
	if (type == INT2OID || type == INT4OID)
		return INT8OID;
	return type == VARCHAROID ? TEXTOID : type;
}

static void
require_same_kind(Oid a, Oid b)
{
	if (widest_type(a) != widest_type(b))
		ereport(ERROR, (errcode(ERRCODE_DATATYPE_MISMATCH),
						errmsg("cannot compare arrays of different element types"),
						errhint("Cast one array to the type of the other.")));
}

/* Look up how to sort a type, or raise an error if it cannot be sorted. */
static Ordering
find_ordering(Oid type, Oid collation)
{
	TypeCacheEntry *entry = lookup_type_cache(type, TYPECACHE_CMP_PROC_FINFO);

	if (!OidIsValid(entry->cmp_proc))
		ereport(ERROR, (errcode(ERRCODE_UNDEFINED_FUNCTION),
						errmsg("could not identify a comparison function for type %s",
							   format_type_be(type)),
						errhint("Cast the arrays to a type that can be sorted, such as text[].")));

	/* Any order that has the same equality will do, and the C collation is the quickest. */
	if (type == TEXTOID && OidIsValid(collation) && get_collation_isdeterministic(collation))
		collation = C_COLLATION_OID;
	return (Ordering){&entry->cmp_proc_finfo, collation};
}

static int
compare_elements(const void *a, const void *b, void *arg)
{
	const Ordering *ordering = arg;

	CHECK_FOR_INTERRUPTS();
	return DatumGetInt32(FunctionCall2Coll(ordering->compare, ordering->collation,
										   *(const Datum *) a, *(const Datum *) b));
}

/* Return an array's elements, widened and without NULLs, but still with any duplicates. */
static ElementSet
read_elements(ArrayType *array)
{
	Oid type = ARR_ELEMTYPE(array);
	TypeCacheEntry *entry = lookup_type_cache(type, 0);
	ElementSet set = {widest_type(type)};
	bool *nulls;
	int count;

	deconstruct_array(array, type, entry->typlen, entry->typbyval, entry->typalign, &set.values,
					  &nulls, &count);
	for (int i = 0; i < count; i++)
	{
		Datum value = set.values[i];

		if (type == INT2OID || type == INT4OID)
			value = Int64GetDatum(type == INT2OID ? DatumGetInt16(value) : DatumGetInt32(value));
		if (!nulls[i])
			set.values[set.count++] = value;
	}
	return set;
}

static ElementSet
read_sorted(ArrayType *array, Ordering *ordering)
{
	ElementSet set = read_elements(array);

	qsort_arg(set.values, set.count, sizeof(Datum), compare_elements, ordering);
	set.count = qunique_arg(set.values, set.count, sizeof(Datum), compare_elements, ordering);
	return set;
}

/* Return an array's distinct elements, just as overlap() sees them under this collation. */
ElementSet
overlap_read_set(ArrayType *array, Oid collation)
{
	Ordering ordering = find_ordering(widest_type(ARR_ELEMTYPE(array)), collation);

	return read_sorted(array, &ordering);
}

/*
 * Return the size of the intersection of the first two arguments, over that of their union.  It is
 * zero exactly if they share no element.
 */
static double
jaccard(FunctionCallInfo fcinfo)
{
	ArrayType *left = PG_GETARG_ARRAYTYPE_P(0);
	ArrayType *right = PG_GETARG_ARRAYTYPE_P(1);
	Ordering ordering = find_ordering(widest_type(ARR_ELEMTYPE(left)), PG_GET_COLLATION());
	ElementSet a;
	ElementSet b;
	int shared = 0;

	require_same_kind(ARR_ELEMTYPE(left), ARR_ELEMTYPE(right));
	a = read_sorted(left, &ordering);
	b = read_sorted(right, &ordering);
	for (int i = 0, j = 0; i < a.count && j < b.count;)
	{
		int order = compare_elements(&a.values[i], &b.values[j], &ordering);

		shared += order == 0;
		i += order <= 0;
		j += order >= 0;
	}
	return shared > 0 ? (double) shared / (a.count + b.count - shared) : 0;
}

Datum
pushidx_jaccard(PG_FUNCTION_ARGS)
{
	PG_RETURN_FLOAT8(jaccard(fcinfo));
}

/* overlap(a, b, min): do the arrays share an element, and is their jaccard() at least "min"? */
Datum
pushidx_overlap(PG_FUNCTION_ARGS)
{
	double similarity = jaccard(fcinfo);

	PG_RETURN_BOOL(similarity > 0 && similarity >= PG_GETARG_FLOAT8(2));
}

/* Convert a widened element back to a type.  Returns false if the type cannot hold it. */
static bool
narrow(Datum *value, Oid type)
{
	int64 wide;

	if (type != INT2OID && type != INT4OID)
		return true;
	wide = DatumGetInt64(*value);
	*value = type == INT2OID ? Int16GetDatum((int16) wide) : Int32GetDatum((int32) wide);
	return wide == (type == INT2OID ? (int16) wide : (int32) wide);
}

/*
 * overlap_keys(array, example): those elements of the array that the example's type can hold, as an
 * array of that type.
 */
Datum
pushidx_overlap_keys(PG_FUNCTION_ARGS)
{
	Oid type = get_element_type(get_fn_expr_rettype(fcinfo->flinfo));
	TypeCacheEntry *entry;
	ElementSet set;
	int count = 0;

	if (PG_ARGISNULL(0))
		PG_RETURN_NULL();
	set = read_elements(PG_GETARG_ARRAYTYPE_P(0));
	require_same_kind(set.type, type);
	for (int i = 0; i < set.count; i++)
		if (narrow(&set.values[i], type))
			set.values[count++] = set.values[i];
	entry = lookup_type_cache(type, 0);
	PG_RETURN_ARRAYTYPE_P(
		construct_array(set.values, count, type, entry->typlen, entry->typbyval, entry->typalign));
}

/*
 * Predicate.uncast: take off a cast that can neither fail nor cut an element short, whether or not
 * it was written out.
 */
static Node *
uncast(Node *operand)
{
	ArrayCoerceExpr *cast = (ArrayCoerceExpr *) operand;
	Oid source;
	Oid target;

	if (!IsA(cast, ArrayCoerceExpr) || cast->resulttypmod != -1)
		return operand;
	source = get_element_type(exprType((Node *) cast->arg));
	target = get_element_type(cast->resulttype);
	if (widest_type(source) == widest_type(target) &&
		can_coerce_type(1, &source, &target, COERCION_IMPLICIT))
		return (Node *) cast->arg;
	return operand;
}

/* Predicate.imply for overlap(), which is "column && other". */
static List *
imply(const Match *match)
{
	Oid type = getBaseType(exprType(match->column));
	Node *keys = match->other;

	if (getBaseType(exprType(keys)) != type)
		keys = support_call(match, "overlap_keys", type,
							list_make2(keys, makeNullConst(type, -1, match->collation)));
	return list_make1(support_condition(match, OID_ARRAY_OVERLAP_OP, keys));
}

Datum
pushidx_overlap_support(PG_FUNCTION_ARGS)
{
	static const Predicate overlap = {imply, 0.01, uncast, "overlap"};

	PG_RETURN_POINTER(support_answer(&overlap, (Node *) PG_GETARG_POINTER(0)));
}
