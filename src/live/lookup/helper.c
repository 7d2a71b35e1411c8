/*
 * helper.c
 *	  Replacing a call of an SQL function that reads tables with a condition on its arguments.
 *
 * The body is parsed and evaluated as the function itself would be: after the check for EXECUTE,
 * as its owner if it is SECURITY DEFINER, and under its SET clauses.  The caller must gain nothing
 * that calling the function would not give:
 *
 * - No expression of the caller's runs with the owner's privileges.  An argument enters the body
 *   only as a constant, or as a Var that stands in for it.
 * - What is left of the body will run as the caller, so it must need neither the owner's privileges
 *   nor the function's settings, and must not be able to quote its constants in an error.
 * - The body now reads the rows for all arguments, and an error may concern a row that no call
 *   would have reached.  So an error is discarded, and the function is left to be called.
 * - The constants must not be shown; see HelperCall.as_other_role.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/objectaccess.h"
#include "catalog/pg_language.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "executor/functions.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/analyze.h"
#include "parser/parser.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/syscache.h"

#include "base/attempt.h"
#include "base/compat.h"
#include "base/expr.h"
#include "live/catalog/catalog.h"
#include "live/lookup/helper.h"
#include "live/lookup/scalar.h"
#include "live/sandbox/trust.h"

/* The context of enter_arguments(). */
typedef struct Entering
{
	List *args;
	Index depth; /* how many subqueries surround the current node */
} Entering;

/* Is the node a call of a user's SQL function that returns one boolean? */
bool
helper_is_candidate(Node *node)
{
	const FuncExpr *call = (const FuncExpr *) node;

	return IsA(node, FuncExpr) && call->funcresulttype == BOOLOID && !call->funcretset &&
		   !catalog_is_builtin(call->funcid) &&
		   GetSysCacheOid1(PROCOID, Anum_pg_proc_prolang, ObjectIdGetDatum(call->funcid)) ==
			   SQLlanguageId;
}

/* Return the one statement of a function's body, or NULL if it has more, or is not a query. */
static Query *
parse_body(HeapTuple function, FuncExpr *call)
{
	bool isnull;
	Datum body = SysCacheGetAttr(PROCOID, function, Anum_pg_proc_prosqlbody, &isnull);
	const char *source;
	List *statements;

	if (!isnull)
	{
		Node *stored = stringToNode(TextDatumGetCString(body));

		statements = IsA(stored, List) ? linitial((List *) stored) : list_make1(stored);
		return list_length(statements) == 1 ? linitial_node(Query, statements) : NULL;
	}
	source = TextDatumGetCString(SysCacheGetAttr(PROCOID, function, Anum_pg_proc_prosrc, &isnull));
	statements = raw_parser(source, RAW_PARSE_DEFAULT);
	if (list_length(statements) != 1 || !IsA(linitial_node(RawStmt, statements)->stmt, SelectStmt))
		return NULL;
	return parse_analyze_withcb(
		linitial(statements), source, (ParserSetupHook) sql_fn_parser_setup,
		prepare_sql_fn_parse_info(function, (Node *) call, call->inputcollid), NULL);
}

/*
 * Return a body as a boolean expression, or NULL if it is not one.  A query with a FROM or the like
 * becomes a scalar subquery.  Where the function would take the first of several rows, that
 * subquery raises an error or stays as it is, and either way the call is not inlined.
 */
static Node *
body_expression(Query *query)
{
	SubLink *link = makeNode(SubLink);
	Node *value;

	if (query == NULL || query->commandType != CMD_SELECT || query->hasModifyingCTE ||
		query->hasTargetSRFs || ExecCleanTargetListLength(query->targetList) != 1)
		return NULL;
	link->subLinkType = EXPR_SUBLINK;
	link->subselect = (Node *) query;
	if (exprType((Node *) link) != BOOLOID)
		return NULL;
	value = scalar_unwrap((Node *) link);
	return value != NULL ? value : (Node *) link;
}

/* Mutator that replaces each parameter with its constant, or with a Var that has its number. */
static Node *
enter_arguments(Node *node, void *context)
{
	Entering *entering = context;
	const Param *param = (const Param *) node;

	if (node == NULL)
		return NULL;
	if (IsA(node, Param) && param->paramkind == PARAM_EXTERN)
	{
		Const *constant = list_nth(entering->args, param->paramid - 1);

		if (!IsA(constant, Const))
			return (Node *) makeVar(1, param->paramid, param->paramtype, param->paramtypmod,
									param->paramcollid, entering->depth);
		return (Node *) makeConst(param->paramtype, param->paramtypmod, param->paramcollid,
								  constant->constlen, constant->constvalue, constant->constisnull,
								  constant->constbyval);
	}
	if (!IsA(node, Query))
		return expression_tree_mutator(node, enter_arguments, context);

	entering->depth++;
	node = (Node *) query_tree_mutator((Query *) node, enter_arguments, context, 0);
	entering->depth--;
	return node;
}

