/*
 * verdict.c
 *	  Working out for how long a filter's predicate is right, when it was resolved from the clock.
 *
 * The rows that the policy shows now and those that it hides are dealt with apart, since a
 * subscriber can count the runs of their filter.  What is done for the former depends on no hidden
 * row.  For the latter, the timer fires only when a row has become visible, and the Read has
 * nothing of the subscriber's in it.
 *
 * This runs in the worker that has resolved the filter, under the same snapshot and claims.
 */
#include "postgres.h"

#include "access/stratnum.h"
#include "access/xact.h"
#include "catalog/pg_type.h"
#include "common/int.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/timestamp.h"
#include "utils/typcache.h"

#include "base/compat.h"
#include "base/expr.h"
#include "live/filter/scans.h"
#include "live/filter/tree.h"
#include "live/narrow/timer.h"
#include "live/narrow/verdict.h"
#include "live/sandbox/stable.h"
#include "live/sandbox/trust.h"

/* Some of a table's rows, and what is known of when their verdicts turn. */
typedef struct RowGroup
{
	Node *barrier;	 /* as in TimerSearch */
	Node *rows;		 /* an immutable condition that they meet, if they can ever be accepted */
	Node *verdict;	 /* with its readings of the clock */
	bool is_plain;	 /* is the verdict free of users' code, so that it can be tried out? */
	List *crossings; /* the Crossings that have been found in it */
} RowGroup;

static Node *
make_and(Node *a, Node *b)
{
	return (Node *) make_andclause(list_make2(a, b));
}

/* Return a condition as of now, in a form that a dependency can have, or NULL if there is none. */
static Node *
make_usable(Node *condition)
{
	Node *now = timer_constant(TIMESTAMPTZOID, GetCurrentTransactionStartTimestamp());

	if (trust_expression(condition = timer_at(condition, now)) == TRUST_PROCEDURAL)
		return NULL;
	return scans_fold(NULL, stable_pin(scans_simplify(NULL, condition), &(Pinned){0}));
}

/*
 * Return a usable condition that holds wherever the tree holds now.  With "any_time" it is enough
 * that the tree ever holds.  With "discreet" the condition may be applied to hidden rows.
 */
static Node *
widen(Node *tree, bool any_time, bool discreet)
{
	List *args = NIL;

	check_stack_depth();
	if (is_andclause(tree) || is_orclause(tree))
	{
		foreach_ptr(Node, arg, ((BoolExpr *) tree)->args)
			args = lappend(args, widen(arg, any_time, discreet));
		return (Node *) makeBoolExpr(((BoolExpr *) tree)->boolop, args, -1);
	}
	if ((any_time && calls_expression_reads_clock(tree)) || (tree = make_usable(tree)) == NULL ||
		(discreet && !trust_is_discreet(tree)))
		return makeBoolConst(true, false);
	return tree;
}

/* Return the verdict on a row this many microseconds after the threshold has reached the row. */
static Expr *
verdict_near(const RowGroup *group, const Crossing *crossing, int64 offset)
{
	Interval *lag = palloc0(sizeof(Interval));
	Expr *time = (Expr *) makeRelabelType((Expr *) crossing->time, TIMESTAMPTZOID, -1, InvalidOid,
										  COERCE_IMPLICIT_CAST);
	Expr *moment;

	if (pg_sub_s64_overflow(GetCurrentTransactionStartTimestamp() + offset, crossing->present,
							&lag->time))
		elog(ERROR, "a threshold is too far from the present");
	moment = expr_call(F_TIMESTAMPTZ_PL_INTERVAL,
					   list_make2(time, makeConst(INTERVALOID, -1, InvalidOid, sizeof(Interval),
												  IntervalPGetDatum(lag), false, false)));
	return expr_boolean_test((Expr *) timer_at(group->verdict, (Node *) moment), IS_TRUE);
}

/* The callback of a TimerSearch.  It asks for the rows whose verdicts turn at the crossing. */
static Expr *
rows_that_turn(const Crossing *crossing, void *arg)
{
	RowGroup *group = arg;

	group->crossings =
		lappend(group->crossings, memcpy(palloc(sizeof(Crossing)), crossing, sizeof(Crossing)));
	if (!group->is_plain)
		return (Expr *) group->rows;
	return make_andclause(
		list_make2(group->rows, expr_call(F_BOOLNE, list_make2(verdict_near(group, crossing, -1),
															   verdict_near(group, crossing, 1)))));
}

/* Mutator that empties the subqueries.  Their own statements account for the clocks in them. */
static Node *
drop_subqueries(Node *node, void *context)
{
	return node == NULL || IsA(node, Query) ? NULL
											: expression_tree_mutator(node, drop_subqueries, NULL);
}

/* Return when a verdict in the group can next turn, or DT_NOBEGIN if that is not known. */
static TimestampTz
find_moment(RowGroup *group, Oid relid)
{
	Query *query = makeNode(Query);
	RangeTblEntry *entry = makeNode(RangeTblEntry);

	entry->rtekind = RTE_RELATION;
	entry->relid = relid;
	query->rtable = list_make1(entry);
	query->jointree = makeFromExpr(NIL, drop_subqueries(group->verdict, NULL));
	group->is_plain = make_usable(group->verdict) != NULL;
	return timer_next_moment(
		&(TimerSearch){NULL, query, rows_that_turn, group, group->barrier, TIMER_MIN_WAIT});
}

