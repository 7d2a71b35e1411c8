/*
 * fold.c
 *	  Evaluating the parts of a filter or policy that do not depend on the row.
 *
 * This is done as the subscriber, in two passes over the largest such parts.  Freezing, which
 * is for filters alone, fixes for good those that read no table.  Resolving evaluates all that
 * is left, and is repeated whenever the result may have changed.
 *
 * Users' immutable SQL functions of the row are left as calls by freezing, to be inlined by
 * whoever runs the tree; replacing one then needs no new tree.
 */
#include "postgres.h"

#include "catalog/pg_proc.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "rewrite/rewriteManip.h"
#include "utils/lsyscache.h"
#include "utils/regproc.h"

#include "base/compat.h"
#include "live/catalog/catalog.h"
#include "live/filter/fold.h"
#include "live/filter/portable.h"
#include "live/filter/subquery.h"
#include "live/filter/tree.h"
#include "live/sandbox/sandbox.h"

typedef struct Folding
{
	Node *tree;
	FoldStages stages;
	bool changed;
	Recording *recording; /* NULL while freezing */

	List *frozen; /* a Const for each part, or NULL for one that reads a table */
	bool replay;
	int replayed;
	bool froze_clock;
} Folding;

static Node *fold_node(Node *node, void *context);

static bool
refuse_volatile_function(Oid function, void *context)
{
	if (func_volatile(function) == PROVOLATILE_VOLATILE)
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
						errmsg("a filter or policy cannot call volatile function %s",
							   format_procedure(function)),
						errhint("Pass its result as a parameter, or mark it STABLE if it is.")));
	return false;
}

static bool
refuse_volatile(Node *node, void *context)
{
	if (node == NULL)
		return false;
	if (IsA(node, TableSampleClause) || (IsA(node, Query) && ((Query *) node)->rowMarks != NIL))
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
						errmsg("a subquery cannot sample or lock rows"),
						errhint("Leave out TABLESAMPLE and FOR UPDATE.")));
	if (IsA(node, Query))
		return query_tree_walker((Query *) node, refuse_volatile, NULL, 0);
	if (!calls_node_is_clock(node))
		(void) check_functions_in_node(node, refuse_volatile_function, NULL);
	return expression_tree_walker(node, refuse_volatile, NULL);
}

/* Does it need the row, or a value that an enclosing CASE, cast or subquery supplies? */
static bool
needs_input(Node *node, void *within_subquery)
{
	if (node == NULL)
		return false;
	if (IsA(node, Var) || IsA(node, CaseTestExpr))
		return true;
	if (IsA(node, Param))
		return within_subquery == NULL;
	if (IsA(node, SubLink))
		return contain_vars_of_level(node, 0) || needs_input(((SubLink *) node)->testexpr, node);
	if (IsA(node, CaseExpr))
		return contain_vars_of_level(node, 0) ||
			   needs_input((Node *) ((CaseExpr *) node)->arg, within_subquery);
	if (compat_is_json_call(node))
		return contain_vars_of_level(node, 0);
	if (IsA(node, ArrayCoerceExpr))
		return needs_input((Node *) ((ArrayCoerceExpr *) node)->arg, within_subquery);
	return expression_tree_walker(node, needs_input, within_subquery);
}

/* Can it be evaluated by itself?  Some nodes are only parts of their parent. */
static bool
stands_alone(Node *node)
{
	if (IsA(node, List) || IsA(node, CaseWhen) || IsA(node, Const) || IsA(node, Query) ||
		compat_is_json_clause(node) || needs_input(node, NULL))
		return false;

	/* A value of an anonymous row type means nothing in another process. */
	return get_typtype(exprType(node)) != TYPTYPE_PSEUDO;
}

static bool
is_constant(Node *node, bool truth)
{
	return IsA(node, Const) && !((Const *) node)->constisnull &&
		   DatumGetBool(((Const *) node)->constvalue) == truth;
}

/* Do not evaluate what the executor would never reach: it is free to raise an error. */
static Node *
fold_and_or(BoolExpr *junction, Folding *folding)
{
	List *args = NIL;
	ListCell *cell;

	foreach(cell, junction->args)
	{
		args = lappend(args, fold_node(lfirst(cell), folding));
		if (is_constant(llast(args), junction->boolop == OR_EXPR))
			return llast(args);
	}
	return (Node *) makeBoolExpr(junction->boolop, args, -1);
}

static Node *
fold_case(CaseExpr *choice, Folding *folding)
{
	ListCell *cell;

	choice = copyObject(choice);
	choice->arg = (Expr *) fold_node((Node *) choice->arg, folding);
	foreach(cell, choice->args)
	{
		CaseWhen *when = lfirst(cell);

		when->expr = (Expr *) fold_node((Node *) when->expr, folding);
		if (IsA(when->expr, Const) && !is_constant((Node *) when->expr, true))
			continue;
		when->result = (Expr *) fold_node((Node *) when->result, folding);
		if (IsA(when->expr, Const))
			return (Node *) choice; /* tree_simplify() will drop the rest */
	}
	choice->defresult = (Expr *) fold_node((Node *) choice->defresult, folding);
	return (Node *) choice;
}

