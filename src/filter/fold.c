/*
 * fold.c
 *	  Reducing a filter to an immutable function of the row, or refusing it.
 *
 * Whatever does not depend on the row is evaluated here, once, in the subscriber's
 * session.  Users' SQL functions that do depend on it are left as calls, to be
 * inlined by whoever runs the tree; replacing one then needs no new tree.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/namespace.h"
#include "catalog/pg_language.h"
#include "catalog/pg_proc.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parser.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/regproc.h"
#include "utils/syscache.h"

#include "base/compat.h"
#include "filter/catalog.h"
#include "filter/sandbox.h"
#include "filter/tree.h"

typedef struct Folding
{
	Node *tree;
	bool froze_something;
	bool froze_clock;
} Folding;

static needs_fmgr_hook_type next_needs_fmgr_hook;

/* The planner does not inline a function that a hook wants to see called. */
static bool
keep_call(Oid function)
{
	return !catalog_is_builtin(function) ||
		   (next_needs_fmgr_hook != NULL && next_needs_fmgr_hook(function));
}

static Node *
simplify(Node *tree)
{
	Node *volatile result = NULL;

	next_needs_fmgr_hook = needs_fmgr_hook;
	needs_fmgr_hook = keep_call;
	PG_TRY();
	{
		result = eval_const_expressions(NULL, tree);
	}
	PG_FINALLY();
	{
		needs_fmgr_hook = next_needs_fmgr_hook;
	}
	PG_END_TRY();
	return result;
}

static bool
is_clock(Oid function, void *context)
{
	return function == F_NOW || function == F_TRANSACTION_TIMESTAMP ||
		   function == F_STATEMENT_TIMESTAMP || function == F_CLOCK_TIMESTAMP ||
		   function == F_TIMEOFDAY;
}

static bool
refuse_volatile(Oid function, void *context)
{
	if (func_volatile(function) == PROVOLATILE_VOLATILE && !is_clock(function, NULL))
		ereport(ERROR,
				(errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				 errmsg("a filter cannot call volatile function %s", format_procedure(function)),
				 errhint("Pass its result as a parameter, or mark it STABLE if it is.")));
	return false;
}

static bool
check_frozen_node(Node *node, void *context)
{
	Folding *folding = context;

	if (node == NULL)
		return false;
	(void) check_functions_in_node(node, refuse_volatile, NULL);
	if (check_functions_in_node(node, is_clock, NULL) ||
		(IsA(node, SQLValueFunction) && ((SQLValueFunction *) node)->type != NAMEOID))
		folding->froze_clock = true;
	return expression_tree_walker(node, check_frozen_node, context);
}

/* Does it need the row, or a value that an enclosing CASE or cast supplies? */
static bool
needs_input(Node *node, void *context)
{
	if (node == NULL)
		return false;
	if (IsA(node, Var) || IsA(node, CaseTestExpr))
		return true;
	if (IsA(node, CaseExpr))
		return contain_var_clause(node) || needs_input((Node *) ((CaseExpr *) node)->arg, NULL);
	if (compat_is_json_call(node))
		return contain_var_clause(node);
	if (IsA(node, ArrayCoerceExpr))
		return needs_input((Node *) ((ArrayCoerceExpr *) node)->arg, NULL);
	return expression_tree_walker(node, needs_input, NULL);
}

/* Can it be evaluated by itself?  Some nodes are only parts of their parent. */
static bool
stands_alone(Node *node)
{
	if (IsA(node, List) || IsA(node, CaseWhen) || IsA(node, Const) || compat_is_json_clause(node) ||
		needs_input(node, NULL))
		return false;

	/* A value of an anonymous row type means nothing in another process. */
	return get_typtype(exprType(node)) != TYPTYPE_PSEUDO;
}

static Node *freeze(Node *node, void *context);

static bool
is_constant(Node *node, bool truth)
{
	return IsA(node, Const) && !((Const *) node)->constisnull &&
		   DatumGetBool(((Const *) node)->constvalue) == truth;
}

/* Do not evaluate what the executor would never reach: it is free to raise an error. */
static Node *
freeze_junction(BoolExpr *junction, Folding *folding)
{
	List *args = NIL;
	ListCell *cell;

	foreach(cell, junction->args)
	{
		args = lappend(args, freeze(lfirst(cell), folding));
		if (is_constant(llast(args), junction->boolop == OR_EXPR))
			return llast(args);
	}
	return (Node *) makeBoolExpr(junction->boolop, args, -1);
}

static Node *
freeze_case(CaseExpr *choice, Folding *folding)
{
	ListCell *cell;

	choice = copyObject(choice);
	choice->arg = (Expr *) freeze((Node *) choice->arg, folding);
	foreach(cell, choice->args)
	{
		CaseWhen *when = lfirst(cell);

		when->expr = (Expr *) freeze((Node *) when->expr, folding);
		if (IsA(when->expr, Const) && !is_constant((Node *) when->expr, true))
			continue;
		when->result = (Expr *) freeze((Node *) when->result, folding);
		if (IsA(when->expr, Const))
			return (Node *) choice; /* simplify() will drop the rest */
	}
	choice->defresult = (Expr *) freeze((Node *) choice->defresult, folding);
	return (Node *) choice;
}

static Node *
freeze_parts(Node *node, Folding *folding)
{
	if (is_andclause(node) || is_orclause(node))
		return freeze_junction((BoolExpr *) node, folding);
	if (IsA(node, CaseExpr))
		return freeze_case((CaseExpr *) node, folding);
	return expression_tree_mutator(node, freeze, folding);
}

