/*
 * timer.c
 *	  Working out the next moment at which the clock can change a query's result.
 */
#include "postgres.h"

#include "access/stratnum.h"
#include "access/xact.h"
#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parsetree.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/timestamp.h"
#include "utils/typcache.h"

#include "base/attempt.h"
#include "base/compat.h"
#include "base/expr.h"
#include "live/filter/calls.h"
#include "live/filter/scans.h"
#include "live/narrow/earliest.h"
#include "live/narrow/timer.h"

/*
 * An expression that depends on the calendar can jump, as when daylight saving time begins.  It is
 * sampled this often and this far ahead.  No jump is undone within one interval.
 */
#define SAMPLE_INTERVAL (USECS_PER_HOUR / 4)
#define SAMPLE_HORIZON USECS_PER_DAY

/* The state of the search through a query. */
typedef struct Search
{
	const TimerSearch *asked;
	List *levels;	  /* the enclosing Queries, the innermost first */
	TimestampTz next; /* the earliest moment found so far */
} Search;

/* "row < threshold" or the like, whichever way it was written. */
typedef struct Comparison
{
	Node *row;
	Node *threshold;
	bool turns_true;	/* does it become true as time passes, rather than false? */
	bool uses_calendar; /* does the threshold? */
} Comparison;

/* The context of resolve_columns(). */
typedef struct Resolver
{
	List *levels;
	const RangeTblEntry *table;
	bool failed;
} Resolver;

static bool
is_value_function(const Node *node, SQLValueFunctionOp op)
{
	return IsA(node, SQLValueFunction) && ((const SQLValueFunction *) node)->op == op;
}

/* Is the node one of the ways to write the time of the transaction? */
static bool
is_now(const Node *node)
{
	Oid function = IsA(node, FuncExpr) ? ((const FuncExpr *) node)->funcid : InvalidOid;

	return function == F_NOW || function == F_TRANSACTION_TIMESTAMP ||
		   is_value_function(node, SVFOP_CURRENT_TIMESTAMP);
}

/* Return the value of an expression that needs no row, clock or user's code, or NULL. */
static const Const *
read_constant(QueryDesc *query, Node *node)
{
	if (contain_var_clause(node) || calls_expression_reads_clock(node) ||
		(node = scans_fold(query, node)) == NULL || !IsA(node, Const))
		return NULL;
	return ((Const *) node)->constisnull ? NULL : (Const *) node;
}

static bool
adds_interval(Oid function)
{
	return function == F_TIMESTAMPTZ_PL_INTERVAL || function == F_TIMESTAMPTZ_MI_INTERVAL ||
		   function == F_TIMESTAMP_PL_INTERVAL || function == F_TIMESTAMP_MI_INTERVAL;
}

static bool
is_zone_cast(Oid function)
{
	return function == F_TIMESTAMP_TIMESTAMPTZ || function == F_TIMESTAMPTZ_TIMESTAMP;
}

/* Is the expression a threshold?  *uses_calendar is set if it can jump. */
static bool
is_threshold(QueryDesc *query, Node *node, bool *uses_calendar)
{
	List *args;
	Oid function = expr_read_call(node, &args);
	const Const *operand;

	if (is_now(node))
		return true;
	if (adds_interval(function))
	{
		if (!is_threshold(query, linitial(args), uses_calendar) ||
			(operand = read_constant(query, lsecond(args))) == NULL)
			return false;
		*uses_calendar |= DatumGetIntervalP(operand->constvalue)->month != 0 ||
						  DatumGetIntervalP(operand->constvalue)->day != 0;
		return true;
	}
	*uses_calendar = true;
	if (function == F_TIMEZONE_TEXT_TIMESTAMPTZ)
		return is_threshold(query, lsecond(args), uses_calendar) &&
			   read_constant(query, linitial(args)) != NULL;
	return is_value_function(node, SVFOP_LOCALTIMESTAMP) ||
		   (is_zone_cast(function) && is_threshold(query, linitial(args), uses_calendar));
}

