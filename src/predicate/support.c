/*
 * support.c
 *	  The planner support that overlap(), within() and near() have in common.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "nodes/pathnodes.h"
#include "optimizer/optimizer.h"
#include "utils/lsyscache.h"

#include "base/compat.h"
#include "base/sqlcall.h"
#include "predicate/support.h"

/*
 * Return a call of one of our internal SQL functions, or its result if all arguments are constants.
 */
Node *
support_call(const Match *match, const char *name, Oid type, List *args)
{
	Oid collation = type_is_collatable(type) ? match->collation : InvalidOid;
	Node *call = (Node *) makeFuncExpr(sql_function(name), type, args, collation, match->collation,
									   COERCE_EXPLICIT_CALL);

	foreach_ptr(Node, arg, args)
		if (!IsA(arg, Const))
			return call;
	return eval_const_expressions(NULL, call);
}

/* Return the condition "column operator value". */
Expr *
support_condition(const Match *match, Oid opno, Node *value)
{
	return make_opclause(opno, BOOLOID, false, (Expr *) match->column, (Expr *) value, InvalidOid,
						 match->collation);
}

static Match
match_from(Oid collation, List *args, int side)
{
	return (Match){collation, list_nth(args, side), list_nth(args, 1 - side), lthird(args)};
}

/* Return the call with the widening casts taken off its columns, or NULL if it has none. */
static Node *
simplify(const Predicate *predicate, const FuncExpr *call)
{
	List *args = list_copy(call->args);
	FuncExpr *simpler;

	for (int side = 0; side < 2; side++)
		if (contain_var_clause(list_nth(args, side)))
			lfirst(list_nth_cell(args, side)) = predicate->uncast(list_nth(args, side));
	if (linitial(args) == linitial(call->args) && lsecond(args) == lsecond(call->args))
		return NULL;

	simpler = memcpy(palloc(sizeof(FuncExpr)), call, sizeof(FuncExpr));
	simpler->funcid = sql_function(predicate->uncast_function);
	simpler->args = args;
	return (Node *) simpler;
}

/*
 * Do two collations agree on which strings are equal?  All deterministic collations do.  Our
 * predicates compare text only for equality, so the order does not matter.
 */
static bool
collations_agree(Oid a, Oid b)
{
	return a == b || (OidIsValid(a) && OidIsValid(b) && get_collation_isdeterministic(a) &&
					  get_collation_isdeterministic(b));
}

/*
 * Return the lossy index conditions that a call implies, or NIL if the index cannot use them all.
 */
static List *
index_conditions(const Predicate *predicate, SupportRequestIndexCondition *request)
{
	FuncExpr *call = (FuncExpr *) request->node;
	List *conditions;
	Match match;

	if (!IsA(call, FuncExpr) || request->indexarg > 1 ||
		!collations_agree(call->inputcollid, request->indexcollation))
		return NIL;
	match = match_from(request->indexcollation, call->args, request->indexarg);
	match.request = request;
	if (!is_pseudo_constant_for_index(request->root, match.other, request->index) ||
		!is_pseudo_constant_for_index(request->root, match.threshold, request->index))
		return NIL;

	conditions = predicate->imply(&match);
	foreach_ptr(OpExpr, condition, conditions)
		if (!op_in_opfamily(condition->opno, request->opfamily))
			return NIL;
	request->lossy = true;
	return conditions;
}

/*
 * Estimate a call's selectivity as that of the conditions that it implies, if the other operand and
 * the threshold refer to no column.  Otherwise return the predicate's default.
 */
static Selectivity
estimate(const Predicate *predicate, const SupportRequestSelectivity *request)
{
	for (int side = 0; side < 2 && !request->is_join; side++)
	{
		Match match = match_from(request->inputcollid, request->args, side);
		List *conditions;

		if (contain_var_clause(match.other) || contain_var_clause(match.threshold))
			continue;
		if ((conditions = predicate->imply(&match)) != NIL)
			return clauselist_selectivity(request->root, conditions, request->varRelid,
										  request->jointype, request->sjinfo);
	}
	return predicate->selectivity;
}

/* Answer one of the planner's requests to a support function, or return NULL. */
Node *
support_answer(const Predicate *predicate, Node *request)
{
	if (IsA(request, SupportRequestSimplify) && predicate->uncast != NULL)
		return simplify(predicate, ((SupportRequestSimplify *) request)->fcall);
	if (IsA(request, SupportRequestIndexCondition))
		return (Node *) index_conditions(predicate, (SupportRequestIndexCondition *) request);
	if (IsA(request, SupportRequestSelectivity))
	{
		SupportRequestSelectivity *asked = (SupportRequestSelectivity *) request;

		asked->selectivity = estimate(predicate, asked);
		return request;
	}
	return NULL;
}