static Node *
freeze(Node *node, void *context)
{
	Folding *folding = context;
	Expr *inlined;

	if (node == NULL)
		return NULL;
	check_stack_depth();
	if (!stands_alone(node))
		return freeze_parts(node, folding);

	inlined = expression_planner((Expr *) node);
	(void) check_frozen_node((Node *) inlined, folding);
	folding->froze_something = true;
	return (Node *) evaluate_expr(inlined, exprType(node), exprTypmod(node), exprCollation(node));
}

static void
fold(void *arg)
{
	Folding *folding = arg;

	folding->tree = freeze(simplify(folding->tree), folding);
	if (folding->froze_something)
		folding->tree = simplify(folding->tree);
}

static bool
refuse_named_table(Node *node, void *context)
{
	if (node == NULL)
		return false;
	if (IsA(node, RangeVar) && OidIsValid(RangeVarGetRelid((RangeVar *) node, NoLock, true)))
		sandbox_refuse_table(((RangeVar *) node)->relname);
	return raw_expression_tree_walker(node, refuse_named_table, NULL);
}

static bool
refuse_parsed_table(Node *node, void *context)
{
	if (node == NULL)
		return false;
	if (IsA(node, Query))
		return query_tree_walker((Query *) node, refuse_parsed_table, NULL,
								 QTW_EXAMINE_RTES_BEFORE);
	if (!IsA(node, RangeTblEntry))
		return expression_tree_walker(node, refuse_parsed_table, NULL);
	if (((RangeTblEntry *) node)->rtekind == RTE_RELATION)
		sandbox_refuse_table(get_rel_name(((RangeTblEntry *) node)->relid));
	return false;
}

/* The sandbox would catch this later.  An SQL body lets us say so now. */
static void
refuse_tables_in_body(HeapTuple function)
{
	bool isnull;
	Datum body = SysCacheGetAttr(PROCOID, function, Anum_pg_proc_prosqlbody, &isnull);
	ListCell *cell;

	if (!isnull)
	{
		(void) refuse_parsed_table(stringToNode(TextDatumGetCString(body)), NULL);
		return;
	}
	body = SysCacheGetAttr(PROCOID, function, Anum_pg_proc_prosrc, &isnull);
	foreach(cell, raw_parser(TextDatumGetCString(body), RAW_PARSE_DEFAULT))
		if (IsA(lfirst_node(RawStmt, cell)->stmt, SelectStmt))
			(void) refuse_named_table(lfirst_node(RawStmt, cell)->stmt, NULL);
}

static bool
check_row_function(Oid function, void *context)
{
	HeapTuple tuple = SearchSysCache1(PROCOID, ObjectIdGetDatum(function));
	Form_pg_proc form;

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for function %u", function);
	form = (Form_pg_proc) GETSTRUCT(tuple);

	if (form->prolang == SQLlanguageId && !catalog_is_builtin(function))
		refuse_tables_in_body(tuple);
	if (form->provolatile != PROVOLATILE_IMMUTABLE)
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
						errmsg("function %s depends on the row but is not immutable",
							   format_procedure(function)),
						errdetail("Its result could change while the row stays the same."),
						errhint("Cast the other operand to the column's own type, or use an "
								"IMMUTABLE function.")));
	if (isAnyTempNamespace(form->pronamespace))
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
						errmsg("function %s is temporary", format_procedure(function)),
						errhint("Create it in an ordinary schema.")));
	ReleaseSysCache(tuple);
	return false;
}

static bool
collect_column_types(Node *node, void *context)
{
	List **types = context;

	if (node == NULL)
		return false;
	if (IsA(node, Var))
		*types = catalog_types_within(*types, exprType(node));
	return expression_tree_walker(node, collect_column_types, context);
}

/* Only a column stops ALTER TYPE from changing a row type under a value that we hold. */
static void
check_row_value(Oid type, Node *tree)
{
	List *column_types = NIL;
	ListCell *cell;

	(void) collect_column_types(tree, &column_types);
	foreach(cell, catalog_types_within(NIL, type))
		if (type_is_rowtype(lfirst_oid(cell)) && !list_member_oid(column_types, lfirst_oid(cell)))
			ereport(ERROR,
					(errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
					 errmsg("a filter cannot hold a value of type %s", format_type_be(type)),
					 errdetail("A row value must have the type of a column in the filter."),
					 errhint("Cast it to the column's type, or compare the fields one by one.")));
}

static bool
check_row_node(Node *node, void *tree)
{
	if (node == NULL)
		return false;
	if (tree_node_fixes_row_layout(node))
		check_row_value(exprType(node), tree);
	(void) check_functions_in_node(node, check_row_function, NULL);
	return expression_tree_walker(node, check_row_node, tree);
}

Node *
tree_fold(Node *tree)
{
	Folding folding = {tree};

	sandbox_run_inline(fold, &folding);
	tree = folding.tree;

	(void) check_row_node(tree, tree);
	if (contain_mutable_functions(tree))
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
						errmsg("what depends on the row in a filter must be immutable"),
						errhint("Use only what an index expression could.")));
	if (folding.froze_clock)
		ereport(NOTICE, (errmsg("the filter's clock is read once, now, and does not advance"),
						 errhint("Subscribe again to move the time window.")));
	return tree;
}
