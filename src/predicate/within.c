/*
 * within.c
 *	  within(): are two numbers, dates or timestamps at most a tolerance apart?
 *
 * The tolerance's type decides the arithmetic: bigint, numeric, float8, or for an interval that of
 * dates and timestamps.  An operand that is a number may be of any type that is implicitly cast to
 * the tolerance's, because our planner support takes such a cast off a column so that the column's
 * index can be used.
 */
#include "postgres.h"

#include <float.h>
#include <math.h>

#include "access/stratnum.h"
#include "access/transam.h"
#include "catalog/pg_type.h"
#include "common/int.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "parser/parse_coerce.h"
#include "utils/builtins.h"
#include "utils/date.h"
#include "utils/lsyscache.h"
#include "utils/numeric.h"
#include "utils/timestamp.h"
#include "utils/typcache.h"

#include "predicate/support.h"
#include "predicate/within.h"

/*
 * A floating-point limit is widened by this fraction, which is more than rounding can lose, even in
 * a float8's cast to numeric.
 */
#define FLOAT_SLACK 1e-13

PG_FUNCTION_INFO_V1(pushidx_within);
PG_FUNCTION_INFO_V1(pushidx_within_lower);
PG_FUNCTION_INFO_V1(pushidx_within_upper);
PG_FUNCTION_INFO_V1(pushidx_within_support);

/* The kinds of arithmetic.  A number is implicitly cast to the numbers of a later kind. */
typedef enum Kind
{
	KIND_INTEGER,
	KIND_NUMERIC,
	KIND_FLOAT,
	KIND_DATETIME,
	KIND_OTHER
} Kind;

static Kind
kind_of(Oid type)
{
	if (type == INT2OID || type == INT4OID || type == INT8OID)
		return KIND_INTEGER;
	if (type == FLOAT4OID || type == FLOAT8OID)
		return KIND_FLOAT;
	if (type == DATEOID || type == TIMESTAMPOID || type == TIMESTAMPTZOID)
		return KIND_DATETIME;
	return type == NUMERICOID ? KIND_NUMERIC : KIND_OTHER;
}

/*
 * Return the arithmetic for operands and a tolerance of these types, or raise an error if they do
 * not go together.
 */
static Kind
choose_arithmetic(Oid a, Oid b, Oid tolerance)
{
	Kind kind = kind_of(tolerance);

	if (tolerance == INTERVALOID && a == b && kind_of(a) == KIND_DATETIME)
		return KIND_DATETIME;
	if (kind > KIND_FLOAT || kind_of(a) > kind || kind_of(b) > kind)
		ereport(ERROR, (errcode(ERRCODE_DATATYPE_MISMATCH),
						errmsg("cannot measure from type %s to %s in %s", format_type_be(a),
							   format_type_be(b), format_type_be(tolerance)),
						errhint("Call pushidx.within(), which casts its arguments.")));
	return kind;
}

/* Return a value as an integer.  Dates count in days, and timestamps in microseconds. */
static int64
as_integer(TypedValue number)
{
	if (number.type == INT2OID)
		return DatumGetInt16(number.value);
	if (number.type == INT4OID || number.type == DATEOID)
		return DatumGetInt32(number.value);
	return DatumGetInt64(number.value);
}

static Datum
as_numeric(TypedValue number)
{
	return number.type == NUMERICOID ? number.value
									 : NumericGetDatum(int64_to_numeric(as_integer(number)));
}

static double
as_float(TypedValue number)
{
	if (number.type == NUMERICOID)
		return DatumGetFloat8(DirectFunctionCall1(numeric_float8_no_overflow, number.value));
	if (number.type == FLOAT4OID)
		return DatumGetFloat4(number.value);
	return number.type == FLOAT8OID ? DatumGetFloat8(number.value) : (double) as_integer(number);
}

static int64
add_saturating(int64 a, int64 b)
{
	int64 sum;

	if (pg_add_s64_overflow(a, b, &sum))
		return a > 0 ? PG_INT64_MAX : PG_INT64_MIN;
	return sum;
}

/*
 * Return a tolerance in the unit that as_integer() has for the type, or -1 if it is negative.  As
 * in any comparison of intervals, a month has 30 days.
 */
static int64
whole_tolerance(TypedValue tolerance, Oid type)
{
	const Interval *span;
	int64 days;
	int64 rest;
	int64 microseconds;

	if (tolerance.type != INTERVALOID)
		return Max(as_integer(tolerance), -1);
	span = DatumGetIntervalP(tolerance.value);
	rest = span->time % USECS_PER_DAY;
	days = (int64) span->month * DAYS_PER_MONTH + span->day + span->time / USECS_PER_DAY;
	if (rest < 0)
	{
		days--;
		rest += USECS_PER_DAY;
	}
	if (days < 0 || type == DATEOID)
		return Max(days, -1);
	if (pg_mul_s64_overflow(days, USECS_PER_DAY, &microseconds))
		return PG_INT64_MAX;
	return add_saturating(microseconds, rest);
}

