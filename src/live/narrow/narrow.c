/*
 * narrow.c
 *	  Finding the conditions of a query's or filter's dependencies, and the time of its next run.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "catalog/pg_language.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "live/lookup/rows.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/cost.h"
#include "parser/parsetree.h"
#include "utils/lsyscache.h"
#include "utils/rls.h"
#include "utils/syscache.h"
#include "utils/timestamp.h"

#include "base/compat.h"
#include "live/catalog/catalog.h"
#include "live/catalog/mentions.h"
#include "live/filter/scans.h"
#include "live/filter/tree.h"
#include "live/narrow/demand.h"
#include "live/narrow/narrow.h"
#include "live/narrow/timer.h"
#include "live/narrow/trace.h"
#include "live/narrow/verdict.h"
#include "live/sandbox/stable.h"
#include "live/sandbox/trust.h"

/* Only this many of a scan's first clauses can go into sequences, whose total size is quadratic. */
#define MAX_SEQUENCE 12

/* The state for one run of a live query, or for resolving a filter once. */
typedef struct Narrowing
{
	Narrower narrower;	/* must come first */
	Query *parsed;		/* NULL for a filter */
	bool may_set_timer; /* does the query read the clock, and so far only in its own tree? */
	TimestampTz due_at; /* or DT_NOBEGIN if it is not known */
	Verdicts verdicts;	/* for a filter */
} Narrowing;

/* A statement that is ending. */
typedef struct Ending
{
	const Recording *recording;
	QueryDesc *query;
	List *uses;
	List *scans;			 /* ScanDemands */
	Bitmapset *fixed_params; /* see scans_fixed_params() */
	TimestampTz until;		 /* when conditions must hold until, or DT_NOBEGIN for now alone */
} Ending;

/*
 * May the table have rows that the subscriber must not learn of by choosing a clause?  The clauses
 * in another role's SECURITY DEFINER function were not written by the subscriber.
 */
static bool
is_protected(const Recording *recording, const Read *read)
{
	return GetUserId() == recording->author &&
		   (read->role != recording->author ||
			check_enable_rls(read->relid, InvalidOid, true) == RLS_ENABLED);
}

/* Mutator that knows IS NULL to be false for a NOT NULL column.  The context is the Relation. */
static Node *
drop_null_tests(Node *node, void *context)
{
	const NullTest *test = (const NullTest *) node;

	if (node != NULL && IsA(node, NullTest) && test->nulltesttype == IS_NULL && !test->argisrow &&
		IsA(test->arg, Var) && ((Var *) test->arg)->varattno > 0 &&
		compat_column_is_not_null(RelationGetRelid((Relation) context),
								  ((Var *) test->arg)->varattno))
		return makeBoolConst(false, false);
	return expression_tree_mutator(node, drop_null_tests, context);
}

/* Restate a clause of a scan as a part of a dependency's filter.  NULL if it cannot be one. */
static Node *
make_clause(const Ending *ending, const Scan *scan, Relation rel, Node *clause)
{
	clause = scans_translate(ending->query, ending->fixed_params, scan, rel->rd_id, clause);
	if (clause == NULL)
		return NULL;
	if (ending->until != DT_NOBEGIN)
		clause = timer_relax(ending->query, clause, ending->until);

	/* The statement runs again under a new text search configuration, as under any setting. */
	return scans_fold(ending->query, stable_pin_configuration(drop_null_tests(clause, rel)));
}

/*
 * May a dependency on a protected table apply this clause to hidden rows?  The subscriber can count
 * the runs.  That tells no more than EXPLAIN ANALYZE does if the clause is one that the planner too
 * may apply first, or if it is the policy's own.
 */
static bool
is_discreet(const Ending *ending, const Read *read, Node *clause)
{
	return trust_is_discreet(clause) ||
		   (read->role == GetUserId() &&
			list_member(
				make_ands_implicit(linitial(scans_policy_conditions(ending->query, read->relid))),
				clause));
}

/*
 * Return the nth own clause of a scan, in a sequence after all those that the scan tests first.  It
 * then meets only the rows that the scan would show it, so it may be one that leaks.  Returns NULL
 * if an earlier clause, which may be a policy's, cannot be restated exactly.
 */
static Node *
make_sequence(const Ending *ending, const ScanDemand *demand, Relation rel, int n, Node *clause)
{
	List *earlier = NIL;

	if (!demand->is_in_order || n >= Min(list_length(demand->own), MAX_SEQUENCE))
		return NULL;
	for (int i = 0; i < n; i++)
	{
		Ending now = *ending;
		Node *exact;

		now.until = DT_NOBEGIN;
		exact = make_clause(&now, demand->scan, rel, list_nth(demand->own, i));
		if (exact == NULL ||
			!equal(exact, make_clause(ending, demand->scan, rel, list_nth(demand->own, i))))
			return NULL;
		earlier = lappend(earlier, exact);
	}
	return tree_make_sequence(earlier, clause);
}

