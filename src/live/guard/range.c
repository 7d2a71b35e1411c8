/*
 * range.c
 *	  Range guards: comparisons in a type's own B-tree order, and within().
 *
 * An equality on a type that has no hash function is a range of one value.
 */
#include "postgres.h"

#include "access/stratnum.h"
#include "catalog/pg_type.h"
#include "nodes/nodeFuncs.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

#include "live/catalog/catalog.h"
#include "live/guard/describe.h"
#include "live/guard/kinds.h"
#include "live/guard/statistics.h"
#include "live/index/ordinal.h"
#include "predicate/within.h"

static const char *const strategy_names[] = {NULL, "<", "<=", "=", ">=", ">"};

static bool
is_strict(int strategy)
{
	return strategy == BTLessStrategyNumber || strategy == BTGreaterStrategyNumber;
}

static double
default_share(int strategy)
{
	return strategy == BTEqualStrategyNumber ? DEFAULT_EQUAL_SHARE : DEFAULT_OPEN_RANGE_SHARE;
}

/*
 * Make the part for an expression of a type that has ordinals.
 *
 * "count > 2.5" casts the column to numeric.  A cast to numeric or float8 does not change an
 * ordinal on the real scale, so the part reads the cast's argument, and can be a plain column.
 */
static ShapePart *
make_ordinal_part(Node *expr, Oid type)
{
	FuncExpr *cast = (FuncExpr *) expr;
	Scale scale = ordinal_scale(type);

	if (IsA(expr, FuncExpr) && (type == NUMERICOID || type == FLOAT8OID) &&
		cast->funcformat != COERCE_EXPLICIT_CALL && catalog_is_builtin(cast->funcid) &&
		list_length(cast->args) == 1)
	{
		Oid from = getBaseType(exprType(linitial(cast->args)));

		if (ordinal_scale(from) == SCALE_INTEGER || from == NUMERICOID)
		{
			expr = linitial(cast->args);
			type = from;
		}
	}
	return part_make(expr, (ShapePart){PART_ORDINAL, .type = type, .variant = scale});
}

/* Make the check for "part <strategy> value".  Returns NULL if no value can pass. */
static Check *
check_ordinal(const ShapePart *part, int strategy, Oid type, Datum value)
{
	uint64 ordinal = ordinal_of(value, type, part->variant);
	bool excluded = is_strict(strategy) && ordinal_is_exact(ordinal, type);
	Span span = {0, PG_UINT64_MAX};

	if (excluded && ordinal == (strategy == BTLessStrategyNumber ? span.low : span.high))
		return NULL;
	if (strategy >= BTEqualStrategyNumber)
		span.low = ordinal + excluded;
	if (strategy <= BTEqualStrategyNumber)
		span.high = ordinal - excluded;
	return check_make(part, (Bound){.span = span}, default_share(strategy));
}

/*
 * Make the check for "part <strategy> value".  The check's Bound is computed later, when the guard
 * is indexed and the value gets its place in the order map.
 */
static Check *
check_order_map(const ShapePart *part, int strategy, Datum value)
{
	Check *check = check_make(part, (Bound){0}, default_share(strategy));
	Endpoint *end = palloc(sizeof(Endpoint));

	*end = (Endpoint){part, value};
	check->ends[0] = strategy >= BTEqualStrategyNumber ? end : NULL;
	check->ends[1] = strategy <= BTEqualStrategyNumber ? end : NULL;
	check->strict[0] = check->strict[1] = is_strict(strategy);
	return check;
}

/*
 * Make the part for comparing an expression of "type" with a constant of type "other".  Returns
 * NULL if the two have no order in common that a guard can use.
 */
static ShapePart *
make_part(const Call *call, Oid type, Oid other)
{
	if (ordinal_scale(type) != SCALE_NONE && ordinal_scale(type) == ordinal_scale(other))
		return make_ordinal_part(call->expr, type);
	if (type != other || !part_can_compare(type, call->collation))
		return NULL;
	return part_make(call->expr,
					 (ShapePart){PART_ORDER_MAP, .collation = call->collation, .type = type});
}

/*
 * Cover a comparison with a single operand or, if "is_list", an equality with any of the operands.
 * Returns NULL unless the operator is in the default B-tree family of the expression's type.
 */
static Cover *
from_operands(const Call *call, Operands operands, bool is_list, const TableInfo *table)
{
	Oid type = getBaseType(exprType(call->expr));
	Oid other = getBaseType(operands.type);
	Oid family = lookup_type_cache(type, TYPECACHE_BTREE_OPFAMILY)->btree_opf;
	int strategy = OidIsValid(family) ? get_op_opfamily_strategy(call->operator, family) : 0;
	List *checks = NIL;
	ShapePart *part;

	if (strategy == 0 || (is_list && strategy != BTEqualStrategyNumber) ||
		!op_strict(call->operator) || (part = make_part(call, type, other)) == NULL)
		return NULL;
	if (call->side == 1)
		strategy = BTMaxStrategyNumber + 1 - strategy;

	for (int i = 0; i < operands.count; i++)
	{
		Check *check = part->kind == PART_ORDER_MAP
						   ? check_order_map(part, strategy, operands.values[i])
						   : check_ordinal(part, strategy, other, operands.values[i]);

		if (check != NULL)
			checks = lappend(checks, check);
	}
	if (is_list)
		return cover_checks(checks, describe_equality(part, &operands, table));
	return cover_checks(checks,
						psprintf("%s %s %s", describe_part(part, table), strategy_names[strategy],
								 describe_value(operands.type, operands.values[0])));
}

/* Cover within(x, centre, tolerance) by a range. */
static Cover *
from_within(const Call *call, const TableInfo *table)
{
	Oid type = getBaseType(exprType(call->expr));
	TypedValue centre = {getBaseType(call->constant->consttype), call->constant->constvalue};
	TypedValue tolerance = {getBaseType(call->third->consttype), call->third->constvalue};
	Datum low = within_limit(centre, tolerance, type, -1);
	Datum high = within_limit(centre, tolerance, type, 1);
	ShapePart *part = make_ordinal_part(call->expr, type);
	Span span = {ordinal_of(low, type, part->variant), ordinal_of(high, type, part->variant)};

	if (span.low > span.high)
		return cover_never();
	return cover_checks(list_make1(check_make(part, (Bound){.span = span}, DEFAULT_RANGE_SHARE)),
						describe_call(call, part, NULL, table));
}

/* Recognize comparisons, IN lists and within(); see kinds.h. */
Cover *
range_recognize(Node *clause, const TableInfo *table)
{
	Call call;

	if (clause_read_any(clause, &call) && call.side == 0)
		return from_operands(&call, clause_elements(call.constant), true, table);
	if (!clause_read_call(clause, &call))
		return NULL;
	if (OidIsValid(call.operator))
		return from_operands(&call, clause_operand(call.constant), false, table);
	if (call.third != NULL && clause_calls(&call, "pushidx", "pushidx_within"))
		return from_within(&call, table);
	return NULL;
}