/* Is the expression a step? */
static bool
is_step(QueryDesc *query, Node *node)
{
	List *args;
	Oid function = expr_read_call(node, &args);
	bool ignored = false;

	if (function == F_DATE_TRUNC_TEXT_TIMESTAMPTZ || function == F_DATE_TRUNC_TEXT_TIMESTAMP)
		return is_threshold(query, lsecond(args), &ignored) &&
			   read_constant(query, linitial(args)) != NULL;
	if (function == F_DATE_TIMESTAMPTZ || function == F_DATE_TIMESTAMP)
		return is_threshold(query, linitial(args), &ignored);
	return is_value_function(node, SVFOP_CURRENT_DATE);
}

/* Read an inequality between a threshold and something that does not read the clock. */
static bool
read_comparison(QueryDesc *query, Node *node, Comparison *comparison)
{
	const OpExpr *op = (const OpExpr *) node;
	int strategy;
	bool row_is_left;

	if (!IsA(node, OpExpr) || op->opresulttype != BOOLOID)
		return false;
	strategy = get_op_opfamily_strategy(
		op->opno, lookup_type_cache(TIMESTAMPTZOID, TYPECACHE_BTREE_OPFAMILY)->btree_opf);
	if (strategy == InvalidStrategy || strategy == BTEqualStrategyNumber)
		return false;
	row_is_left = !calls_expression_reads_clock(linitial(op->args));
	*comparison = (Comparison){list_nth(op->args, !row_is_left), list_nth(op->args, row_is_left),
							   (strategy < BTEqualStrategyNumber) == row_is_left};
	return !calls_expression_reads_clock(comparison->row) &&
		   is_threshold(query, comparison->threshold, &comparison->uses_calendar);
}

static Node *
make_call(Oid function, Node *arg)
{
	return (Node *) makeFuncExpr(function, get_func_rettype(function), list_make1(arg), InvalidOid,
								 InvalidOid, COERCE_EXPLICIT_CAST);
}

/* Make a constant of type timestamp or timestamptz. */
Node *
timer_constant(Oid type, Timestamp time)
{
	return (Node *) makeConst(type, -1, InvalidOid, sizeof(Timestamp), TimestampGetDatum(time),
							  false, FLOAT8PASSBYVAL);
}

/* Mutator for timer_at(). */
static Node *
replace_clock(Node *node, void *context)
{
	if (node == NULL || IsA(node, Query))
		return node;
	if (is_now(node))
		return context;
	if (is_value_function(node, SVFOP_CURRENT_DATE))
		return make_call(F_DATE_TIMESTAMPTZ, context);
	if (is_value_function(node, SVFOP_LOCALTIMESTAMP))
		return make_call(F_TIMESTAMP_TIMESTAMPTZ, context);
	return expression_tree_mutator(node, replace_clock, context);
}

/*
 * Return a tree that has an expression of type timestamptz in the place of the present time.  Only
 * the readings of the clock that steps and thresholds can have are replaced.
 */
Node *
timer_at(Node *tree, Node *time)
{
	return replace_clock(tree, time);
}

/* Compile a step or a threshold, for value_at(). */
static ExprState *
compile(QueryDesc *query, Node *expr)
{
	Param *time = expr_param(PARAM_EXEC, 0, timer_constant(TIMESTAMPTZOID, 0));

	expr = scans_simplify(query, replace_clock(expr, time));
	fix_opfuncids(expr);
	return ExecInitExpr((Expr *) expr, NULL);
}

/* Return the value that a compiled step or threshold has at some time. */
static int64
value_at(ExprState *state, TimestampTz time)
{
	ParamExecData param = {.value = TimestampTzGetDatum(time)};
	ExprContext econtext = {.type = T_ExprContext, .ecxt_param_exec_vals = &param};
	bool isnull;
	Datum value = ExecEvalExpr(state, &econtext, &isnull);

	return exprType((Node *) state->expr) == DATEOID ? DatumGetInt32(value) : DatumGetInt64(value);
}

