/*
 * expr.h
 *	  Making and reading expression nodes, where the server has no function for that.
 */
#ifndef PUSHIDX_BASE_EXPR_H
#define PUSHIDX_BASE_EXPR_H

#include "nodes/primnodes.h"

/* "lesser < greater" if it is strict, and otherwise "lesser <= greater". */
typedef struct Inequality
{
	Node *lesser;
	Node *greater;
	bool strict;
} Inequality;

extern Expr *expr_boolean_test(Expr *arg, BoolTestType type);
extern Expr *expr_null_test(Expr *arg, NullTestType type);
extern Param *expr_param(ParamKind kind, int id, const Node *like);
extern Expr *expr_call(Oid function, List *args);
extern ScalarArrayOpExpr *expr_any(Oid opno, Oid collation, Node *left, Const *array);

extern Oid expr_read_call(const Node *node, List **args);
extern bool expr_read_inequality(Node *clause, Inequality *inequality);

#endif /* PUSHIDX_BASE_EXPR_H */