static bool
is_infinite(TypedValue datetime)
{
	int64 value = as_integer(datetime);

	return datetime.type == DATEOID ? DATE_NOT_FINITE(value) : TIMESTAMP_NOT_FINITE(value);
}

static bool
integers_within(int64 a, int64 b, int64 tolerance)
{
	return tolerance >= 0 && (uint64) Max(a, b) - (uint64) Min(a, b) <= (uint64) tolerance;
}

static bool
numerics_within(Datum a, Datum b, Datum tolerance)
{
	Datum distance = DirectFunctionCall1(numeric_abs, DirectFunctionCall2(numeric_sub, a, b));

	return !numeric_is_nan(DatumGetNumeric(tolerance)) &&
		   DatumGetBool(DirectFunctionCall2(numeric_le, distance, tolerance));
}

/* The types of the three arguments, looked up once for each call site. */
static const Oid *
argument_types(FunctionCallInfo fcinfo)
{
	FmgrInfo *function = fcinfo->flinfo;

	if (function->fn_extra == NULL)
	{
		Oid *types = MemoryContextAlloc(function->fn_mcxt, 3 * sizeof(Oid));

		for (int i = 0; i < 3; i++)
			types[i] = getBaseType(get_fn_expr_argtype(function, i));
		function->fn_extra = types;
	}
	return function->fn_extra;
}

/* within(a, b, tolerance).  An infinite date or timestamp is not within any tolerance. */
Datum
pushidx_within(PG_FUNCTION_ARGS)
{
	const Oid *types = argument_types(fcinfo);
	TypedValue a = {types[0], PG_GETARG_DATUM(0)};
	TypedValue b = {types[1], PG_GETARG_DATUM(1)};
	TypedValue tolerance = {types[2], PG_GETARG_DATUM(2)};
	Kind kind = choose_arithmetic(a.type, b.type, tolerance.type);

	if (kind == KIND_FLOAT)
		PG_RETURN_BOOL(fabs(as_float(a) - as_float(b)) <= as_float(tolerance));
	if (kind == KIND_NUMERIC)
		PG_RETURN_BOOL(numerics_within(as_numeric(a), as_numeric(b), tolerance.value));
	if (kind == KIND_DATETIME && (is_infinite(a) || is_infinite(b)))
		PG_RETURN_BOOL(false);
	PG_RETURN_BOOL(
		integers_within(as_integer(a), as_integer(b), whole_tolerance(tolerance, a.type)));
}

/*
 * Convert a limit to the operand's own type, clamping it to the type's range.  float_as() and
 * numeric_as() do the same.  Rounding to the nearest is safe in both directions, as it moves no
 * limit past a value of that type.
 */
static Datum
integer_as(int64 limit, Oid type)
{
	if (type == INT2OID)
		return Int16GetDatum((int16) Max(Min(limit, PG_INT16_MAX), PG_INT16_MIN));
	if (type == INT4OID)
		return Int32GetDatum((int32) Max(Min(limit, PG_INT32_MAX), PG_INT32_MIN));
	if (type == DATEOID && !IS_VALID_DATE(limit))
		return DateADTGetDatum(limit < 0 ? DATEVAL_NOBEGIN : DATEVAL_NOEND);
	if (type == DATEOID)
		return DateADTGetDatum((DateADT) limit);
	if (type != INT8OID && !IS_VALID_TIMESTAMP(limit))
		return TimestampGetDatum(limit < 0 ? DT_NOBEGIN : DT_NOEND);
	return Int64GetDatum(limit);
}

static Datum
float_as(double limit, Oid type)
{
	if (type == FLOAT8OID)
		return Float8GetDatum(limit);
	if (type == FLOAT4OID)
		return Float4GetDatum((float) limit);
	if (type == NUMERICOID)
		return DirectFunctionCall1(float8_numeric, Float8GetDatum(limit));
	if (!FLOAT8_FITS_IN_INT64(rint(limit)))
		return integer_as(limit < 0 ? PG_INT64_MIN : PG_INT64_MAX, type);
	return integer_as((int64) rint(limit), type);
}

static Datum
numeric_as(Datum limit, Oid type)
{
	if (type == NUMERICOID)
		return limit;
	if (DatumGetBool(DirectFunctionCall2(numeric_ge, limit,
										 NumericGetDatum(int64_to_numeric(PG_INT64_MAX)))))
		return integer_as(PG_INT64_MAX, type);
	if (DatumGetBool(DirectFunctionCall2(numeric_le, limit,
										 NumericGetDatum(int64_to_numeric(PG_INT64_MIN)))))
		return integer_as(PG_INT64_MIN, type);
	return integer_as(DatumGetInt64(DirectFunctionCall1(numeric_int8, limit)), type);
}

