/*
 * advice.c
 *	  Which indexes a rule's upkeep needs, and whether they are there.
 *
 * A changed row is matched against the other side, so each side needs an index.  This file finds
 * the comparisons that one could serve, and pushidx.rule_index() knows the indexes.  The answer
 * shapes notices and plans, never a result.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "nodes/supportnodes.h"
#include "optimizer/optimizer.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

#include "rule/advice.h"
#include "rule/script.h"

typedef struct Need
{
	bool served;
	List *statements; /* Strings that would serve it; if NIL too, no index can */
} Need;

PG_FUNCTION_INFO_V1(pushidx_rule_parts);

static bool
is_hopeless(Need need)
{
	return !need.served && need.statements == NIL;
}

static bool
reads_only(const Definition *definition, RuleSide side, Node *expr)
{
	return bms_equal(pull_varnos(NULL, expr), bms_make_singleton(definition->varnos[side]));
}

/* For an operator or a match predicate, if its first two arguments are one of each side. */
static Need
need_of_comparison(const Definition *definition, RuleSide side, List *args, Oid operator,
				   const char * predicate)
{
	for (int i = 0; i < 2 && list_length(args) >= 2; i++)
	{
		Node *key = list_nth(args, i);
		ResultRow call = {0};
		Datum result;
		char *statement;

		if (!reads_only(definition, side, key) ||
			!reads_only(definition, 1 - side, list_nth(args, 1 - i)))
			continue;

		/* The planner sees through this. */
		if (IsA(key, RelabelType))
			key = strip_implicit_coercions(key);
		result_add(&call, ObjectIdGetDatum(definition->tables[side]));
		result_add_string(&call, definition_deparse(definition, key, false));
		result_add(&call, ObjectIdGetDatum(getBaseType(exprType(key))));
		result_add(&call, ObjectIdGetDatum(i == 0 ? operator : get_commutator(operator)));
		result_add_string(&call, predicate);
		if ((result = script_call("rule_index", &call)) == 0)
			break;
		statement = TextDatumGetCString(result);
		return statement[0] == '\0' ? (Need){true}
									: (Need){false, list_make1(makeString(statement))};
	}
	return (Need){0};
}

static Need
need_of_operator(const Definition *definition, RuleSide side, Node *expr)
{
	if (!IsA(expr, OpExpr))
		return (Need){0};
	return need_of_comparison(definition, side, ((OpExpr *) expr)->args, ((OpExpr *) expr)->opno,
							  NULL);
}

/* A match predicate's arguments, without the casts that it has the planner take off. */
static List *
planned_arguments(FuncExpr *call)
{
	SupportRequestSimplify request = {T_SupportRequestSimplify, .fcall = call};
	Oid support = get_func_support(call->funcid);
	Node *simpler = NULL;

	if (OidIsValid(support))
		simpler = (Node *) DatumGetPointer(OidFunctionCall1(support, PointerGetDatum(&request)));
	return (simpler != NULL ? castNode(FuncExpr, simpler) : call)->args;
}

static Need need_of_predicate(const Definition *definition, RuleSide side, Node *expr);

/* One index is enough for AND.  OR needs one for each branch. */
static Need
need_of_list(const Definition *definition, RuleSide side, List *args, bool all)
{
	Need total = {all};
	ListCell *cell;

	check_stack_depth();
	foreach(cell, args)
	{
		Need need = need_of_predicate(definition, side, lfirst(cell));

		if (all ? is_hopeless(need) : need.served)
			return need;
		if (all)
			total = (Need){total.served && need.served,
						   list_concat_unique(total.statements, need.statements)};
		else if (is_hopeless(total))
			total = need;
	}
	return total;
}

static Need
need_of_predicate(const Definition *definition, RuleSide side, Node *expr)
{
	if (is_andclause(expr) || is_orclause(expr))
		return need_of_list(definition, side, ((BoolExpr *) expr)->args, is_orclause(expr));
	if (IsA(expr, FuncExpr) && get_func_namespace(((FuncExpr *) expr)->funcid) ==
								   get_namespace_oid(EXTENSION_SCHEMA, false))
		return need_of_comparison(definition, side, planned_arguments((FuncExpr *) expr),
								  InvalidOid, get_func_name(((FuncExpr *) expr)->funcid));

	/* "distance < radius", which only a pushidx index serves. */
	if (IsA(expr, OpExpr) && (get_opcode(((OpExpr *) expr)->opno) == F_FLOAT8LT ||
							  get_opcode(((OpExpr *) expr)->opno) == F_FLOAT8LE))
	{
		Node *distance = linitial(((OpExpr *) expr)->args);

		if (IsA(distance, OpExpr))
			return need_of_comparison(definition, side, ((OpExpr *) distance)->args,
									  ((OpExpr *) distance)->opno, "radius");
	}
	return need_of_operator(definition, side, expr);
}

static Need
need_of_side(const Rule *rule, const Definition *definition, RuleSide side)
{
	Need predicate = need_of_predicate(definition, side, definition->predicate);
	Need distance = need_of_operator(definition, side, definition->distance);

	/* A row can be among the first of src rows that are far from it, so no exact search helps. */
	if (rule->top_k == 0 || (side == SIDE_SRC && !rule->approximate) || is_hopeless(distance))
		return predicate;
	if (rule->approximate && side == SIDE_DST)
		return distance;
	return distance.served || is_hopeless(predicate) ? distance : predicate;
}

void
advice_give(const Rule *rule, const Definition *definition)
{
	List *given = NIL;

	for (RuleSide side = SIDE_SRC; side <= SIDE_DST; side++)
	{
		Need need = need_of_side(rule, definition, side);
		const char *table = get_rel_name(definition->tables[side]);
		ListCell *cell;

		if (is_hopeless(need) && (side == SIDE_SRC || rule->src != rule->dst))
			ereport(NOTICE, (errmsg("rule \"%s\" may scan table \"%s\" when table \"%s\" changes",
									rule->name, table, get_rel_name(definition->tables[1 - side])),
							 errhint("If it is large, add an equality or a match predicate that "
									 "an index can serve.")));
		foreach(cell, list_difference(need.statements, given))
			ereport(NOTICE, (errmsg("rule \"%s\" needs an index on table \"%s\": %s", rule->name,
									table, strVal(lfirst(cell)))));
		given = need.statements;
	}
}

Datum
pushidx_rule_parts(PG_FUNCTION_ARGS)
{
	Oid view = PG_GETARG_OID(0);
	Definition definition;
	ResultRow row = {0};

	if (pg_class_aclcheck(view, GetUserId(), ACL_SELECT) != ACLCHECK_OK)
		aclcheck_error(ACLCHECK_NO_PRIV, OBJECT_VIEW, get_rel_name(view));
	definition = definition_read(view);
	result_add(&row, ObjectIdGetDatum(definition.tables[SIDE_SRC]));
	result_add(&row, ObjectIdGetDatum(definition.tables[SIDE_DST]));
	result_add_string(&row, definition_deparse(&definition, definition.predicate, true));
	result_add_string(&row, definition_deparse(&definition, definition.distance, true));
	for (RuleSide side = SIDE_SRC; side <= SIDE_DST; side++)
		result_add(&row,
				   BoolGetDatum(need_of_predicate(&definition, side, definition.predicate).served));
	for (RuleSide side = SIDE_SRC; side <= SIDE_DST; side++)
		result_add(&row,
				   BoolGetDatum(need_of_operator(&definition, side, definition.distance).served));
	return result_record(fcinfo, &row);
}
