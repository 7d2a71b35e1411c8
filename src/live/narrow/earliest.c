/*
 * earliest.c
 *	  Finding the earliest of a table's times that has not passed.
 *
 * A policy may hide a row now and show it later, so this query bypasses the rewriter and the check
 * of privileges.  Its result only sets a timer, and its errors are reported to nobody.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "parser/parse_relation.h"
#include "tcop/tcopprot.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"
#include "utils/typcache.h"

#include "base/compat.h"
#include "live/narrow/earliest.h"

/* Build "SELECT time FROM table WHERE condition AND time >= from ORDER BY time LIMIT 1". */
static Query *
build_query(Oid relid, Node *barrier, Expr *condition, Expr *time, Expr *from)
{
	const TypeCacheEntry *type =
		lookup_type_cache(exprType((Node *) time), TYPECACHE_EQ_OPR | TYPECACHE_LT_OPR);
	Expr *is_ahead = make_opclause(get_negator(type->lt_opr), BOOLOID, false, time, from,
								   InvalidOid, InvalidOid);
	Relation rel = table_open(relid, AccessShareLock);
	ParseState *pstate = make_parsestate(NULL);
	Query *query = makeNode(Query);
	RangeTblRef *reference = makeNode(RangeTblRef);
	TargetEntry *target = makeTargetEntry(time, 1, "time", false);
	SortGroupClause *order = makeNode(SortGroupClause);

	compat_waive_privileges(
		addRangeTableEntryForRelation(pstate, rel, AccessShareLock, NULL, true, true));
	table_close(rel, NoLock);
	if (barrier != NULL)
		linitial_node(RangeTblEntry, pstate->p_rtable)->securityQuals = list_make1(barrier);
	reference->rtindex = 1;
	order->tleSortGroupRef = target->ressortgroupref = 1;
	order->eqop = type->eq_opr;
	order->sortop = type->lt_opr;

	query->commandType = CMD_SELECT;
	compat_adopt_range_table(query, pstate);
	query->jointree = makeFromExpr(list_make1(reference),
								   (Node *) make_andclause(list_make2(condition, is_ahead)));
	query->targetList = list_make1(target);
	query->sortClause = list_make1(order);
	query->limitCount = (Node *) makeConst(INT8OID, -1, InvalidOid, sizeof(int64), Int64GetDatum(1),
										   false, FLOAT8PASSBYVAL);
	query->limitOption = LIMIT_OPTION_COUNT;
	return copyObject(query);
}

/*
 * Return the least value of "time" that is not before "from", among the rows that meet the
 * condition under the active snapshot, or DT_NOEND if there is none.  The table is range table
 * entry 1.  "barrier" is a further condition or NULL, and is applied as a policy would be.  The
 * executor's hooks are bypassed, since this is not a read of the subscriber's.
 */
Timestamp
earliest_find(Oid relid, Node *barrier, Expr *condition, Expr *time, Expr *from,
			  ParamListInfo params)
{
	PlannedStmt *plan =
		pg_plan_query(build_query(relid, barrier, condition, time, from), "", 0, params);
	QueryDesc *query = CreateQueryDesc(plan, "", GetActiveSnapshot(), InvalidSnapshot,
									   None_Receiver, params, NULL, 0);
	Timestamp earliest = DT_NOEND;
	MemoryContext caller;
	TupleTableSlot *slot;
	bool isnull;

	standard_ExecutorStart(query, 0);
	caller = MemoryContextSwitchTo(query->estate->es_query_cxt);
	slot = ExecProcNode(query->planstate);
	if (!TupIsNull(slot))
		earliest = DatumGetTimestamp(slot_getattr(slot, 1, &isnull));
	MemoryContextSwitchTo(caller);
	standard_ExecutorFinish(query);
	standard_ExecutorEnd(query);
	FreeQueryDesc(query);
	return earliest;
}
