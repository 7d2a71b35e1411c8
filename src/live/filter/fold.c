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
#include "live/catalog/mentions.h"
#include "live/filter/check.h"
#include "live/filter/fold.h"
#include "live/filter/portable.h"
#include "live/filter/subquery.h"
#include "live/filter/tree.h"
#include "live/lookup/helper.h"
#include "live/lookup/scalar.h"
#include "live/sandbox/sandbox.h"
#include "live/sandbox/stable.h"

/* Helpers that call helpers are inlined to this depth, which also stops a recursive one. */
#define MAX_HELPER_DEPTH 6

/* What is done with the readings of the clock that are outside subqueries and functions. */
typedef enum ClockStage
{
	CLOCK_FOLD,	 /* they are evaluated like anything else */
	CLOCK_KEEP,	 /* they stay, for Narrower.timed to see */
	CLOCK_FINISH /* they have been seen, and only the parts that they held up are evaluated */
} ClockStage;

/* The state of one pass over a tree. */
typedef struct Folding
{
	Node *tree; /* the input, and then the result */
	FoldStages stages;
	bool changed;		  /* has any part been replaced? */
	Recording *recording; /* NULL while freezing */
	bool is_qual;		  /* may false stand for NULL in the next node that is folded? */
	List *helpers;		  /* the functions in whose bodies the tree is */
	ClockStage clock;

	List *frozen; /* a Const for each part, or NULL for one that is not frozen */
	bool replay;  /* take the values from "frozen", instead of evaluating? */
	int replayed; /* how many have been taken */

	/* For fold_refreeze(). */
	List *parts;				  /* in a replay, the part that each value was taken for */
	const struct Folding *former; /* a replay whose values are kept for the same parts */
	List *settings;				  /* those that the other values have read */
} Folding;

/* A part of a tree that is evaluated by itself. */
typedef struct Part
{
	Node *node; /* the input, and then the result */
	PlanTerms terms;
	bool is_volatile; /* see fold_note() */
} Part;

static Node *fold_node(Node *node, void *context);
static void fold_tree(void *arg);

/*
 * Callback for check_functions_in_node(), which refuses a volatile function that is written in C.
 * Any other may be VOLATILE only because that is the default, and is judged by what it does when it
 * runs.  The context is a flag that is set for such a function.
 */
static bool
check_volatile_function(Oid function, void *context)
{
	if (func_volatile(function) != PROVOLATILE_VOLATILE)
		return false;
	if (catalog_is_builtin(function) || !catalog_function_is_procedural(function))
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
						errmsg("a filter or policy cannot call volatile function %s",
							   format_procedure(function)),
						errhint("Pass its result as a parameter, or mark it STABLE if it is.")));
	*(bool *) context = true;
	return false;
}

/*
 * Walker that refuses what could give another result each time: volatile C functions, sampling and
 * row locks.  Functions that read the clock are let through, since a timer follows those.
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
		return query_tree_walker((Query *) node, refuse_volatile, context, 0);
	if (!calls_node_is_clock(node))
		(void) check_functions_in_node(node, check_volatile_function, context);
	return expression_tree_walker(node, refuse_volatile, context);
}

/*
 * Check a part that is about to be evaluated, and add its functions to the recording.  Returns true
 * if one of them is labelled VOLATILE.
 */
bool
fold_note(Node *part, Recording *recording)
{
	bool is_volatile = false;

	(void) refuse_volatile(part, &is_volatile);
	calls_note_tree(&recording->calls, part);
	return is_volatile;
}

/* Error context callback that makes a refusal of the error which a function gets for writing. */
static void
refuse_writing(void *arg)
{
	if (geterrcode() != ERRCODE_READ_ONLY_SQL_TRANSACTION)
		return;
	errcode(ERRCODE_FEATURE_NOT_SUPPORTED);
	errhint("A filter or policy can call only functions that do not write.");
}