/*
 * Should a clause from a window or a join be kept?  *forms has those kept so far, without their
 * constants.  Several nodes may have a window on one key, and the topmost has read the least.  An
 * index may have columns that the query does not read, and has no right to.
 */
static bool
is_worth_keeping(Node *clause, const Read *read, List **forms)
{
	int count;
	Node *form = tree_lift_constants(clause, false, makeStringInfo(), &count);

	if (!bms_is_subset(tree_columns(clause), read->columns) ||
		(!IsA(clause, ScalarArrayOpExpr) && list_member(*forms, form)))
		return false;
	*forms = lappend(*forms, form);
	return true;
}

/*
 * May a scan be of a partition that was joined to its counterpart alone?  The planner leaves out
 * the partitions that have none.  What the other pairs have shown says nothing of those, and they
 * can be given a counterpart by DDL that runs no query.
 */
static bool
may_be_joined_apart(const Ending *ending, const Read *read, const ScanDemand *demand)
{
	return enable_partitionwise_join &&
		   rt_fetch(demand->scan->scanrelid, ending->query->plannedstmt->rtable)->relid !=
			   read->relid;
}

/* Return the condition for the rows of one scan that could matter. */
static Expr *
make_condition(const Ending *ending, const Read *read, const ScanDemand *demand)
{
	Relation rel = table_open(read->relid, NoLock);
	bool protected = is_protected(ending->recording, read);
	List *derived = may_be_joined_apart(ending, read, demand) ? NIL : demand->derived;
	List *forms = NIL;
	List *kept = NIL;

	foreach_ptr(Node, original, list_concat_copy(demand->own, derived))
	{
		bool is_own = foreach_current_index(original) < list_length(demand->own);
		Node *clause = make_clause(ending, demand->scan, rel, original);

		/* EXPLAIN ANALYZE tells nothing of a scan that has not run. */
		if (clause == NULL || (protected && demand->is_shut) ||
			(!is_own && !is_worth_keeping(clause, read, &forms)))
			continue;
		if (protected && !is_discreet(ending, read, clause))
			clause = make_sequence(ending, demand, rel, foreach_current_index(original), clause);
		if (clause != NULL)
			kept = list_concat_unique(kept, make_ands_implicit((Expr *) clause));
	}
	table_close(rel, NoLock);
	return make_ands_explicit(kept);
}

/*
 * Is an entry that has no scan a spare copy of one that has?  The planner leaves such copies behind
 * when it plans EXISTS in two ways, or turns min() into a subquery.  It also omits a scan that
 * partitions or a CHECK prove empty, but those can change.
 */
static bool
is_spare_copy(const Ending *ending, const RangeTblEntry *entry)
{
	Relation rel = table_open(entry->relid, NoLock);
	bool is_plain = rel->rd_rel->relkind == RELKIND_RELATION && rel->rd_rel->relchecks == 0;

	table_close(rel, NoLock);
	foreach_ptr(const ScanDemand, demand, is_plain ? ending->scans : NIL)
	{
		const RangeTblEntry *other =
			rt_fetch(demand->scan->scanrelid, ending->query->plannedstmt->rtable);

		if (demand->in_subplan && other->relid == entry->relid && equal(other->eref, entry->eref))
			return true;
	}
	return false;
}

/* Return the conditions for one table of the statement, or NIL for every row. */
static List *
find_conditions(const Ending *ending, const TableUse *use)
{
	PlannedStmt *statement = ending->query->plannedstmt;
	List *conditions = NIL;

	if (!use->can_narrow)
		return NIL;
	foreach_ptr(const ScanDemand, demand, ending->scans)
	{
		/* Such a scan stands for a join, and does not say of which tables. */
		if (demand->scan->scanrelid == 0)
			return NIL;
		if (scans_belongs_to(statement, demand->scan->scanrelid, use->rtindex))
			conditions = list_append_unique(conditions, make_condition(ending, &use->read, demand));
	}
	if (conditions == NIL && is_spare_copy(ending, rt_fetch(use->rtindex, statement->rtable)))
		return list_make1(makeBoolConst(false, false));
	return conditions;
}

