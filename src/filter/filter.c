/*
 * filter.c
 *	  A template made executable: one for all the subscriptions that share it.
 */
#include "postgres.h"

#include "executor/executor.h"
#include "optimizer/optimizer.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "base/pack.h"
#include "filter/filter.h"

struct Filter
{
	ExprState *state;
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

ExprState *
expression_compile(Node *expr)
{
	return ExecInitExpr(expression_planner((Expr *) expr), NULL);
}

Datum
expression_evaluate(ExprState *state, TupleTableSlot *row, bool *isnull)
{
	ExprContext *econtext = shared_context();

	econtext->ecxt_scantuple = row;
	return ExecEvalExpr(state, econtext, isnull);
}

Filter *
filter_compile(const Template *template, const TableInfo *table)
{
	Filter *filter = palloc0(sizeof(Filter));
	Node *tree = template_tree(template);

	/* A function may have lost its label since the subscription was made. */
	if (contain_mutable_functions(tree))
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
						errmsg("a function in the filter is no longer immutable")));

	filter->state = expression_compile(tree);
	filter->nconstants = template->nconstants;
	filter->constants = palloc0(template->nconstants * sizeof(ParamExecData));
	filter->bind_on = template->bind_on;
	if (template->bind_on != 0)
	{
		filter->bind_collation = TupleDescAttr(table->desc, template->bind_on - 1)->attcollation;
		fmgr_info(get_opcode(template->bind_operator), &filter->bind_equal);
	}
	return filter;
}

bool
filter_accepts(Filter *filter, const char *constants, TupleTableSlot *row)
{
	ExprContext *econtext = shared_context();
	bool isnull;
	Datum result;

	for (int i = 0; i < filter->nconstants; i++)
		filter->constants[i].value = pack_next(&constants);
	econtext->ecxt_param_exec_vals = filter->constants;
	econtext->ecxt_scantuple = row;
	result = ExecEvalExprSwitchContext(filter->state, econtext, &isnull);
	ResetExprContext(econtext);
	return !isnull && DatumGetBool(result);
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