/*
 * Return, in the given type, a lower limit (direction -1) or an upper limit (direction 1) on the
 * values that are within the tolerance of the centre.  A limit that comes out as NaN, such as
 * infinity less infinity, is no limit.
 */
Datum
within_limit(TypedValue centre, TypedValue tolerance, Oid type, int direction)
{
	Kind kind = choose_arithmetic(type, centre.type, tolerance.type);

	if (kind == KIND_FLOAT)
	{
		double middle = as_float(centre);
		double reach = as_float(tolerance);
		double slack = (fabs(middle) + fabs(reach)) * FLOAT_SLACK + DBL_MIN;
		double limit = middle + direction * (reach + slack);

		return float_as(isnan(limit) ? direction * (double) INFINITY : limit, type);
	}
	if (kind == KIND_NUMERIC)
	{
		Datum limit = DirectFunctionCall2(direction < 0 ? numeric_sub : numeric_add,
										  as_numeric(centre), tolerance.value);

		if (numeric_is_nan(DatumGetNumeric(limit)))
			return float_as(direction * (double) INFINITY, type);
		return numeric_as(limit, type);
	}
	return integer_as(
		add_saturating(as_integer(centre), direction * whole_tolerance(tolerance, type)), type);
}

/*
 * The body of within_lower() and within_upper().  Their third argument only gives the result's
 * type.
 */
static Datum
return_limit(FunctionCallInfo fcinfo, int direction)
{
	const Oid *types = argument_types(fcinfo);

	if (PG_ARGISNULL(0) || PG_ARGISNULL(1))
		PG_RETURN_NULL();

	/* Refuse a domain as the result's type, since the result would not be checked against it. */
	(void) choose_arithmetic(get_fn_expr_rettype(fcinfo->flinfo), types[0], types[1]);
	return within_limit((TypedValue){types[0], PG_GETARG_DATUM(0)},
						(TypedValue){types[1], PG_GETARG_DATUM(1)}, types[2], direction);
}

Datum
pushidx_within_lower(PG_FUNCTION_ARGS)
{
	return return_limit(fcinfo, -1);
}

Datum
pushidx_within_upper(PG_FUNCTION_ARGS)
{
	return return_limit(fcinfo, 1);
}

/*
 * Predicate.uncast: take off a cast that the parser could have added, whether or not it is written
 * out, as it is in a restored view.  A cast to real is implicit too, but it rounds, so it stays.
 */
static Node *
uncast(Node *operand)
{
	FuncExpr *cast = (FuncExpr *) operand;
	Oid source;
	Oid implicit;

	if (!IsA(cast, FuncExpr) || cast->funcid >= FirstUnpinnedObjectId ||
		list_length(cast->args) != 1)
		return operand;
	source = getBaseType(exprType(linitial(cast->args)));
	if (kind_of(source) > KIND_FLOAT || kind_of(cast->funcresulttype) > KIND_FLOAT ||
		cast->funcresulttype == FLOAT4OID ||
		find_coercion_pathway(cast->funcresulttype, source, COERCION_IMPLICIT, &implicit) !=
			COERCION_PATH_FUNC)
		return operand;
	return cast->funcid == implicit ? linitial(cast->args) : operand;
}

/* Return the comparison of the column with a call of within_lower() or within_upper(). */
static Expr *
imply_limit(const Match *match, Oid type, const char *function, int strategy)
{
	Oid family = lookup_type_cache(type, TYPECACHE_BTREE_OPFAMILY)->btree_opf;
	List *args = list_make3(match->other, match->threshold, makeNullConst(type, -1, InvalidOid));

	return support_condition(match, get_opfamily_member(family, type, type, strategy),
							 support_call(match, function, type, args));
}

/* Predicate.imply for within(): the column lies between two limits. */
static List *
imply(const Match *match)
{
	Oid type = getBaseType(exprType(match->column));

	if (kind_of(type) == KIND_OTHER)
		return NIL;
	return list_make2(imply_limit(match, type, "within_lower", BTGreaterEqualStrategyNumber),
					  imply_limit(match, type, "within_upper", BTLessEqualStrategyNumber));
}

Datum
pushidx_within_support(PG_FUNCTION_ARGS)
{
	static const Predicate within = {imply, 0.005, uncast, "within_mixed"};

	PG_RETURN_POINTER(support_answer(&within, (Node *) PG_GETARG_POINTER(0)));
}
