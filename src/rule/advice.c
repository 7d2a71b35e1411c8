/*
 * advice.c
 *	  Finding out which indexes a rule needs, and whether they exist.
 *
 * A changed row is matched against the other table, so each of the two needs an index.  This file
 * finds the comparisons that an index could serve, and pushidx_internal.rule_index() looks for the
 * index.  The answer affects NOTICEs and the form of the rule's statements, never a result.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "nodes/supportnodes.h"
#include "optimizer/optimizer.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

#include "base/compat.h"
#include "rule/advice.h"
#include "rule/script.h"

/* Whether an index can find the rows of one side that satisfy an expression. */
typedef struct IndexNeed
{
	bool served;	  /* do the indexes exist? */
	List *statements; /* if not, Strings that create them; NIL if no index can serve */
} IndexNeed;

PG_FUNCTION_INFO_V1(pushidx_rule_parts);

static bool
cannot_be_indexed(IndexNeed need)
{
	return !need.served && need.statements == NIL;
}

/* Does the expression use columns of this side, and of no other? */
static bool
reads_only(const Definition *definition, RuleSide side, Node *expr)
{
	return bms_equal(pull_varnos(NULL, expr), bms_make_singleton(definition->varnos[side]));
}

/*
 * Return the IndexNeed of a comparison whose first two arguments read one side each.  "predicate"
 * is the name of a match predicate, which is a function such as similar() or overlap(), or "radius"
 * for a limit on the distance "operator", or NULL for a plain operator.
 */
static IndexNeed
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

		/* The planner ignores a relabeling when it matches an index. */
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
		return statement[0] == '\0' ? (IndexNeed){true}
									: (IndexNeed){false, list_make1(makeString(statement))};
	}
	return (IndexNeed){0};
}

/* Return the IndexNeed of an operator's call.  For any other expression, no index can serve. */
static IndexNeed
need_of_operator(const Definition *definition, RuleSide side, Node *expr)
{
	if (!IsA(expr, OpExpr))
		return (IndexNeed){0};
	return need_of_comparison(definition, side, ((OpExpr *) expr)->args, ((OpExpr *) expr)->opno,
							  NULL);
}

/* Return a match predicate's arguments, without the casts that its support function removes. */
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

static IndexNeed need_of_predicate(const Definition *definition, RuleSide side, Node *expr);

/*
 * Return the IndexNeed of an AND, for which one index is enough; or if "all", of an OR, which needs
 * an index for each branch.
 */
static IndexNeed
need_of_list(const Definition *definition, RuleSide side, List *args, bool all)
{
	IndexNeed total = {all};

	check_stack_depth();
	foreach_ptr(Node, arg, args)
	{
		IndexNeed need = need_of_predicate(definition, side, arg);

		if (all ? cannot_be_indexed(need) : need.served)
			return need;
		if (all)
			total = (IndexNeed){total.served && need.served,
								list_concat_unique(total.statements, need.statements)};
		else if (cannot_be_indexed(total))
			total = need;
	}
	return total;
}

/* Return what it takes to find the rows of "side" that satisfy a boolean expression. */
static IndexNeed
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

/*
 * Return the IndexNeed of one side.  It comes from the rule's predicate, unless the rule has top_k
 * and an index that orders by the distance is the better choice.
 */
static IndexNeed
need_of_side(const Rule *rule, const Definition *definition, RuleSide side)
{
	IndexNeed predicate = need_of_predicate(definition, side, definition->predicate);
	IndexNeed distance = need_of_operator(definition, side, definition->distance);

	/* A dst row can be in the top_k of a distant src row, so no exact search of src helps. */
	if (rule->top_k == 0 || (side == SIDE_SRC && !rule->approximate) || cannot_be_indexed(distance))
		return predicate;
	if (rule->approximate && side == SIDE_DST)
		return distance;
	return distance.served || cannot_be_indexed(predicate) ? distance : predicate;
}

/*
 * Raise a NOTICE for each index that the rule lacks, and for each table that the rule may have to
 * scan because no index could serve.
 */
void
advice_give(const Rule *rule, const Definition *definition)
{
	List *given = NIL;

	for (RuleSide side = SIDE_SRC; side <= SIDE_DST; side++)
	{
		IndexNeed need = need_of_side(rule, definition, side);
		const char *table = get_rel_name(definition->tables[side]);

		if (cannot_be_indexed(need) && (side == SIDE_SRC || rule->src != rule->dst))
			ereport(NOTICE, (errmsg("rule \"%s\" may scan table \"%s\" when table \"%s\" changes",
									rule->name, table, get_rel_name(definition->tables[1 - side])),
							 errhint("If it is large, add an equality or a match predicate that "
									 "an index can serve.")));
		foreach_ptr(String, statement, list_difference(need.statements, given))
			ereport(NOTICE, (errmsg("rule \"%s\" needs an index on table \"%s\": %s", rule->name,
									table, strVal(statement))));
		given = need.statements;
	}
}

/*
 * pushidx_internal.rule_parts(definition): return a rule's tables and the text of its expressions,
 * and for each side whether an index serves the predicate, and whether an index serves the
 * distance.
 */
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