/* Run a body that evaluates something.  Tables may be read only here, where that is recorded. */
void
fold_record(Recording *recording, SandboxBody body, void *arg)
{
	ErrorContextCallback callback = {error_context_stack, refuse_writing};

	error_context_stack = &callback;
	sandbox_allow_tables(true);
	reads_record(recording, body, arg);
	sandbox_allow_tables(false);
	error_context_stack = callback.previous;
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
fold_and_or(BoolExpr *junction, Folding *folding, bool is_qual)
{
	List *args = NIL;

	foreach_ptr(Node, arg, junction->args)
	{
		folding->is_qual = is_qual;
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
 * Replace a part with its value.  A SubLink that needs the row is replaced with an equivalent
 * condition, or with NULL if there is none.
 */
static void
evaluate_part(void *arg)
{
	Part *part = arg;
	Node *node = part->node;

	if (!stands_alone(node))
		part->node = subquery_expand(castNode(SubLink, node), part->terms);
	else if (checkExprHasSubLink(node))
		part->node = subquery_evaluate(node, part->terms);
	else
		part->node = (Node *) evaluate_expr((Expr *) node, exprType(node), exprTypmod(node),
											exprCollation(node));
}

/*
 * Evaluate a node within these helpers' bodies, and add what it depends on to the recording.  No
 * plan is kept if a function has a literal such as 'today', whose value the planner may put in it.
 */
static Part
evaluate_recording(Node *node, Recording *recording, List *helpers)
{
	Part part = {eval_const_expressions(NULL, node), {recording->persona, helpers}};

	part.is_volatile = fold_note(part.node, recording);
	recording->clock_folded |=
		!checkExprHasSubLink(part.node) && calls_expression_reads_clock(part.node);
	if (recording->calls.signs & SIGN_WORD)
		part.terms.persona = NULL;
	if (!IsA(part.node, Const))
		fold_record(recording, evaluate_part, &part);
	return part;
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
 * Return the value of a part that stands alone, or NULL if the part reads a table or the clock, or
 * is labelled VOLATILE.  The outcome is appended to the list of frozen values or, in a replay,
 * taken from it.
 */
static Const *
freeze_node(Node *node, Folding *folding)
{
	Recording recording = {0};
	Const *value;

	foreach_ptr(Node, part, folding->former != NULL ? folding->former->parts : NIL)
	{
		if (!equal(part, node))
			continue;
		value = list_nth(folding->former->frozen, foreach_current_index(part));
		folding->frozen = lappend(folding->frozen, value);
		return value;
	}

	if (!folding->replay)
	{
		Part part = evaluate_recording(node, &recording, NIL);

		value = castNode(Const, part.node);
		if (recording.reads != NIL || part.is_volatile || calls_read_clock(&recording.calls, true))
			value = NULL;
		if (value != NULL && folding->former != NULL)
			folding->settings =
				list_concat(folding->settings, calls_list_settings(&recording.calls));
		folding->frozen = lappend(folding->frozen, value);
		return value;
	}

	folding->parts = lappend(folding->parts, node);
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
 * Mutator that treats each reading of the clock within a subquery as a part.  None is frozen now,
 * but version 0.1.0 stored a value for each, which a replay must put back.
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

/* The HelperFold callback.  The argument is the Folding for the helper's body. */
static Node *
fold_helper_body(Node *body, void *arg)
{
	Folding *folding = arg;

	folding->tree = fold_prepare(body);
	fold_tree(folding);
	return folding->tree;
}

/*
 * Fold a helper's arguments, and inline the call if that can be done.  A call that is closed stays,
 * unless it is in another helper's body.
 */
static Node *
resolve_helper(Node *call, Folding *folding, bool is_qual)
{
	Recording *recording = folding->recording;
	Folding body = {.recording = recording,
					.is_qual = is_qual,
					.helpers =
						lappend_oid(list_copy(folding->helpers), ((FuncExpr *) call)->funcid)};
	HelperCall helper = {(FuncExpr *) expression_tree_mutator(call, fold_node, folding), is_qual,
						 fold_helper_body, &body};

	if (folding->helpers == NIL
			? check_is_closed((Node *) helper.call, !OidIsValid(recording->author))
			: list_length(folding->helpers) == MAX_HELPER_DEPTH)
		return (Node *) helper.call;
	calls_note_function(&recording->calls, helper.call->funcid);
	helper_inline(&helper);

	/* The body may have failed while it was allowed to read tables. */
	sandbox_allow_tables(false);
	if (helper.result == NULL)
		return (Node *) helper.call;
	recording->hidden_values |= helper.as_other_role;
	return helper.result;
}

/* If the node is "x IS TRUE" or "coalesce(x, false)", return x.  Otherwise return NULL. */
static Node *
truth_tested(Node *node)
{
	const CoalesceExpr *choice = (const CoalesceExpr *) node;

	if (IsA(node, BooleanTest) && ((BooleanTest *) node)->booltesttype == IS_TRUE)
		return (Node *) ((BooleanTest *) node)->arg;
	if (IsA(node, CoalesceExpr) && list_length(choice->args) == 2 &&
		is_constant(lsecond(choice->args), false))
		return linitial(choice->args);
	return NULL;
}

/* Evaluate a part that stands alone, or expand a SubLink.  Returns NULL if that cannot be done. */
static Node *
resolve_part(Node *node, Folding *folding, bool is_qual)
{
	if (IsA(node, SubLink) && is_qual && !folding->recording->old_forms)
		node = (Node *) subquery_absorb_test((SubLink *) node);
	return fold_node(evaluate_recording(node, folding->recording, folding->helpers).node, folding);
}

/*
 * Return what takes a node's place when a tree is resolved, or NULL if the node stays and its
 * arguments are to be folded.  A subquery that cannot be expanded is returned as it is.
 */
static Node *
resolve_node(Node *node, Folding *folding, bool is_qual)
{
	Node *other;

	if (stands_alone(node) && !(folding->clock == CLOCK_KEEP && calls_expression_reads_clock(node)))
		return resolve_part(node, folding, false);
	if (folding->clock == CLOCK_FINISH)
		return IsA(node, SubLink) ? node : NULL;
	if (is_qual && !folding->recording->old_forms && (other = truth_tested(node)) != NULL &&
		(helper_is_candidate(other) || scalar_is_correlated(other)))
		return resolve_node(other, folding, true);
	if (helper_is_candidate(node))
		return resolve_helper(node, folding, is_qual);

	if ((other = scalar_restate(node, is_qual)) != NULL)
	{
		folding->is_qual = is_qual;
		if (!checkExprHasSubLink(other = fold_node(other, folding)))
			return other;
	}
	if (!IsA(node, SubLink))
		return NULL;
	other = resolve_part(node, folding, is_qual);
	return other != NULL ? other : node;
}

/* Mutator that replaces the largest parts that the current pass can evaluate. */
static Node *
fold_node(Node *node, void *context)
{
	Folding *folding = context;
	bool is_qual = folding->is_qual;
	Node *value = NULL;

	folding->is_qual = false;
	if (node == NULL)
		return NULL;
	check_stack_depth();
	if (folding->recording != NULL)
		value = resolve_node(node, folding, is_qual);
	else if (stands_alone(node))
		value = (Node *) freeze_node(node, folding);
	if (value != NULL)
	{
		folding->changed = true;
		return value;
	}

	if (is_andclause(node) || is_orclause(node))
		return fold_and_or((BoolExpr *) node, folding, is_qual);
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
	if (resolving && folding->clock == CLOCK_KEEP)
	{
		Node *timed = folding->recording->narrower->timed(folding->recording, folding->tree);

		folding->clock = CLOCK_FINISH;
		if (calls_expression_reads_clock(folding->tree))
		{
			folding->tree = folding->stages.folded = fold_node(timed, folding);
			folding->changed = true;
		}
	}
	if (folding->changed)
		folding->tree = tree_simplify(folding->tree, resolving);
}

/*
 * Is the node a call that needs no row, of an IMMUTABLE function that names a table or the clock?
 */
static bool
is_mislabelled_reader(Node *node)
{
	const FuncExpr *call = (const FuncExpr *) node;
	Calls calls = {0};

	if (!IsA(node, FuncExpr) || catalog_is_builtin(call->funcid) ||
		func_volatile(call->funcid) != PROVOLATILE_IMMUTABLE || !stands_alone(node))
		return false;
	calls_inspect_tree(&calls, node);
	return (calls.signs & (SIGN_TABLE | SIGN_CLOCK)) != 0;
}

/* If the node is "(SELECT x)", and x needs the row or is a reading of the clock, return x. */
static Node *
needlessly_wrapped(Node *node)
{
	Node *value = scalar_unwrap(node);

	return value != NULL && (contain_vars_of_level(value, 0) || calls_node_is_clock(value)) ? value
																							: NULL;
}

static bool
needs_preparing(Node *node, void *context)
{
	return node != NULL && (is_mislabelled_reader(node) || needlessly_wrapped(node) != NULL ||
							expression_tree_walker(node, needs_preparing, context));
}

static Node *
prepare_node(Node *node, void *context)
{
	Node *value;

	if (node == NULL)
		return NULL;
	if (is_mislabelled_reader(node))
		return subquery_wrap(node);
	if ((value = needlessly_wrapped(node)) != NULL)
		return prepare_node(value, context);
	return expression_tree_mutator(node, prepare_node, context);
}

/*
 * Prepare a tree that has not been simplified for folding.
 *
 * A call of an IMMUTABLE function that seems to read tables or the clock becomes a subquery, unless
 * it needs the row.  Simplifying would evaluate the call, where its reads cannot be recorded.
 *
 * A subquery such as "(SELECT is_member(room))" or "(SELECT now())" gives way to its expression,
 * which could otherwise be neither inlined nor timed.
 */
Node *
fold_prepare(Node *tree)
{
	return needs_preparing(tree, NULL) ? prepare_node(tree, NULL) : tree;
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
	*frozen = folding.frozen;
	return folding.tree;
}

/*
 * Freeze a filter that has new parameters, and set *frozen.  A part that the former filter had too
 * keeps its value.  *settings is set to calls_list_settings() for the parts that were evaluated.
 */
Node *
fold_refreeze(Node *tree, FormerFilter former, List **frozen, List **settings)
{
	Folding replay = {.tree = former.tree, .frozen = former.frozen, .replay = true};
	Folding folding = {.tree = tree, .former = &replay};

	if (former.tree != NULL)
		sandbox_run_inline(fold_tree, &replay);
	sandbox_run_inline(fold_tree, &folding);
	*frozen = folding.frozen;
	*settings = folding.settings;
	return folding.tree;
}

/* Raise an error if what has been evaluated depends on something whose changes go unnoticed. */
void
fold_check_calls(const Calls *calls)
{
	bool is_volatile;

	if (OidIsValid(calls->unrepeatable))
	{
		(void) check_volatile_function(calls->unrepeatable, &is_volatile);
		portable_refuse(calls->unrepeatable);
	}
}

/* Make the known STABLE functions of the row immutable, and note what that depends on. */
static Node *
pin_stable_functions(Node *tree, Calls *calls)
{
	Pinned pinned = {0};

	tree = stable_pin(tree, &pinned);
	calls->formats |= pinned.settings || pinned.configuration;
	calls->uses |=
		(pinned.labels ? USES_LABELS : 0) | (pinned.configuration ? USES_TEXT_SEARCH : 0);
	return tree;
}

/*
 * Resolve a filter or policy under the active snapshot, and return the new tree.  What the result
 * depends on is added to the recording.  This raises an error if it depends on something whose
 * changes cannot be noticed.  "stages" may be NULL.  The result may still have open conditions; see
 * cached.h.
 */
Node *
fold_resolve(Node *tree, Recording *recording, FoldStages *stages)
{
	Folding folding = {.tree = tree, .recording = recording, .is_qual = true};

	if (recording->narrower != NULL && recording->narrower->timed != NULL)
		folding.clock = CLOCK_KEEP;
	foreach_oid(function, tree_functions(tree))
		if (catalog_function_is_user_defined(function))
			recording->calls.uses |= USES_FUNCTIONS;
	calls_inspect_tree(&recording->calls, tree);
	sandbox_run_inline(fold_tree, &folding);
	fold_check_calls(&recording->calls);
	if (stages != NULL)
		*stages = folding.stages;
	return pin_stable_functions(folding.tree, &recording->calls);
}