/* Compare the row's side of a crossing with a value of its threshold. */
static Node *
make_bound(const Crossing *crossing, int strategy, Timestamp value)
{
	Oid family = lookup_type_cache(TIMESTAMPTZOID, TYPECACHE_BTREE_OPFAMILY)->btree_opf;

	return (Node *) make_opclause(
		get_opfamily_member(family, exprType(crossing->row), crossing->type, strategy), BOOLOID,
		false, (Expr *) crossing->row, (Expr *) timer_constant(crossing->type, value), InvalidOid,
		InvalidOid);
}

/* Return a condition for the rows that one of the group's thresholds reaches before "until". */
static Node *
make_band(const RowGroup *group, TimestampTz until)
{
	List *bands = list_make1(makeBoolConst(false, false));

	foreach_ptr(const Crossing, crossing, group->crossings)
	{
		Timestamp end;

		if (TIMESTAMP_IS_NOEND(until) ||
			pg_add_s64_overflow(crossing->present, until - GetCurrentTransactionStartTimestamp(),
								&end) ||
			!IS_VALID_TIMESTAMP(end))
			end = DT_NOEND;
		bands = lappend(
			bands, make_and(make_bound(crossing, BTGreaterEqualStrategyNumber, crossing->present),
							make_bound(crossing, BTLessStrategyNumber, end)));
	}
	return (Node *) make_orclause(bands);
}

/* Can the clock make the tree accept a row that it does not accept now, before a step changes? */
static bool
can_turn_true(Node *tree)
{
	return !equal(timer_relax(NULL, tree, DT_NOEND), tree);
}

/*
 * Return a condition for the writes that could be misjudged among the rows that the policy shows
 * now, and bring *moment forward to the first turn among them.  "shown" is a usable form of the
 * policy, or NULL if there is no policy.
 */
static Node *
watch_shown(const Verdicts *verdicts, Node *shown, TimestampTz *moment)
{
	RowGroup group = {shown, widen(verdicts->filter, true, shown != NULL),
					  make_and_qual(verdicts->policy, verdicts->filter)};
	Node *rows = make_and_qual(shown, group.rows);

	if (*moment != DT_NOBEGIN)
	{
		TimestampTz first = find_moment(&group, verdicts->table->relid);

		*moment = Min(*moment, first);
	}

	/* No timer fires that soon, and what has changed by then may concern any row. */
	if (*moment < GetCurrentTransactionStartTimestamp() + TIMER_MIN_WAIT)
		return rows;
	return make_and(rows, widen(make_band(&group, *moment), false, shown != NULL));
}

/* Likewise for the rows that the policy hides now, and may show later. */
static Node *
watch_hidden(const Verdicts *verdicts, Node *shown, TimestampTz *moment)
{
	Node *rows = make_and(widen(timer_relax(NULL, verdicts->policy, DT_NOEND), false, false),
						  (Node *) expr_boolean_test((Expr *) shown, IS_NOT_TRUE));
	RowGroup group = {NULL, make_and(rows, widen(verdicts->filter, true, true)), verdicts->policy};
	TimestampTz first = find_moment(&group, verdicts->table->relid);

	/* As above, a turn that comes sooner than any timer may concern a row outside the band. */
	if (first == DT_NOBEGIN)
		first = GetCurrentTransactionStartTimestamp() + TIMER_TICK;
	else if (first >= GetCurrentTransactionStartTimestamp() + TIMER_MIN_WAIT)
		rows = make_and(rows, widen(make_band(&group, DT_NOEND), false, false));
	*moment = Min(*moment, first);
	return rows;
}

/*
 * Return a condition for all the writes that could be misjudged, and bring *moment forward to the
 * first turn.
 *
 * A policy with users' code cannot be tried out for another time.  If filter/cached.c has replaced
 * that code, the resolved policy is moreover right only for the rows that pass the filter now.  So
 * the first row to enter cannot be found without looking at hidden ones.
 */
static Node *
watch_rows(const Verdicts *verdicts, TimestampTz *moment)
{
	Node *shown;
	Node *rows;

	if (verdicts->policy == NULL)
		return watch_shown(verdicts, NULL, moment);
	if ((shown = make_usable(verdicts->resolved_policy)) == NULL ||
		(make_usable(verdicts->policy) == NULL &&
		 can_turn_true(make_and(verdicts->policy, verdicts->filter))))
	{
		*moment = DT_NOBEGIN;
		return widen(verdicts->policy, true, false);
	}

	/* This goes first, so that no hidden row has a say in its band. */
	rows = watch_shown(verdicts, shown, moment);
	if (can_turn_true(verdicts->policy))
		rows = (Node *) make_orclause(list_make2(rows, watch_hidden(verdicts, shown, moment)));
	return rows;
}

/*
 * Return a Read for the rows that the predicate could misjudge if they were written before *due_at,
 * or NULL if there are none.  On entry, *due_at is when the clock may change what the subqueries
 * and functions have returned, or DT_NOBEGIN if that is not known.  On return, it is when the
 * filter must be resolved again.
 */
Read *
verdict_watch(const Verdicts *verdicts, TimestampTz *due_at)
{
	const TableInfo *table = verdicts->table;
	TimestampTz now = GetCurrentTransactionStartTimestamp();
	Node *rows = tree_simplify(watch_rows(verdicts, due_at), false);
	Read *read;

	*due_at = *due_at == DT_NOBEGIN ? now + TIMER_TICK : Max(*due_at, now + TIMER_MIN_WAIT);
	if (IsA(rows, Const) && !DatumGetBool(((Const *) rows)->constvalue))
		return NULL;

	read = palloc(sizeof(Read));
	*read = (Read){table->relid, GetUserId(), .whole_row = true, .conditions = list_make1(rows)};
	for (int i = 0; i < table->desc->natts; i++)
		if (!TupleDescAttr(table->desc, i)->attisdropped)
			read->columns = bms_add_member(read->columns, i + 1);
	return read;
}