/*
 * Bring Search.next forward to the first jump of an expression.  Between jumps it advances at
 * "rate", which is 0 for a step and 1 for a threshold.
 */
static void
find_jump(Search *search, ExprState *state, int rate)
{
	TimestampTz now = GetCurrentTransactionStartTimestamp();
	int64 start = value_at(state, now);
	TimestampTz before = now;
	TimestampTz after = now;

	search->next = Min(search->next, now + SAMPLE_HORIZON);
	while (value_at(state, after) == start + rate * (after - now))
	{
		if (after >= search->next)
			return;
		before = after;
		after = Min(after + SAMPLE_INTERVAL, search->next);
	}
	while (after - before > 1)
	{
		TimestampTz middle = before + (after - before) / 2;

		if (value_at(state, middle) == start + rate * (middle - now))
			before = middle;
		else
			after = middle;
	}
	search->next = after;
}

/*
 * Mutator that restates an expression with the columns of the one table that they come from, as
 * range table entry 1.  Only the arithmetic of times is allowed, as it will see hidden rows.
 */
static Node *
resolve_columns(Node *node, void *context)
{
	Resolver *resolver = context;
	const Var *var = (const Var *) node;
	List *levels = resolver->levels;
	const RangeTblEntry *entry;
	List *args;

	if (node == NULL || IsA(node, List) || IsA(node, Const) ||
		(IsA(node, Param) && ((Param *) node)->paramkind == PARAM_EXTERN) ||
		IsA(node, RelabelType) || IsA(node, CoalesceExpr) ||
		adds_interval(expr_read_call(node, &args)) || is_zone_cast(expr_read_call(node, &args)))
		return expression_tree_mutator(node, resolve_columns, context);
	if ((resolver->failed |= !IsA(node, Var) || var->varattno <= 0))
		return node;

	resolver->levels = list_copy_tail(levels, (int) var->varlevelsup);
	entry = rt_fetch(var->varno, linitial_node(Query, resolver->levels)->rtable);
	if (entry->rtekind == RTE_RELATION && (resolver->table == NULL || resolver->table == entry))
	{
		resolver->table = entry;
		node = (Node *) makeVar(1, var->varattno, var->vartype, var->vartypmod, var->varcollid, 0);
	}
	else if (entry->rtekind == RTE_JOIN)
		node = resolve_columns(list_nth(entry->joinaliasvars, var->varattno - 1), context);
	else if (entry->rtekind == RTE_SUBQUERY && entry->subquery->setOperations == NULL)
	{
		resolver->levels = lcons(entry->subquery, resolver->levels);
		node = resolve_columns(
			(Node *) get_tle_by_resno(entry->subquery->targetList, var->varattno)->expr, context);
	}
	else
		resolver->failed = true;
	resolver->levels = levels;
	return node;
}

