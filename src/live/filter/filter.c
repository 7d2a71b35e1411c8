/*
 * filter.c
 *	  A template made executable: one for all the subscriptions that share it.
 */
#include "postgres.h"

#include "catalog/pg_proc.h"
#include "executor/executor.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "base/compat.h"
#include "base/pack.h"
#include "live/catalog/catalog.h"
#include "live/filter/filter.h"
#include "live/filter/policy_order.h"
#include "live/filter/tree.h"

struct Filter
{
	ExprState *policy; /* NULL if there is none */
	bool policy_can_fail;
	ExprState *state;
	List *functions;	 /* that either calls */
	uint64 permitted_at; /* by catalog_clock() */
	int nconstants;
	ParamExecData *constants;
	AttrNumber bind_on;
	Oid bind_collation;
	FmgrInfo bind_equal;
};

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

static bool
fixes_row_layout(Node *node, void *context)
{
	return node != NULL && (tree_node_fixes_row_layout(node) ||
							expression_tree_walker(node, fixes_row_layout, context));
}

static void
track_functions(Node *expr)
{
	ListCell *cell;

	foreach(cell, tree_functions(expr))
		catalog_track_function(lfirst_oid(cell));
}

/* Inline SQL functions, unless that compiles in the layout of a type that we do not track. */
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

/* As a scan would: the cheapest first, and equals in the order they were written. */
static List *
order_clauses(List *clauses)
{
	List *ordered = NIL;
	Cost *costs = palloc(list_length(clauses) * sizeof(Cost));
	ListCell *cell;

	foreach(cell, clauses)
	{
		int at = list_length(ordered);
		QualCost cost;

		cost_qual_eval_node(&cost, lfirst(cell), NULL);
		for (; at > 0 && costs[at - 1] > cost.per_tuple; at--)
			costs[at] = costs[at - 1];
		costs[at] = cost.per_tuple;
		ordered = list_insert_nth(ordered, at, lfirst(cell));
	}
	return ordered;
}

ExprState *
expression_compile(Node *expr)
{
	return ExecInitExpr(plan_expression(expr), NULL);
}

Datum
expression_evaluate(ExprState *state, TupleTableSlot *row, bool *isnull)
{
	ExprContext *econtext = shared_context();

	econtext->ecxt_scantuple = row;
	return ExecEvalExpr(state, econtext, isnull);
}

/* With "ordered", the tree's conjuncts are evaluated as they stand. */
static ExprState *
compile_qual(Node *tree, bool ordered)
{
	List *clauses;

	/* A function may have lost its label since the subscription was made. */
	if (contain_mutable_functions(tree))
		ereport(ERROR, (errcode(ERRCODE_INVALID_OBJECT_DEFINITION),
						errmsg("a function in the filter is no longer immutable")));

	clauses = make_ands_implicit(plan_expression(tree));
	return ExecInitQual(ordered ? clauses : order_clauses(clauses), NULL);
}

Filter *
filter_compile(const Template *template, const TableInfo *table)
{
	Filter *filter = palloc0(sizeof(Filter));
	Node *policy = template_policy(template);
	Node *tree = template_tree(template);

	filter->permitted_at = catalog_clock();
	filter->functions = tree_functions((Node *) list_make2(policy, tree));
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

bool
filter_is_permitted(Filter *filter, Oid role)
{
	uint64 now = catalog_clock();
	ListCell *cell;

	if (!catalog_changed_since(filter->permitted_at, NIL))
		return true;
	foreach(cell, filter->functions)
		if (!compat_may_execute(lfirst_oid(cell), role) ||
			func_volatile(lfirst_oid(cell)) != PROVOLATILE_IMMUTABLE)
			return false;
	filter->permitted_at = now;
	return true;
}

/* The row may be one that the policy hides, so an error of its own must not be quoted. */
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

/* The filter never sees a row that the policy hides. */
bool
filter_accepts(Filter *filter, const char *constants, TupleTableSlot *row)
{
	ExprContext *econtext = shared_context();
	bool accepts;

	for (int i = 0; i < filter->nconstants; i++)
		filter->constants[i].value = pack_next(&constants);
	econtext->ecxt_param_exec_vals = filter->constants;
	econtext->ecxt_scantuple = row;
	accepts = (filter->policy == NULL || policy_accepts(filter, econtext)) &&
			  ExecQual(filter->state, econtext);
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
