/*
 * filter.c
 *	  Compiling a template's policy and filter, and evaluating them for a row.
 */
#include "postgres.h"

#include "catalog/pg_proc.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "base/compat.h"
#include "base/pack.h"
#include "live/catalog/catalog.h"
#include "live/filter/filter.h"
#include "live/filter/policy_order.h"
#include "live/filter/tree.h"
#include "live/lookup/bisect.h"

/* A template's policy, filter and bind_on comparison, ready to be evaluated. */
struct Filter
{
	ExprState *policy;	  /* NULL if there is none */
	bool policy_can_fail; /* is the policy more than TRUST_SAFE? */
	ExprState *state;	  /* the subscriber's filter */
	List *functions;	  /* that the policy or the filter calls */
	uint64 permitted_at;  /* catalog_clock() when the functions were last checked */
	int nconstants;
	ParamExecData *constants; /* of the subscription being evaluated */
	List *searches;			  /* see lookup/bisect.h */
	AttrNumber bind_on;		  /* zero if there is none */
	Oid bind_collation;
	FmgrInfo bind_equal;
};

/* Return the process's one ExprContext for filters, which is made on first use. */
static ExprContext *
shared_context(void)
{
	static ExprContext *econtext;

	if (unlikely(econtext == NULL))
	{
		MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

		econtext = CreateStandaloneExprContext();
		MemoryContextSwitchTo(caller);
	}
	return econtext;
}

/* Walker that applies tree_node_fixes_row_layout() to a whole tree. */
static bool
fixes_row_layout(Node *node, void *context)
{
	return node != NULL && (tree_node_fixes_row_layout(node) ||
							expression_tree_walker(node, fixes_row_layout, context));
}

/* Make the catalog clock track each function that the expression calls. */
static void
track_functions(Node *expr)
{
	foreach_oid(function, tree_functions(expr))
		catalog_track_function(function);
}

/*
 * Prepare an expression for the executor.  SQL functions are inlined, unless the result would
 * depend on the layout of a row type, whose changes we would not notice.
 */
static Expr *
plan_expression(Node *expr)
{
	Expr *inlined;

	track_functions(expr);
	inlined = expression_planner((Expr *) expr);
	track_functions((Node *) inlined);
	if (!fixes_row_layout((Node *) inlined, NULL))
		return inlined;
	fix_opfuncids(expr);
	return (Expr *) expr;
}

/* Compile an expression that has no parameters, such as a guard's or a virtual column's. */
ExprState *
expression_compile(Node *expr)
{
	return ExecInitExpr(plan_expression(expr), NULL);
}

/* Evaluate the result of expression_compile() for a row, in the current memory context. */
Datum
expression_evaluate(ExprState *state, TupleTableSlot *row, bool *isnull)
{
	ExprContext *econtext = shared_context();

	econtext->ecxt_scantuple = row;
	return ExecEvalExpr(state, econtext, isnull);
}

/* Compile a condition.  Unless it is "ordered", its conjuncts are sorted as a scan's would be. */
static ExprState *
compile_qual(Node *tree, bool ordered)
{
	List *clauses;
	List *by_cost = NIL;

	/* A function may have lost its IMMUTABLE label since the subscription was made. */
	if (contain_mutable_functions(tree))
		ereport(ERROR, (errcode(ERRCODE_INVALID_OBJECT_DEFINITION),
						errmsg("a function in the filter is no longer immutable")));

	clauses = make_ands_implicit(plan_expression(tree));
	if (ordered)
		return ExecInitQual(clauses, NULL);
	foreach_int(position, policy_positions_by_cost(clauses))
		by_cost = lappend(by_cost, list_nth(clauses, position));
	return ExecInitQual(by_cost, NULL);
}

/*
 * Compile a template in the current memory context.  This raises an error if the current user may
 * not execute one of its functions.
 */
