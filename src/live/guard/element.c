/*
 * element.c
 *	  Element guards: an array must hold one, some or all of a set of values.
 *
 * A row has a key for each of its elements.  If a row needs k of n values, then any n - k + 1 of
 * the values include at least one of the row's elements.  So the guard is indexed under only the n
 * - k + 1 rarest values.
 */
#include "postgres.h"

#include <math.h>

#include "nodes/nodeFuncs.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

#include "live/guard/describe.h"
#include "live/guard/equality.h"
#include "live/guard/kinds.h"
#include "live/guard/statistics.h"
#include "predicate/overlap.h"

/* At least "needed" of these "count" values must be among the array's elements. */
typedef struct Requirement
{
	const ShapePart *part;
	uint64 *hashes;
	int count;
	int needed;
	double jaccard; /* the least similarity of the two sets, or zero */
} Requirement;

/* A value's hash, and the share of rows that have the value. */
typedef struct Rarity
{
	double share;
	uint64 hash;
} Rarity;

static int
compare_rarity(const void *x, const void *y)
{
	const Rarity *a = x;
	const Rarity *b = y;

	if (a->share != b->share)
		return a->share < b->share ? -1 : 1;
	return (a->hash > b->hash) - (a->hash < b->hash);
}

/* Sort the hashes by how many rows have each, according to the statistics. */
static void
put_rarest_first(Requirement *required, const TableInfo *table)
{
	Rarity *values = palloc(required->count * sizeof(Rarity));

	for (int i = 0; i < required->count; i++)
		values[i] = (Rarity){statistics_hash_share(table, required->part, required->hashes[i]),
							 required->hashes[i]};
	qsort(values, required->count, sizeof(Rarity), compare_rarity);
	for (int i = 0; i < required->count; i++)
		required->hashes[i] = values[i].hash;
}

/*
 * Make a term for each value that the guard is indexed under.  Unless having that one value is
 * enough, the terms also test the whole requirement as a quorum.
 */
static Cover *
cover_requirement(Requirement required, char *text, const TableInfo *table)
{
	const Check *check;
	Cover *cover;

	if (required.needed > required.count)
		return cover_never();
	check = check_make(
		required.part,
		bound_quorum(required.hashes, required.count, required.needed, required.jaccard), 1);
	if (required.needed > 1)
		put_rarest_first(&required, table);
	cover = cover_hashes(required.part, required.hashes, required.count - required.needed + 1,
						 required.needed > 1 || required.jaccard > 0 ? check : NULL, text);
	cover->fallback = check;
	return cover;
}

static Oid
own_hash_function(Oid type)
{
	return lookup_type_cache(type, TYPECACHE_HASH_EXTENDED_PROC)->hash_extended_proc;
}

/*
 * Make the part for the call's array, or return NULL if its elements cannot be hashed.  An invalid
 * "function" stands for the element type's own hash function.
 */
static ShapePart *
make_part(const Call *call, Oid function)
{
	Oid type = get_base_element_type(exprType(call->expr));

	if (!OidIsValid(type) || !part_can_hash(type, call->collation))
		return NULL;
	return part_make(call->expr,
					 (ShapePart){PART_ELEMENT,
								 OidIsValid(function) ? function : own_hash_function(type),
								 call->collation, getBaseType(type)});
}

/* Cover "constant = ANY (array)". */
static Cover *
from_any(const Call *call, const TableInfo *table)
{
	Operands value = clause_operand(call->constant);
	Oid functions[2];
	ShapePart *part;

	if (!equality_find_hashes(call->operator, functions) ||
		!part_can_hash(value.type, call->collation) ||
		(part = make_part(call, functions[1])) == NULL)
		return NULL;
	if (value.count == 0)
		return cover_never();
	return cover_requirement(
		(Requirement){part, clause_hashes(&value, functions[0], call->collation), 1, 1},
		psprintf("%s = ANY (%s)", describe_value(value.type, value.values[0]),
				 describe_part(part, table)),
		table);
}

/* Cover "array @> constant" if "needs_all", and otherwise "array && constant". */
static Cover *
from_operator(const Call *call, bool needs_all, const TableInfo *table)
{
	Operands values = clause_elements(call->constant);
	Requirement required = {make_part(call, InvalidOid)};

	if (needs_all && values.had_nulls)
		return cover_never();

	/* Every array contains the empty one. */
	if (required.part == NULL || (needs_all && values.count == 0))
		return NULL;
	required.hashes = clause_hashes(&values, required.part->function, call->collation);
	required.count = part_sort_hashes(required.hashes, values.count);
	required.needed = needs_all ? required.count : 1;
	return cover_requirement(required, describe_call(call, required.part, NULL, table), table);
}

/*
 * Cover overlap(), or a lower limit on jaccard(); "threshold" is NULL for overlap().  The union of
 * the two sets has all the constant's values, so to reach the similarity "least", the row must have
 * at least that fraction of the constant's values.
 */
static Cover *
from_jaccard(const Call *call, double least, const Threshold *threshold, const TableInfo *table)
{
	Requirement required = {make_part(call, InvalidOid), .jaccard = Max(least, 0)};
	ElementSet set;
	char *text;

	if (!(least <= 1))
		return cover_never();
	if (required.part == NULL || !part_can_compare(required.part->type, call->collation))
		return NULL;

	/* Integers of every width hash alike. */
	set = overlap_read_set(DatumGetArrayTypeP(call->constant->constvalue), call->collation);
	required.hashes = clause_hashes(&(Operands){set.type, set.count, set.values},
									own_hash_function(set.type), call->collation);
	required.count = set.count;
	required.needed = Max((int) ceil(required.jaccard * set.count * (1 - 1e-12)), 1);

	text = describe_call(call, required.part, NULL, table);
	return cover_requirement(required,
							 threshold != NULL ? describe_threshold(text, threshold) : text, table);
}

/*
 * Is the call to this built-in array function, or to the function that the intarray extension puts
 * in its place for integer[]?
 */
static bool
is_operator(const Call *call, Oid function, const char *intarray_symbol)
{
	return call->function == function || clause_calls(call, "_int", intarray_symbol);
}

/* Recognize = ANY (array), &&, @>, <@, overlap() and jaccard(); see kinds.h. */
Cover *
element_recognize(Node *clause, const TableInfo *table)
{
	Call call;
	Threshold threshold;

	if (clause_read_any(clause, &call))
		return call.side == 1 ? from_any(&call, table) : NULL;
	if (clause_read_threshold(clause, &call, &threshold) && !threshold.is_upper &&
		clause_calls(&call, "pushidx", "pushidx_jaccard") &&
		(threshold.value > 0 || (threshold.value == 0 && threshold.strict)))
		return from_jaccard(&call, threshold.value, &threshold, table);
	if (!clause_read_call(clause, &call))
		return NULL;
	if (call.third != NULL && clause_calls(&call, "pushidx", "pushidx_overlap"))
		return from_jaccard(&call, DatumGetFloat8(call.third->constvalue), NULL, table);
	if (is_operator(&call, F_ARRAYOVERLAP, "_int_overlap"))
		return from_operator(&call, false, table);
	if (call.side == 0 ? is_operator(&call, F_ARRAYCONTAINS, "_int_contains")
					   : is_operator(&call, F_ARRAYCONTAINED, "_int_contained"))
		return from_operator(&call, true, table);
	return NULL;
}