/* The callback of a TimerSearch. */
static Expr *
rows_of_table(const Crossing *crossing, void *arg)
{
	const Ending *ending = arg;
	Oid relid = crossing->relid;
	List *all = NIL;

	foreach_ptr(const TableUse, use, ending->uses)
	{
		List *conditions = use->read.relid == relid ? find_conditions(ending, use) : NIL;

		if (use->read.relid == relid && conditions == NIL)
			return (Expr *) makeBoolConst(true, false);
		all = list_concat(all, conditions);
	}
	return all != NIL ? make_orclause(all) : (Expr *) makeBoolConst(true, false);
}

/* Does a table's condition have all the clauses of its scans, and so all those of its policy? */
static bool
keeps_all_clauses(const Ending *ending, const TableUse *use)
{
	Relation rel = table_open(use->read.relid, NoLock);
	bool keeps_all = use->can_narrow;

	foreach_ptr(const ScanDemand, demand, ending->scans)
		if (scans_belongs_to(ending->query->plannedstmt, demand->scan->scanrelid, use->rtindex))
			foreach_ptr(Node, clause, demand->own)
				keeps_all &= make_clause(ending, demand->scan, rel, clause) != NULL;
	table_close(rel, NoLock);
	return keeps_all;
}

/*
 * Like rows_of_table(), but for a subquery of a filter or policy.  It gives up if the timer could
 * fire at the time of a row that the table's policy hides, or if the subscriber could test a guess.
 */
static Expr *
visible_rows_of_table(const Crossing *crossing, void *arg)
{
	const Ending *ending = arg;

	foreach_ptr(const TableUse, use, ending->uses)
		if (use->read.relid == crossing->relid &&
			(is_protected(ending->recording, &use->read) ||
			 (check_enable_rls(use->read.relid, use->read.role, true) == RLS_ENABLED &&
			  !keeps_all_clauses(ending, use))))
			return NULL;
	return rows_of_table(crossing, arg);
}

/* Return a moment, put off if no timer fires that soon.  DT_NOBEGIN stays as it is. */
static TimestampTz
put_off(TimestampTz moment)
{
	return moment != DT_NOBEGIN
			   ? Max(moment, GetCurrentTransactionStartTimestamp() + TIMER_MIN_WAIT)
			   : moment;
}

/* Set the timer of a live query, if its own statement is all that reads the clock. */
static void
time_query(Narrowing *narrowing, Ending *ending)
{
	QueryDesc *query = ending->query;

	if (query->sourceText != ending->recording->own_text)
		narrowing->may_set_timer = !calls_tree_names_clock((Node *) scans_all_expressions(query));
	else if (!calls_hide_clock(&ending->recording->calls))
	{
		ending->until = DT_NOEND;
		ending->until = narrowing->due_at = put_off(timer_next_moment(
			&(TimerSearch){query, narrowing->parsed, rows_of_table, ending, NULL, TIMER_MIN_WAIT}));
	}
}

/* If a statement that a filter has run reads the clock, bring the filter's timer forward. */
static void
time_subquery(Narrowing *narrowing, Ending *ending)
{
	QueryDesc *query = ending->query;
	Query *parsed = rows_running_query(query->sourceText);
	TimestampTz moment = DT_NOBEGIN;
	Calls calls = {0};

	if (!calls_tree_names_clock((Node *) scans_all_expressions(query)))
		return;
	if (parsed != NULL)
		calls_inspect_tree(&calls, (Node *) parsed);
	if (parsed != NULL && !calls_hide_clock(&calls))
	{
		ending->until = DT_NOEND;
		moment = timer_next_moment(&(TimerSearch){query, parsed, visible_rows_of_table, ending});
		ending->until = put_off(moment);
	}
	narrowing->due_at = Min(narrowing->due_at, moment);
}

/* The Narrower's callback for a statement that has been started. */
static void
statement_started(QueryDesc *query, int flags)
{
	if ((flags & (EXEC_FLAG_EXPLAIN_ONLY | EXEC_FLAG_BACKWARD | EXEC_FLAG_REWIND)) == 0)
		trace_start(query);
}

/* The Narrower's callback for a statement that is ending. */
static void
statement_ending(Recording *recording, QueryDesc *query, List *uses)
{
	Narrowing *narrowing = (Narrowing *) recording->narrower;
	bool is_own = query->sourceText == recording->own_text;
	Ending ending = {recording, query, uses, .until = DT_NOBEGIN};
	bool any_protected = false;
	bool any_wanted = false;

	foreach_ptr(const TableUse, use, uses)
	{
		any_protected |= is_protected(recording, &use->read);
		any_wanted |= use->can_narrow;
	}
	if (any_wanted)
	{
		ending.scans = demand_find(query, is_own ? narrowing->parsed : NULL, any_protected);
		ending.fixed_params = scans_fixed_params(query);
	}

	if (narrowing->may_set_timer)
		time_query(narrowing, &ending);
	else if (narrowing->parsed == NULL && narrowing->due_at != DT_NOBEGIN)
		time_subquery(narrowing, &ending);

	foreach_ptr(TableUse, use, uses)
		use->read.conditions = find_conditions(&ending, use);
}