Filter *
filter_compile(const Template *template, const TableInfo *table)
{
	Filter *filter = palloc0(sizeof(Filter));
	Node *policy = table_fit_tree(table, template_policy(template));
	Node *tree = table_fit_tree(table, template_tree(template));

	filter->permitted_at = catalog_clock();
	filter->functions = tree_functions((Node *) list_make2(policy, tree));
	filter->searches = bisect_prepare((Node *) list_make2(policy, tree), template->sorted_arrays);
	if (policy != NULL)
	{
		List *order = template_policy_order(template);

		filter->policy = compile_qual(policy_arrange(policy, order), order != NIL);
		filter->policy_can_fail = trust_expression(policy) != TRUST_SAFE;
	}
	filter->state = compile_qual(tree, false);
	filter->nconstants = template->nconstants;
	filter->constants = palloc0(template->nconstants * sizeof(ParamExecData));
	filter->bind_on = template->bind_on;
	if (template->bind_on != 0)
	{
		filter->bind_collation = TupleDescAttr(table->desc, template->bind_on - 1)->attcollation;
		catalog_track_function(get_opcode(template->bind_operator));
		fmgr_info(get_opcode(template->bind_operator), &filter->bind_equal);
	}
	return filter;
}

/*
 * Would compiling the filter again as this role still succeed?  The filter must be TRUST_SAFE, so
 * that only the privileges and the volatility of its functions can have changed.
 */
bool
filter_is_permitted(Filter *filter, Oid role)
{
	uint64 now = catalog_clock();

	if (!catalog_changed_since(filter->permitted_at, NIL))
		return true;
	foreach_oid(function, filter->functions)
		if (!compat_may_execute(function, role) || func_volatile(function) != PROVOLATILE_IMMUTABLE)
			return false;
	filter->permitted_at = now;
	return true;
}

/*
 * Evaluate the policy for the context's row.  The row may be one that the policy hides, and an
 * error's message could quote its values, so any error is replaced with an error that has a fixed
 * message.
 */
static bool
policy_accepts(Filter *filter, ExprContext *econtext)
{
	MemoryContext caller = CurrentMemoryContext;
	volatile bool accepts = false;

	if (!filter->policy_can_fail)
		return ExecQual(filter->policy, econtext);
	PG_TRY();
	{
		accepts = ExecQual(filter->policy, econtext);
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(caller);
		FlushErrorState();
		ereport(ERROR, (errcode(ERRCODE_DATA_EXCEPTION),
						errmsg("a policy of the table raised an error for a row")));
	}
	PG_END_TRY();
	return accepts;
}

/* Return the context in which to evaluate a row with one subscription's packed constants. */
static pg_attribute_always_inline ExprContext *
prepare_context(Filter *filter, const char *constants, TupleTableSlot *row)
{
	ExprContext *econtext = shared_context();

	for (int i = 0; i < filter->nconstants; i++)
		filter->constants[i].value = pack_next(&constants);
	if (unlikely(filter->searches != NIL))
		bisect_shorten(filter->searches, filter->constants, row, econtext->ecxt_per_tuple_memory);
	econtext->ecxt_param_exec_vals = filter->constants;
	econtext->ecxt_scantuple = row;
	return econtext;
}

/*
 * Does the row pass the policy and the filter, with one subscription's packed constants?
 *
 * The filter runs only if the policy accepts the row.  Otherwise the subscriber's functions could
 * reveal a hidden row, for example in an error message.
 */
bool
filter_accepts(Filter *filter, const char *constants, TupleTableSlot *row)
{
	ExprContext *econtext = prepare_context(filter, constants, row);
	bool accepts = (filter->policy == NULL || policy_accepts(filter, econtext)) &&
				   ExecQual(filter->state, econtext);

	ResetExprContext(econtext);
	return accepts;
}

/* Does the row pass the policy?  This runs none of the subscriber's code. */
bool
filter_may_see(Filter *filter, const char *constants, TupleTableSlot *row)
{
	ExprContext *econtext = prepare_context(filter, constants, row);
	bool accepts = filter->policy == NULL || policy_accepts(filter, econtext);

	ResetExprContext(econtext);
	return accepts;
}

/* Does the row's bind_on column equal this value? */
bool
filter_value_is_bound(Filter *filter, Datum bound, TupleTableSlot *row)
{
	int column = filter->bind_on - 1;

	return !row->tts_isnull[column] &&
		   DatumGetBool(FunctionCall2Coll(&filter->bind_equal, filter->bind_collation,
										  row->tts_values[column], bound));
}
