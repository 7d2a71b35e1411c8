/*
 * element.c
 *	  Element guards: an array must hold one, some or all of a set of values.
 *
 * A row has a key for each of its elements.  If k of n values are needed, any n - k + 1 of them
 * include one that it has, so the guard is indexed under that many of the rarest.
 */
#include "postgres.h"

#include <math.h>

#include "catalog/pg_type.h"
#include "nodes/nodeFuncs.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

#include "live/guard/clause.h"
#include "live/guard/describe.h"
#include "live/guard/equality.h"
#include "live/guard/statistics.h"
#include "predicate/overlap.h"

/* So many of these values must be among the elements. */
typedef struct Demand
{
	const ShapePart *part;
	uint64 *hashes;
	int count;
	int needed;
	double jaccard;
} Demand;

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

static void
put_rarest_first(Demand *demand, const TableInfo *table)
{
	Rarity *values = palloc(demand->count * sizeof(Rarity));

	for (int i = 0; i < demand->count; i++)
		values[i] = (Rarity){statistics_hash_share(table, demand->part, demand->hashes[i]),
							 demand->hashes[i]};
	qsort(values, demand->count, sizeof(Rarity), compare_rarity);
	for (int i = 0; i < demand->count; i++)
		demand->hashes[i] = values[i].hash;
}

static Cover *
cover_demand(Demand demand, char *text, const TableInfo *table)
{
	const Check *check;
	Cover *cover;

	if (demand.needed > demand.count)
		return cover_never();
	check = check_make(demand.part,
					   bound_quorum(demand.hashes, demand.count, demand.needed, demand.jaccard), 1);
	if (demand.needed > 1)
		put_rarest_first(&demand, table);
	cover = cover_hashes(demand.part, demand.hashes, demand.count - demand.needed + 1,
						 demand.needed > 1 || demand.jaccard > 0 ? check : NULL, text);
	cover->instead = check;
	return cover;
}

static Oid
own_hash_function(Oid type)
{
	return lookup_type_cache(type, TYPECACHE_HASH_EXTENDED_PROC)->hash_extended_proc;
}

/* NULL if the array's elements cannot be hashed.  An invalid function means their own. */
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
	return cover_demand((Demand){part, clause_hashes(&value, functions[0], call->collation), 1, 1},
						psprintf("%s = ANY (%s)", describe_value(value.type, value.values[0]),
								 describe_part(part, table)),
						table);
}

static Cover *
from_operator(const Call *call, bool needs_all, const TableInfo *table)
{
	Operands values = clause_elements(call->constant);
	Demand demand = {make_part(call, InvalidOid)};

	if (needs_all && values.had_nulls)
		return cover_never();

	/* Every array contains the empty one. */
	if (demand.part == NULL || (needs_all && values.count == 0))
		return NULL;
	demand.hashes = clause_hashes(&values, demand.part->function, call->collation);
	demand.count = part_sort_hashes(demand.hashes, values.count);
	demand.needed = needs_all ? demand.count : 1;
	return cover_demand(demand, describe_call(call, demand.part, NULL, table), table);
}

/* The union has all of our values, so at least that share of them must be in the row. */
static Cover *
from_jaccard(const Call *call, double least, const Threshold *threshold, const TableInfo *table)
{
	Demand demand = {make_part(call, InvalidOid), .jaccard = Max(least, 0)};
	ElementSet set;
	char *text;

	if (!(least <= 1))
		return cover_never();
	if (demand.part == NULL || !part_can_compare(demand.part->type, call->collation))
		return NULL;

	/* Integers of every width hash alike. */
	set = overlap_read_set(DatumGetArrayTypeP(call->constant->constvalue), call->collation);
	demand.hashes = clause_hashes(&(Operands){set.type, set.count, set.values},
								  own_hash_function(set.type), call->collation);
	demand.count = set.count;
	demand.needed = Max((int) ceil(demand.jaccard * set.count * (1 - 1e-12)), 1);

	text = describe_call(call, demand.part, NULL, table);
	return cover_demand(demand, threshold != NULL ? describe_threshold(text, threshold) : text,
						table);
}

/* The intarray extension has operators of its own, which then take over for integer[]. */
static bool
is_operator(const Call *call, Oid function, const char *intarray_symbol)
{
	return call->function == function || clause_calls(call, "_int", intarray_symbol);
}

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
