/*
 * expr.c
 *	  Making and reading expression nodes, where the server has no function for that.
 */
#include "postgres.h"

#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

#include "base/expr.h"

/* Make "arg IS TRUE" or the like. */
Expr *
expr_boolean_test(Expr *arg, BoolTestType type)
{
	BooleanTest *test = makeNode(BooleanTest);

	test->arg = arg;
	test->booltesttype = type;
	test->location = -1;
	return (Expr *) test;
}

/* Make "arg IS NULL" or "arg IS NOT NULL".  Of a row value, this does not test the fields. */
Expr *
expr_null_test(Expr *arg, NullTestType type)
{
	NullTest *test = makeNode(NullTest);

	test->arg = arg;
	test->nulltesttype = type;
	test->location = -1;
	return (Expr *) test;
}

/* Make a Param that has the type, the modifier and the collation of an expression. */
Param *
expr_param(ParamKind kind, int id, const Node *like)
{
	Param *param = makeNode(Param);

	param->paramkind = kind;
	param->paramid = id;
	param->paramtype = exprType(like);
	param->paramtypmod = exprTypmod(like);
	param->paramcollid = exprCollation(like);
	param->location = -1;
	return param;
}

/* Make a call of a function that is not polymorphic and has no use for a collation. */
Expr *
expr_call(Oid function, List *args)
{
	return (Expr *) makeFuncExpr(function, get_func_rettype(function), args, InvalidOid, InvalidOid,
								 COERCE_EXPLICIT_CALL);
}

/* Make "left operator ANY (array)". */
ScalarArrayOpExpr *
expr_any(Oid opno, Oid collation, Node *left, Const *array)
{
	ScalarArrayOpExpr *any = makeNode(ScalarArrayOpExpr);

	any->opno = opno;
	any->opfuncid = get_opcode(opno);
	any->useOr = true;
	any->inputcollid = collation;
	any->args = list_make2(left, array);
	any->location = -1;
	return any;
}

/* Return the function of a plain call or an operator, and set *args.  Otherwise it is invalid. */
Oid
expr_read_call(const Node *node, List **args)
{
	*args = NIL;
	if (IsA(node, FuncExpr))
	{
		*args = ((const FuncExpr *) node)->args;
		return ((const FuncExpr *) node)->funcid;
	}
	if (!IsA(node, OpExpr))
		return InvalidOid;
	*args = ((const OpExpr *) node)->args;
	return get_opcode(((const OpExpr *) node)->opno);
}

/*
 * Describe a clause in *inequality.  Returns false unless the clause is <, <=, > or >=, with a
 * float8 on one side and a float4 or float8 on the other.
 */
bool
expr_read_inequality(Node *clause, Inequality *inequality)
{
	Oid function = is_opclause(clause) ? get_opcode(((OpExpr *) clause)->opno) : InvalidOid;
	bool lt = function == F_FLOAT8LT || function == F_FLOAT84LT || function == F_FLOAT48LT;
	bool le = function == F_FLOAT8LE || function == F_FLOAT84LE || function == F_FLOAT48LE;
	bool gt = function == F_FLOAT8GT || function == F_FLOAT84GT || function == F_FLOAT48GT;
	bool ge = function == F_FLOAT8GE || function == F_FLOAT84GE || function == F_FLOAT48GE;

	if (lt || le)
		*inequality = (Inequality){get_leftop(clause), get_rightop(clause), lt};
	else if (gt || ge)
		*inequality = (Inequality){get_rightop(clause), get_leftop(clause), gt};
	return lt || le || gt || ge;
}
