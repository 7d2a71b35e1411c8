/*
 * ball.c
 *	  Planning a bound on distance as a condition of a pushidx index.
 */
#include "postgres.h"

#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "commands/defrem.h"
#include "nodes/makefuncs.h"
#include "optimizer/optimizer.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "vector/type/ball.h"
#include "vector/type/vector.h"

/*
 * Return the index's ordering operator, or InvalidOid unless it is a pushidx index for this metric.
 */
Oid
ball_distance_operator(const IndexOptInfo *index, int metric)
{
	if (!index->amcanorderbyop || index->relam != get_index_am_oid(AM_NAME, true))
		return InvalidOid;
	return get_opfamily_member(index->opfamily[0], index->opcintype[0], index->opcintype[0],
							   metric);
}

/*
 * Return the index condition "column <@> ball(centre, radius)", or NULL unless the centre and the
 * radius stay the same throughout a scan.  ball() is looked for in the schema of the operator's
 * function.
 */
Expr *
ball_condition(PlannerInfo *root, IndexOptInfo *index, Node *column, Node *centre, Node *radius)
{
	Oid types[2] = {index->opcintype[0], FLOAT8OID};
	Oid opno = get_opfamily_member(index->opfamily[0], types[0], BYTEAOID, BALL_STRATEGY);
	Oid function;
	Node *ball;

	if (!OidIsValid(opno))
		return NULL;
	function = GetSysCacheOid3(PROCNAMEARGSNSP, Anum_pg_proc_oid, CStringGetDatum("ball"),
							   PointerGetDatum(buildoidvector(types, 2)),
							   ObjectIdGetDatum(get_func_namespace(get_opcode(opno))));
	ball = (Node *) makeFuncExpr(function, BYTEAOID, list_make2(centre, radius), InvalidOid,
								 InvalidOid, COERCE_EXPLICIT_CALL);
	if (!OidIsValid(function) || !is_pseudo_constant_for_index(root, ball, index))
		return NULL;
	return make_opclause(opno, BOOLOID, false, (Expr *) column, (Expr *) ball, InvalidOid,
						 InvalidOid);
}
