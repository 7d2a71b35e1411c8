/*
 * operators.c
 *	  The distance operators of real[], and similar() with its planner support.
 */
#include "postgres.h"

#include <math.h>

#include "catalog/pg_type.h"
#include "fmgr.h"
#include "nodes/makefuncs.h"
#include "nodes/supportnodes.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

#include "base/compat.h"
#include "vector/math/distance.h"
#include "vector/type/ball.h"
#include "vector/type/vector.h"

PG_FUNCTION_INFO_V1(pushidx_l2_distance);
PG_FUNCTION_INFO_V1(pushidx_cosine_distance);
PG_FUNCTION_INFO_V1(pushidx_negative_inner_product);
PG_FUNCTION_INFO_V1(pushidx_similar);
PG_FUNCTION_INFO_V1(pushidx_similar_support);
PG_FUNCTION_INFO_V1(pushidx_ball);
PG_FUNCTION_INFO_V1(pushidx_in_ball);

/* Return the format of the function's first argument, looked up once for each call site. */
static VectorFormat
declared_format(FunctionCallInfo fcinfo)
{
	FmgrInfo *function = fcinfo->flinfo;

	if (function->fn_extra == NULL)
	{
		Oid *types;
		int ntypes;
		VectorFormat format;

		(void) get_func_signature(function->fn_oid, &types, &ntypes);
		format = vector_format(types[0]);
		function->fn_extra =
			memcpy(MemoryContextAlloc(function->fn_mcxt, sizeof(format)), &format, sizeof(format));
	}
	return *(VectorFormat *) function->fn_extra;
}

/*
 * Apply a measure to the first two arguments.  Their elements are checked only if the result is not
 * finite.
 */
static double
compare(FunctionCallInfo fcinfo, VectorFormat format,
		double (*measure)(const float *, const float *, int))
{
	Vector a = vector_read(PG_GETARG_DATUM(0), format);
	Vector b = vector_read(PG_GETARG_DATUM(1), format);
	double result;

	vector_require_dims(b.dims, a.dims);
	result = measure(a.values, b.values, a.dims);
	if (!isfinite(result))
	{
		vector_require_finite(a);
		vector_require_finite(b);
	}
	return result;
}

Datum
pushidx_l2_distance(PG_FUNCTION_ARGS)
{
	PG_RETURN_FLOAT8(compare(fcinfo, FORMAT_ARRAY, distance_l2));
}

Datum
pushidx_cosine_distance(PG_FUNCTION_ARGS)
{
	PG_RETURN_FLOAT8(1 - compare(fcinfo, FORMAT_ARRAY, distance_similarity));
}

Datum
pushidx_negative_inner_product(PG_FUNCTION_ARGS)
{
	PG_RETURN_FLOAT8(0 - compare(fcinfo, FORMAT_ARRAY, distance_dot));
}

/* similar(a, b, min): is the cosine similarity at least "min"?  False for a zero vector. */
Datum
pushidx_similar(PG_FUNCTION_ARGS)
{
	PG_RETURN_BOOL(compare(fcinfo, declared_format(fcinfo), distance_similarity) >=
				   PG_GETARG_FLOAT8(2));
}

/*
 * Return similar()'s condition for a pushidx index under cosine, or NIL. similar(a, b, min) implies
 * that the cosine distance is at most 1 - min.
 */
static List *
index_condition(SupportRequestIndexCondition *request)
{
	List *args = ((FuncExpr *) request->node)->args;
	Node *one = (Node *) makeConst(FLOAT8OID, -1, InvalidOid, sizeof(float8), Float8GetDatum(1),
								   false, FLOAT8PASSBYVAL);
	Node *radius;
	Expr *condition;

	if (!IsA(request->node, FuncExpr) || request->indexarg > 1 ||
		!OidIsValid(ball_distance_operator(request->index, METRIC_COSINE)))
		return NIL;
	radius = (Node *) makeFuncExpr(F_FLOAT8MI, FLOAT8OID, list_make2(one, lthird(args)), InvalidOid,
								   InvalidOid, COERCE_EXPLICIT_CALL);
	condition = ball_condition(request->root, request->index, list_nth(args, request->indexarg),
							   list_nth(args, 1 - request->indexarg), radius);
	request->lossy = true;
	return condition != NULL ? list_make1(condition) : NIL;
}

/* The planner support function of similar(). */
Datum
pushidx_similar_support(PG_FUNCTION_ARGS)
{
	Node *request = (Node *) PG_GETARG_POINTER(0);

	if (IsA(request, SupportRequestIndexCondition))
		PG_RETURN_POINTER(index_condition((SupportRequestIndexCondition *) request));
	if (IsA(request, SupportRequestSelectivity))
	{
		((SupportRequestSelectivity *) request)->selectivity = BALL_SELECTIVITY;
		PG_RETURN_POINTER(request);
	}
	PG_RETURN_POINTER(NULL);
}

/* ball(centre, radius): pack both into the one value that an index condition can take. */
Datum
pushidx_ball(PG_FUNCTION_ARGS)
{
	Vector centre = vector_read(PG_GETARG_DATUM(0), declared_format(fcinfo));
	Size size = sizeof(Ball) + centre.dims * sizeof(float);
	Ball *ball = palloc(size);

	SET_VARSIZE(ball, size);
	ball->dims = centre.dims;
	ball->radius = PG_GETARG_FLOAT8(1);
	memcpy(ball->centre, centre.values, centre.dims * sizeof(float));
	PG_RETURN_POINTER(ball);
}

/*
 * The function of the operator "vector <@> ball", which means "may lie in".  It is evaluated when a
 * row is rechecked after a concurrent update.  It can pass everything, since the plan keeps the
 * condition that the ball came from.
 */
Datum
pushidx_in_ball(PG_FUNCTION_ARGS)
{
	PG_RETURN_BOOL(true);
}