/* Bring Search.next forward to when a comparison first turns.  False if that cannot be known. */
static bool
find_turn(Search *search, const Comparison *comparison)
{
	TimestampTz now = GetCurrentTransactionStartTimestamp();
	const TimerSearch *asked = search->asked;
	QueryDesc *query = asked->query;
	Resolver resolver = {search->levels};
	const Const *fixed = read_constant(query, comparison->row);
	Node *row = fixed != NULL ? (Node *) fixed : resolve_columns(comparison->row, &resolver);
	Oid type = exprType(comparison->threshold);
	ExprState *state = compile(query, comparison->threshold);
	Timestamp present = value_at(state, now);
	Crossing crossing = {.row = row, .type = type, .present = present};
	Timestamp earliest;

	if (resolver.failed || (resolver.table == NULL && fixed == NULL) ||
		TIMESTAMP_NOT_FINITE(present))
		return false;
	if (exprType(row) == DATEOID)
		row = make_call(type == TIMESTAMPOID ? F_TIMESTAMP_DATE : F_TIMESTAMPTZ_DATE, row);
	else if (exprType(row) == TIMESTAMPOID && type == TIMESTAMPTZOID)
		row = make_call(F_TIMESTAMPTZ_TIMESTAMP, row);
	else if (exprType(row) != type)
		return false;

	if (fixed != NULL)
		earliest = DatumGetTimestamp(castNode(Const, scans_simplify(query, row))->constvalue);
	else
	{
		Expr *condition;

		crossing.relid = resolver.table->relid;
		crossing.time = row;
		if ((condition = asked->rows(&crossing, asked->arg)) == NULL)
			return false;
		earliest = earliest_find(crossing.relid, asked->barrier, condition, (Expr *) row,
								 (Expr *) timer_constant(type, present),
								 query != NULL ? query->params : NULL);
	}
	if (earliest >= present && (double) earliest - (double) present < (double) END_TIMESTAMP / 2)
		search->next = Min(search->next,
						   now + Max(earliest - present + 1, fixed != NULL ? 0 : asked->row_wait));
	if (comparison->uses_calendar)
		find_jump(search, state, 1);
	return true;
}

/* Walker that accounts for each reading of the clock.  It returns true at one that it cannot. */
static bool
search_node(Node *node, void *context)
{
	Search *search = context;
	Comparison comparison;
	bool failed;

	if (node == NULL)
		return false;
	if (read_comparison(search->asked->query, node, &comparison))
		return !find_turn(search, &comparison);
	if (is_step(search->asked->query, node))
	{
		find_jump(search, compile(search->asked->query, node), 0);
		return false;
	}
	if (!IsA(node, Query))
		return calls_node_is_clock(node) || expression_tree_walker(node, search_node, context);
	search->levels = lcons(node, search->levels);
	failed = query_tree_walker((Query *) node, search_node, context, 0);
	search->levels = list_delete_first(search->levels);
	return failed;
}

static void
search_query(void *arg)
{
	Search *search = arg;

	if (search_node((Node *) search->asked->parsed, search))
		search->next = DT_NOBEGIN;
}

/*
 * Return the next moment at which a step or a comparison in the rewritten query can turn, which is
 * DT_NOEND if none ever will.  Returns DT_NOBEGIN if the query reads the clock in some other way,
 * or if anything goes wrong.
 */
TimestampTz
timer_next_moment(const TimerSearch *asked)
{
	Search search = {asked, NIL, DT_NOEND};

	return attempt_quietly(search_query, &search) ? search.next : DT_NOBEGIN;
}

/* Walker that finds a reading of the clock that is not within a step. */
static bool
advances(Node *node, void *context)
{
	return node != NULL && !is_step(context, node) &&
		   (calls_node_is_clock(node) || expression_tree_walker(node, advances, context));
}

/*
 * Return a clause that holds now for every row for which a scan's clause holds at any time before
 * "until", which is no later than the next moment, or is DT_NOEND.
 */
Node *
timer_relax(QueryDesc *query, Node *clause, TimestampTz until)
{
	Comparison comparison;
	List *args = NIL;

	if (!advances(clause, query))
		return clause;
	if (is_andclause(clause) || is_orclause(clause))
	{
		foreach_ptr(Node, arg, ((BoolExpr *) clause)->args)
			args = lappend(args, timer_relax(query, arg, until));
		return (Node *) makeBoolExpr(((BoolExpr *) clause)->boolop, args, -1);
	}
	if (!read_comparison(query, clause, &comparison) ||
		(comparison.turns_true && until == DT_NOEND))
		return makeBoolConst(true, false);

	/* A threshold may jump back at "until" itself. */
	return comparison.turns_true ? replace_clock(clause, timer_constant(TIMESTAMPTZOID, until - 1))
								 : clause;
}