/*
 * Have a recording narrow its conditions.  "parsed" is the rewritten form of the statement whose
 * text is Recording.own_text, and Recording.calls has what that mentions.
 */
void
narrow_enable(Recording *recording, Query *parsed)
{
	Narrowing *narrowing = palloc(sizeof(Narrowing));

	*narrowing = (Narrowing){{statement_started, statement_ending},
							 parsed,
							 (recording->calls.signs & SIGN_CLOCK) != 0,
							 DT_NOBEGIN};
	recording->narrower = &narrowing->narrower;
}

/*
 * The Narrower's callback for a policy or filter that is folded but for its readings of the clock.
 */
static Node *
note_timed_tree(Recording *recording, Node *tree)
{
	Verdicts *verdicts = &((Narrowing *) recording->narrower)->verdicts;

	*(OidIsValid(recording->author) ? &verdicts->filter : &verdicts->policy) =
		tree_simplify(tree, true);
	return timer_at(tree, timer_constant(TIMESTAMPTZOID, GetCurrentTransactionStartTimestamp()));
}

/* Like narrow_enable(), for resolving a filter.  narrow_finish_filter() must follow that. */
void
narrow_enable_filter(Recording *recording)
{
	Narrowing *narrowing = palloc(sizeof(Narrowing));

	*narrowing =
		(Narrowing){{statement_started, statement_ending, note_timed_tree}, .due_at = DT_NOEND};
	recording->narrower = &narrowing->narrower;
}

/*
 * May a filter's functions have read the clock where neither its trees nor its statements show it?
 * What an SQL function does shows there, unless it is taken to be IMMUTABLE, or is inlined into a
 * function of another language.
 */
static bool
functions_hide_clock(const Calls *calls)
{
	Calls others = *calls;

	if (!calls_read_clock(calls, true))
		return false;
	others.inspected[false] = NIL;
	foreach_oid(function, calls->inspected[false])
	{
		if (GetSysCacheOid1(PROCOID, Anum_pg_proc_prolang, ObjectIdGetDatum(function)) ==
			SQLlanguageId)
		{
			if (func_volatile(function) == PROVOLATILE_IMMUTABLE)
				others.inspected[false] = lappend_oid(others.inspected[false], function);
		}
		else if (catalog_function_is_procedural(function))
			return calls_hide_clock(calls);
	}
	return calls_hide_clock(&others);
}

/* Has note_timed_tree() replaced a reading of the clock?  Recording.calls does not show those. */
static bool
has_timed_tree(const Narrowing *narrowing)
{
	return calls_expression_reads_clock(
		(Node *) list_make2(narrowing->verdicts.policy, narrowing->verdicts.filter));
}

/*
 * May a filter's predicate have been another at an earlier time?  That can be so though it will
 * never change again, and has no timer.
 */
bool
narrow_filter_reads_clock(const Recording *recording)
{
	const Narrowing *narrowing = (const Narrowing *) recording->narrower;

	return calls_read_clock(&recording->calls, true) ||
		   (narrowing != NULL && has_timed_tree(narrowing));
}

/*
 * Work out narrow_due_at() for a filter that has been resolved.  If it reads the clock, this may
 * add a Read of its own table to the resolution.
 */
void
narrow_finish_filter(Recording *recording, const TableInfo *table, Resolution *resolution)
{
	Narrowing *narrowing = (Narrowing *) recording->narrower;
	Verdicts *verdicts = &narrowing->verdicts;
	Read *read;

	if (recording->clock_folded || functions_hide_clock(&recording->calls))
		narrowing->due_at = DT_NOBEGIN;
	verdicts->table = table;
	verdicts->resolved_policy = resolution->policy;
	if (verdicts->filter == NULL)
		verdicts->filter = resolution->filter;
	if (narrowing->due_at == DT_NOEND && !has_timed_tree(narrowing))
		return;
	if ((read = verdict_watch(verdicts, &narrowing->due_at)) != NULL)
		resolution->reads = lappend(list_copy(resolution->reads), read);
}

/* Return when the clock may next change the result of a recorded run. */
TimestampTz
narrow_due_at(const Recording *recording)
{
	const Narrowing *narrowing = (const Narrowing *) recording->narrower;

	if (narrowing != NULL && narrowing->due_at != DT_NOBEGIN)
		return narrowing->due_at;
	return calls_read_clock(&recording->calls, true)
			   ? GetCurrentTransactionStartTimestamp() + TIMER_TICK
			   : DT_NOEND;
}