/* Replace the node that the argument points to.  Only here may tables be read. */
static void
evaluate_node(void *arg)
{
	Node **node = arg;

	sandbox_allow_tables(true);
	if (!stands_alone(*node))
		*node = subquery_expand(castNode(SubLink, *node));
	else if (checkExprHasSubLink(*node))
		*node = subquery_evaluate(*node);
	else
		*node = (Node *) evaluate_expr((Expr *) *node, exprType(*node), exprTypmod(*node),
									   exprCollation(*node));
	sandbox_allow_tables(false);
}

static Node *
evaluate_recording(Node *node, Recording *recording)
{
	node = eval_const_expressions(NULL, node);
	(void) refuse_volatile(node, NULL);
	calls_note_tree(&recording->calls, node);
	if (!IsA(node, Const))
		reads_record(recording, evaluate_node, &node);
	return node;
}

static void
report_changed(void)
{
	ereport(ERROR, (errcode(ERRCODE_INVALID_OBJECT_DEFINITION),
					errmsg("a function or type that the filter uses has changed"),
					errhint("Subscribe again.")));
}

/* The value of a part that stands alone, or NULL if it reads a table. */
static Const *
freeze_node(Node *node, Folding *folding)
{
	Recording recording = {0};
	Const *value;

	if (!folding->replay)
	{
		value = castNode(Const, evaluate_recording(node, &recording));
		if (recording.reads != NIL)
			value = NULL;
		folding->froze_clock |= value != NULL && calls_read_clock(&recording.calls, false);
		folding->frozen = lappend(folding->frozen, value);
		return value;
	}

	if (folding->replayed == list_length(folding->frozen))
		report_changed();
	if ((value = list_nth(folding->frozen, folding->replayed++)) == NULL)
		return NULL;
	if (value->consttype != exprType(node))
		report_changed();
	value->consttypmod = exprTypmod(node);
	value->constcollid = exprCollation(node);
	return value;
}

/* Within a subquery, settings are the same each time it runs.  Only clocks need freezing. */
static Node *
freeze_clocks(Node *node, void *context)
{
	if (node == NULL)
		return NULL;
	if (IsA(node, Query))
		return (Node *) query_tree_mutator((Query *) node, freeze_clocks, context, 0);
	if (calls_node_is_clock(node) && (!IsA(node, FuncExpr) || ((FuncExpr *) node)->args == NIL))
		return fold_node(node, context);
	return expression_tree_mutator(node, freeze_clocks, context);
}

static Node *
fold_node(Node *node, void *context)
{
	Folding *folding = context;
	Node *value = NULL;

	if (node == NULL)
		return NULL;
	check_stack_depth();
	if (folding->recording == NULL && stands_alone(node))
		value = (Node *) freeze_node(node, folding);
	else if (folding->recording != NULL && (stands_alone(node) || IsA(node, SubLink)))
		value = fold_node(evaluate_recording(node, folding->recording), folding);
	if (value != NULL)
	{
		folding->changed = true;
		return value;
	}

	if (is_andclause(node) || is_orclause(node))
		return fold_and_or((BoolExpr *) node, folding);
	if (IsA(node, CaseExpr))
		return fold_case((CaseExpr *) node, folding);
	if (IsA(node, Query))
		return freeze_clocks(node, folding);
	return expression_tree_mutator(node, fold_node, folding);
}

static void
fold_tree(void *arg)
{
	Folding *folding = arg;
	bool resolving = folding->recording != NULL;

	folding->stages.simplified = tree_simplify(folding->tree, resolving);
	folding->tree = folding->stages.folded = fold_node(folding->stages.simplified, folding);
	if (folding->changed)
		folding->tree = tree_simplify(folding->tree, resolving);
}

Node *
fold_freeze(Node *tree, List **frozen, bool replay)
{
	Folding folding = {.tree = tree, .frozen = *frozen, .replay = replay};

	sandbox_run_inline(fold_tree, &folding);
	if (replay && folding.replayed != list_length(folding.frozen))
		report_changed();
	if (folding.froze_clock)
		ereport(NOTICE, (errmsg("the filter's clock is read once, now, and does not advance"),
						 errhint("Subscribe again to move the time window.")));
	*frozen = folding.frozen;
	return folding.tree;
}

/* An IMMUTABLE function of constants has been evaluated, with tables out of bounds. */
bool
fold_is_resolved(Node *tree)
{
	return !checkExprHasSubLink(tree) && !contain_mutable_functions(tree);
}

Node *
fold_resolve(Node *tree, Recording *recording, FoldStages *stages)
{
	Folding folding = {.tree = tree, .recording = recording};
	ListCell *cell;

	foreach(cell, tree_functions(tree))
		if (catalog_function_is_user_defined(lfirst_oid(cell)))
			recording->calls.uses |= USES_FUNCTIONS;
	calls_inspect_tree(&recording->calls, tree);
	sandbox_run_inline(fold_tree, &folding);
	if (OidIsValid(recording->calls.unrepeatable))
	{
		(void) refuse_volatile_function(recording->calls.unrepeatable, NULL);
		portable_refuse(recording->calls.unrepeatable);
	}
	if (calls_read_clock(&recording->calls, true))
		calls_refuse_clock();
	if (stages != NULL)
		*stages = folding.stages;
	return folding.tree;
}