/* Mutator that puts the arguments in place of their Vars, in a tree without subqueries. */
static Node *
restore_arguments(Node *node, void *args)
{
	if (node != NULL && IsA(node, Var))
		return copyObjectImpl(list_nth(args, ((Var *) node)->varattno - 1));
	return expression_tree_mutator(node, restore_arguments, args);
}

/* Mutator that treats a field of an argument as an argument, since taking it cannot fail. */
static Node *
skip_fields(Node *node, void *context)
{
	const FieldSelect *field = (const FieldSelect *) node;

	if (node != NULL && IsA(node, FieldSelect) && IsA(field->arg, Var))
		return (Node *) makeNullConst(field->resulttype, field->resulttypmod, field->resultcollid);
	return expression_tree_mutator(node, skip_fields, context);
}

/* Return a condition that is like "body", except that it is NULL if any argument is. */
static Node *
make_strict(Node *body, List *args, bool is_qual)
{
	List *tests = NIL;
	Expr *present;
	Expr *called;

	foreach_ptr(Expr, arg, args)
		tests = lappend(tests, expr_null_test(arg, IS_NOT_NULL));
	present = make_ands_explicit(tests);
	called = make_andclause(list_make2(present, body));
	if (is_qual)
		return (Node *) called;
	return (Node *) make_orclause(list_make2(
		called, make_andclause(list_make2(make_notclause(present), makeBoolConst(false, true)))));
}

/* Parse and fold a function's body as its call would run it.  NULL if it is no expression. */
static Node *
fold_body(HelperCall *helper, HeapTuple function)
{
	Form_pg_proc form = (Form_pg_proc) GETSTRUCT(function);
	bool isnull;
	Datum settings = SysCacheGetAttr(PROCOID, function, Anum_pg_proc_proconfig, &isnull);
	int level = NewGUCNestLevel();
	Oid caller;
	int restrictions;
	Node *body;

	/* After an error, the subtransaction's abort puts the role and the settings back. */
	GetUserIdAndSecContext(&caller, &restrictions);
	if (form->prosecdef)
		SetUserIdAndSecContext(form->proowner, restrictions | SECURITY_LOCAL_USERID_CHANGE);
	helper->as_other_role = GetUserId() != caller;
	if (!isnull)
		ProcessGUCArray(DatumGetArrayTypeP(settings), superuser() ? PGC_SUSET : PGC_USERSET,
						PGC_S_SESSION, GUC_ACTION_SAVE);

	body = body_expression(parse_body(function, helper->call));
	if (body != NULL)
		body = helper->fold(enter_arguments(body, &(Entering){helper->call->args}), helper->arg);

	AtEOXact_GUC(true, level);
	SetUserIdAndSecContext(caller, restrictions);
	return body;
}

/* The body of helper_inline()'s subtransaction. */
static void
inline_call(void *arg)
{
	HelperCall *helper = arg;
	FuncExpr *call = helper->call;
	HeapTuple function = SearchSysCacheCopy1(PROCOID, ObjectIdGetDatum(call->funcid));
	Node *body;

	/* The call may have been simplified under another definition of the function. */
	if (!HeapTupleIsValid(function) ||
		((Form_pg_proc) GETSTRUCT(function))->prolang != SQLlanguageId ||
		((Form_pg_proc) GETSTRUCT(function))->pronargs != list_length(call->args))
		return;
	InvokeFunctionExecuteHook(call->funcid);
	body = fold_body(helper, function);
	if (body == NULL || !trust_is_discreet(skip_fields(body, NULL)) ||
		contain_mutable_functions(body))
		return;
	body = restore_arguments(body, call->args);
	helper->result = ((Form_pg_proc) GETSTRUCT(function))->proisstrict
						 ? make_strict(body, call->args, helper->is_qual)
						 : body;
}

/* Did the server raise this error for a cancel, a lock or the like, whatever the rows were? */
static bool
is_interruption(const ErrorData *error)
{
	return error->sqlerrcode == ERRCODE_QUERY_CANCELED ||
		   (strcmp(error->domain, PG_TEXTDOMAIN("postgres")) == 0 &&
			(error->sqlerrcode == ERRCODE_LOCK_NOT_AVAILABLE ||
			 ERRCODE_TO_CATEGORY(error->sqlerrcode) == ERRCODE_TRANSACTION_ROLLBACK));
}

/*
 * Try to inline a call that has passed helper_is_candidate(), and fill in the outcome.  The call's
 * defaults have been added, and those arguments that do not depend on the row are Consts.
 */
void
helper_inline(HelperCall *helper)
{
	Attempt attempt;

	helper->result = NULL;
	if (!compat_may_execute(helper->call->funcid, GetUserId()) ||
		FmgrHookIsNeeded(helper->call->funcid))
		return;
	attempt = attempt_run(inline_call, helper);
	attempt_finish(&attempt);
	if (attempt.error != NULL && is_interruption(attempt.error))
		ReThrowError(attempt.error);
}
