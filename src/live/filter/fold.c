/*
 * fold.c
 *	  Evaluating the parts of a filter or policy that do not depend on the row.
 *
 * Freezing does not inline users' SQL functions of the row.  They are inlined when the tree is
 * compiled into an ExprState, so replacing such a function needs no new tree.
 */
#include "postgres.h"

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
#include "live/sandbox/stable.h"

/* The state of one pass over a tree. */
typedef struct Folding
{
	Node *tree; /* the input, and then the result */
	FoldStages stages;
	bool changed;		  /* has any part been replaced? */
	Recording *recording; /* NULL while freezing */

	List *frozen;	  /* a Const for each part, or NULL for one that reads a table */
	bool replay;	  /* take the values from "frozen", instead of evaluating? */
	int replayed;	  /* how many have been taken */
	bool froze_clock; /* has a frozen part read the clock? */
} Folding;

static Node *fold_node(Node *node, void *context);

/* Raise an error if the function is volatile.  Returns false, for check_functions_in_node(). */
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

/*
 * Walker that refuses what could give another result each time: volatile functions, sampling and
 * row locks.  Functions that read the clock are let through, since a filter may freeze them;
 * fold_resolve() refuses any that were not frozen.
 */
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

/*
 * Walker: does the node need the row, or a value that an enclosing CASE, cast or subquery supplies?
 * The context is non-NULL within a SubLink's test, whose Params that SubLink supplies.
 */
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

/*
 * Is the node worth evaluating, and can that be done by itself?  Some nodes, such as a CaseWhen,
 * have a value only as part of another node.
 */
static bool
stands_alone(Node *node)
{
	if (IsA(node, List) || IsA(node, CaseWhen) || IsA(node, Const) || IsA(node, Query) ||
		compat_is_json_clause(node) || needs_input(node, NULL))
		return false;

	/* A value of an anonymous row type means nothing in another process. */
	return get_typtype(exprType(node)) != TYPTYPE_PSEUDO;
}

/* Is the node the boolean constant "truth"? */
static bool
is_constant(Node *node, bool truth)
{
	return IsA(node, Const) && !((Const *) node)->constisnull &&
		   DatumGetBool(((Const *) node)->constvalue) == truth;
}

/*
 * Fold an AND or OR from left to right, and stop at an argument that decides it.  The executor
 * would never reach the later arguments, so they may be ones that raise an error.
 */
static Node *
fold_and_or(BoolExpr *junction, Folding *folding)
{
	List *args = NIL;

	foreach_ptr(Node, arg, junction->args)
	{
		args = lappend(args, fold_node(arg, folding));
		if (is_constant(llast(args), junction->boolop == OR_EXPR))
			return llast(args);
	}
	return (Node *) makeBoolExpr(junction->boolop, args, -1);
}

/* Fold a CASE, likewise skipping the branches that the executor would never reach. */
static Node *
fold_case(CaseExpr *choice, Folding *folding)
{
	choice = copyObject(choice);
	choice->arg = (Expr *) fold_node((Node *) choice->arg, folding);
	foreach_node(CaseWhen, when, choice->args)
	{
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

/*
 * Replace the node that "arg" points to with its value, or a SubLink that needs the row with an
 * equivalent condition.  Tables may be read only here, where reads_record() sees it.
 */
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

/* Return the result of evaluate_node(), and add what it depends on to the recording. */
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

/* Raise the error for saved values that no longer fit the tree. */
static void
report_changed(void)
{
	ereport(ERROR, (errcode(ERRCODE_INVALID_OBJECT_DEFINITION),
					errmsg("a function or type that the filter uses has changed"),
					errhint("Subscribe again.")));
}

/*
 * Return the value of a part that stands alone, or NULL if the part reads a table.  The outcome is
 * appended to the list of frozen values or, in a replay, taken from that list.
 */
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

/*
 * Mutator that freezes now() and the other readings of the clock within a subquery.  Settings need
 * no freezing there, because the claims give them the same values each time that the subquery runs.
 */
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

/* Mutator that replaces the largest parts that the current pass can evaluate. */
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

/* Sandbox body for one pass: simplify, fold, and simplify again. */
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

/*
 * Freeze a filter, and return the new tree.  The values are appended to *frozen.  With "replay",
 * they are taken from *frozen instead of being computed.
 */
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

/*
 * Is there nothing left for fold_resolve() to do in a frozen tree?  Any IMMUTABLE function of
 * constants has been evaluated already, with tables forbidden, and so depends on no table.
 */
bool
fold_is_resolved(Node *tree)
{
	return !checkExprHasSubLink(tree) && !contain_mutable_functions(tree);
}

/* Make the known STABLE functions of the row immutable, and note what that depends on. */
static Node *
pin_stable_functions(Node *tree, Calls *calls)
{
	Pinned pinned = {0};

	tree = stable_pin(tree, &pinned);
	calls->formats |= pinned.settings || pinned.configuration;
	calls->uses |= (pinned.labels ? USES_TYPES : 0) | (pinned.configuration ? USES_TEXT_SEARCH : 0);
	return tree;
}

/*
 * Resolve a filter or policy under the active snapshot, and return the new tree.  What the result
 * depends on is added to the recording.  This raises an error if it depends on something whose
 * changes cannot be noticed, such as the clock.  "stages" may be NULL.
 */
Node *
fold_resolve(Node *tree, Recording *recording, FoldStages *stages)
{
	Folding folding = {.tree = tree, .recording = recording};

	foreach_oid(function, tree_functions(tree))
		if (catalog_function_is_user_defined(function))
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
	return pin_stable_functions(folding.tree, &recording->calls);
}
