/*
 * reads.c
 *	  Recording which rows of which tables a policy or subquery has read.
 *
 * A statement that starts is taken to read every row of each of its tables.  If it gets to its end,
 * scans.c works out which rows it could really have read.  The hooks are installed in every
 * process, but they record only within reads_record().
 *
 * A function may run a statement for each of very many rows.  So the hooks work in memory that is
 * soon freed, and put in Recording.context only what is new to the recording.
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "access/table.h"
#include "catalog/objectaccess.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parse_coerce.h"
#include "rewrite/rowsecurity.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/rls.h"

#include "base/compat.h"
#include "base/local.h"
#include "live/catalog/catalog.h"
#include "live/catalog/mentions.h"
#include "live/catalog/premise.h"
#include "live/filter/portable.h"
#include "live/filter/reads.h"
#include "live/filter/scans.h"
#include "live/filter/tree.h"
#include "live/lookup/rows.h"

/* A Read has at most this many conditions, and fewer in a repetitive recording. */
#define MAX_CONDITIONS 1000
#define MAX_REPETITIVE_CONDITIONS 32

static ExecutorStart_hook_type next_executor_start;
static ExecutorEnd_hook_type next_executor_end;
static object_access_hook_type next_object_access;

static Recording *current; /* NULL outside reads_record() */
static List *uses;		   /* the TableUses of the statements that have not ended */

/*
 * Add a column to a Read; zero means the whole row.  System columns other than tableoid are
 * refused, because a dependency could not notice changes to them.
 */
static void
add_column(Read *read, Relation rel, int attnum)
{
	if (attnum < 0 && attnum != TableOidAttributeNumber)
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
						errmsg("cannot follow a system column of table \"%s\"",
							   RelationGetRelationName(rel)),
						errhint("Use the table's own columns.")));
	if (attnum > 0)
		read->columns = bms_add_member(read->columns, attnum);
	read->whole_row |= attnum == 0;
}

/* Fill in the columns that a statement selects, and those that the table's policies look at. */
static void
find_columns(Read *read, const Bitmapset *selected)
{
	Relation rel = table_open(read->relid, AccessShareLock);
	int member = -1;

	while ((member = bms_next_member(selected, member)) >= 0)
		add_column(read, rel, member + FirstLowInvalidHeapAttributeNumber);
	foreach_ptr(RowSecurityPolicy, policy, rel->rd_rsdesc != NULL ? rel->rd_rsdesc->policies : NIL)
		foreach_node(Var, column, pull_vars_of_level((Node *) policy->qual, 0))
			add_column(read, rel, Max(column->varattno, 0));

	for (int i = 0; read->whole_row && i < RelationGetNumberOfAttributes(rel); i++)
		if (!TupleDescAttr(RelationGetDescr(rel), i)->attisdropped)
			add_column(read, rel, i + 1);
	table_close(rel, NoLock);
}

/* Return the recording's Read for the same table and role, after adding an empty one if need be. */
static Read *
find_read(Recording *recording, const Read *like)
{
	MemoryContext caller;
	Read *read;

	foreach_ptr(Read, known, recording->reads)
		if (known->relid == like->relid && known->role == like->role)
			return known;
	caller = MemoryContextSwitchTo(recording->context);
	read = palloc(sizeof(Read));
	*read = (Read){like->relid, like->role};
	recording->reads = lappend(recording->reads, read);
	MemoryContextSwitchTo(caller);
	return read;
}

/* Does the Read cover every row? */
static bool
is_unconditional(const Read *read)
{
	const Const *first = read->conditions != NIL ? linitial(read->conditions) : NULL;

	return first != NULL && IsA(first, Const) && DatumGetBool(first->constvalue);
}

/* Do two conditions test the same columns, clause by clause, as two runs of one statement do? */
static bool
have_same_form(List *clauses, List *others)
{
	ListCell *a;
	ListCell *b;

	if (list_length(clauses) != list_length(others))
		return false;
	forboth(a, clauses, b, others)
		if (!bms_equal(tree_columns(lfirst(a)), tree_columns(lfirst(b))))
			return false;
	return true;
}

/*
 * Replace the conditions of each form with the clauses that they all share.  Returns NIL, for every
 * row, if those of some form share nothing, or there are more than "limit" forms.
 */
static List *
keep_shared_clauses(List *conditions, int limit)
{
	List *models = NIL; /* the clauses of the first condition of each form */
	List *shared = NIL;
	ListCell *cell;

	foreach_ptr(Expr, condition, conditions)
	{
		List *clauses = make_ands_implicit(condition);
		List *kept = NIL;
		int form = 0;

		while (form < list_length(models) && !have_same_form(clauses, list_nth(models, form)))
			form++;
		if (form == list_length(models))
		{
			models = lappend(models, clauses);
			shared = lappend(shared, clauses);
		}
		foreach_ptr(Node, clause, list_nth(shared, form))
			if (list_member(clauses, clause))
				kept = lappend(kept, clause);
		if (kept == NIL || form == limit)
			return NIL;
		lfirst(list_nth_cell(shared, form)) = kept;
	}
	foreach(cell, shared)
		lfirst(cell) = make_ands_explicit(lfirst(cell));
	return shared;
}

/* Does the condition have every clause of one of the others, so that it adds no row to theirs? */
static bool
is_covered(Expr *condition, List *others)
{
	List *clauses = make_ands_implicit(condition);

	foreach_ptr(Expr, other, others)
	{
		bool has_all = is_andclause(other) || list_member(clauses, other);

		foreach_ptr(Node, clause, is_andclause(other) ? ((BoolExpr *) other)->args : NIL)
			if (!(has_all = list_member(clauses, clause)))
				break;
		if (has_all)
			return true;
	}
	return false;
}

/*
 * Add conditions to a Read's.  A function that is called for many values gives a condition for
 * each, such as "room = 7 AND who = 1".  Once they are too many, "who = 1" takes their place, and
 * covers those that follow.  Returns NIL for every row.
 */
static List *
add_conditions(const Recording *recording, List *conditions, List *more)
{
	int limit = recording->repetitive ? MAX_REPETITIVE_CONDITIONS : MAX_CONDITIONS;
	MemoryContext caller = CurrentMemoryContext;

	foreach_ptr(Expr, condition, more)
	{
		/* Without a Narrower, the conditions are in digests that 0.1.0 has stored. */
		if (recording->narrower == NULL ? list_member(conditions, condition)
										: is_covered(condition, conditions))
			continue;
		MemoryContextSwitchTo(recording->context);
		conditions = lappend(conditions, copyObject(condition));
		MemoryContextSwitchTo(caller);
	}
	if (list_length(conditions) <= limit)
		return conditions;
	MemoryContextSwitchTo(recording->context);
	conditions = recording->narrower != NULL ? keep_shared_clauses(conditions, limit / 2) : NIL;
	MemoryContextSwitchTo(caller);
	return conditions;
}

/*
 * Add what one statement read of a table to the recording.  If "more" has no conditions, it counts
 * as having read every row.
 */
void
reads_add(Recording *recording, const Read *more)
{
	Read *read = find_read(recording, more);
	MemoryContext caller;

	if (!is_unconditional(read))
		read->conditions =
			more->conditions != NIL && !list_member(more->conditions, makeBoolConst(true, false))
				? add_conditions(recording, read->conditions, more->conditions)
				: NIL;
	read->whole_row |= more->whole_row;
	read->by_name |= more->by_name;

	caller = MemoryContextSwitchTo(recording->context);
	read->columns = bms_add_members(read->columns, more->columns);
	if (read->conditions == NIL)
		read->conditions = list_make1(makeBoolConst(true, false));
	MemoryContextSwitchTo(caller);
}

/*
 * Return a number for the nesting of settings, which is higher inside a function with a SET clause.
 */
static int
settings_level(void)
{
	int level = NewGUCNestLevel();

	AtEOXact_GUC(true, level);
	return level;
}

/* Remove a statement's entries from "uses", and return them. */
static List *
take_uses(const QueryDesc *query)
{
	List *taken = NIL;
	ListCell *cell;

	foreach(cell, uses)
	{
		if (((TableUse *) lfirst(cell))->query != query)
			continue;
		taken = lappend(taken, lfirst(cell));
		uses = foreach_delete_current(uses, cell);
	}
	return taken;
}

/* Add a copy of an entry to "uses".  It has to outlast its statement, if that fails. */
static void
keep_use(const TableUse *use)
{
	MemoryContext caller = MemoryContextSwitchTo(current->context);
	TableUse *kept = memcpy(palloc(sizeof(TableUse)), use, sizeof(TableUse));

	kept->read.columns = bms_copy(use->read.columns);
	uses = lappend(uses, kept);
	MemoryContextSwitchTo(caller);
}

/* Add what the entries have read to the recording, and free them. */
static void
record_uses(List *taken)
{
	foreach_ptr(TableUse, use, taken)
	{
		reads_add(current, &use->read);
		bms_free(use->read.columns);
	}
	list_free_deep(taken);
}

/*
 * Note that a relation may have been found by its name.  If the search path finds it, add a premise
 * on that, since the same code would read any other relation that came to shadow the name.
 */
void
reads_note_name(Read *read)
{
	Question question = {PREMISE_RELATION, NULL, get_rel_name(read->relid), read->relid};
	MemoryContext caller;

	read->by_name = true;
	if (premise_ask(&question) != read->relid)
		return;
	caller = MemoryContextSwitchTo(GetMemoryChunkContext(read));
	read->premises = premises_add_known(read->premises, &question, read->relid);
	MemoryContextSwitchTo(caller);
}

/* Does the statement return text to a function, which could go on to convert it to a date? */
static bool
hands_text_to_function(const QueryDesc *query)
{
	if (query->sourceText != NULL &&
		(query->sourceText == current->own_text || strcmp(query->sourceText, SUBQUERY_TEXT) == 0))
		return false;
	for (int i = 0; query->tupDesc != NULL && i < query->tupDesc->natts; i++)
		foreach_oid(part, catalog_types_within(NIL, TupleDescAttr(query->tupDesc, i)->atttypid))
			if (TypeCategory(part) == TYPCATEGORY_STRING || part == JSONOID || part == JSONBOID)
				return true;
	return false;
}

/*
 * Note the tables of a statement that is about to start, and keep it from using parallel workers.
 */
static void
note_start(QueryDesc *query)
{
	MemoryContext scratch = CHILD_CONTEXT("pushidx statement's start");
	MemoryContext caller = MemoryContextSwitchTo(scratch);

	/* A statement that failed, and so never ended, may have had the same address. */
	record_uses(take_uses(query));

	if (query->plannedstmt->invalItems != NIL)
		current->calls.uses |= USES_FUNCTIONS;
	foreach_node(RangeTblEntry, entry, query->plannedstmt->rtable)
	{
		Bitmapset *selected;
		Oid role;
		TableUse use;

		if (!compat_entry_access(query->plannedstmt, entry, &role, &selected))
			continue;
		use = (TableUse){query,
						 foreach_current_index(entry) + 1,
						 GetUserId(),
						 settings_level(),
						 {entry->relid, OidIsValid(role) ? role : GetUserId()}};
		find_columns(&use.read, selected);
		use.read.by_name = OidIsValid(current->author) || query->sourceText == NULL ||
						   strcmp(query->sourceText, SUBQUERY_TEXT) != 0;
		if (use.read.by_name)
			reads_note_name(find_read(current, &use.read));
		current->others_read |= query->sourceText != current->own_text;
		keep_use(&use);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);

	/* Our hooks would not see what functions read in a parallel worker. */
	if (query->plannedstmt->parallelModeNeeded)
	{
		query->plannedstmt =
			memcpy(palloc(sizeof(PlannedStmt)), query->plannedstmt, sizeof(PlannedStmt));
		query->plannedstmt->parallelModeNeeded = false;
	}
}

/*
 * Would a dependency with the scan's own conditions tell the subscriber about hidden rows?
 *
 * The subscriber gets a reset for every change that meets the conditions.  A subscriber who wrote
 * the conditions could test a guess at a hidden value that way.  So the subscriber's conditions may
 * be used only together with every clause that hides rows.  "complete" says that no clause of the
 * scan was left out, and "alone" that the statement reads no other table.
 */
static bool
would_reveal(const Read *read, bool complete, bool alone)
{
	/*
	 * The conditions in a policy, or in another role's SECURITY DEFINER function, were not written
	 * by the subscriber.
	 */
	if (GetUserId() != current->author)
		return false;

	/*
	 * The table was read with a view owner's privileges, and a join in the view can hide rows too.
	 */
	if (read->role != current->author)
		return !complete || !alone;
	return !complete && check_enable_rls(read->relid, InvalidOid, true) == RLS_ENABLED;
}

/*
 * Is there any use in finding conditions for a table of a statement that is ending?  They are
 * computed as the present user and settings, which must be the same as when the statement started.
 */
static bool
can_narrow(const TableUse *use)
{
	return use->user == GetUserId() && use->settings_level == settings_level() &&
		   !current->calls.sets_config && !is_unconditional(find_read(current, &use->read));
}

/*
 * Return the conditions for a table of a statement that is ending, or NIL for every row.  Where the
 * scan's conditions would reveal too much, the conditions come from the subscriber's policies
 * alone, or there are none.
 */
static List *
find_conditions(const TableUse *use, bool alone)
{
	const Read *read = &use->read;
	List *conditions;
	bool complete;

	/* Only 0.1.0's digests need these conditions, and that version had no cached functions. */
	if (current->repetitive || !can_narrow(use))
		return NIL;
	conditions = scans_conditions(use->query, use->rtindex, &complete);
	if (!would_reveal(read, complete, alone))
		return conditions;
	return read->role == current->author ? scans_policy_conditions(use->query, read->relid) : NIL;
}

/* Record what a statement has called and read, just before the executor shuts it down. */
static void
note_end(QueryDesc *query)
{
	MemoryContext scratch = query->estate->es_query_cxt;
	MemoryContext caller = MemoryContextSwitchTo(scratch);
	List *ended = take_uses(query);
	Mentions mentions =
		mentions_in_tree((Node *) (current->narrower != NULL ? scans_all_expressions(query)
															 : scans_expressions(query)));
	int ntables = 0;

	/* Text that is cast to a time may be 'now' if it comes from a subplan over a table. */
	current->calls.signs &= ~SIGN_SUBPLAN_CAST;
	MemoryContextSwitchTo(current->context);
	calls_note_mentions(&current->calls, &mentions);
	MemoryContextSwitchTo(scratch);
	if (ended != NIL && (current->calls.signs & SIGN_SUBPLAN_CAST))
		current->calls.signs |= SIGN_CLOCK;
	if (ended != NIL && hands_text_to_function(query))
		current->calls.signs |= SIGN_RESULT;
	if (current->narrower != NULL)
	{
		current->samples |= scans_any_sample(query);
		foreach_ptr(TableUse, use, ended)
			use->can_narrow = can_narrow(use);
		current->narrower->ending(current, query, ended);
	}
	foreach_ptr(TableUse, use, ended)
		ntables += get_rel_relkind(use->read.relid) != RELKIND_VIEW;
	foreach_ptr(TableUse, use, ended)
		if (current->narrower == NULL)
			use->read.conditions = find_conditions(use, ntables == 1);
	record_uses(ended);
	MemoryContextSwitchTo(caller);
}

static void
executor_start(QueryDesc *query, int flags)
{
	if (current != NULL)
		note_start(query);
	(next_executor_start != NULL ? next_executor_start : standard_ExecutorStart)(query, flags);
	if (current != NULL && current->narrower != NULL)
		current->narrower->started(query, flags);
}

static void
executor_end(QueryDesc *query)
{
	if (current != NULL)
		note_end(query);
	(next_executor_end != NULL ? next_executor_end : standard_ExecutorEnd)(query);
}

/*
 * The object access hook.  It records each function that is about to run, and in a worker refuses a
 * function that is not portable (see portable.h).
 */
static void
object_access(ObjectAccessType access, Oid catalog, Oid oid, int subid, void *arg)
{
	if (next_object_access != NULL)
		next_object_access(access, catalog, oid, subid, arg);
	if (access != OAT_FUNCTION_EXECUTE)
		return;
	if (current != NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(current->context);

		calls_note_function(&current->calls, oid);
		MemoryContextSwitchTo(caller);
	}
	plans_note_function(oid);
	portable_enforce(oid);
}

/* Install the hooks, when the library is loaded. */
void
reads_init(void)
{
	next_executor_start = ExecutorStart_hook;
	ExecutorStart_hook = executor_start;
	next_executor_end = ExecutorEnd_hook;
	ExecutorEnd_hook = executor_end;
	next_object_access = object_access_hook;
	object_access_hook = object_access;
}

/*
 * Run the body, and add what it reads and calls to the recording, in the current memory context.
 * Calls cannot nest.
 */
void
reads_record(Recording *recording, void (*body)(void *arg), void *arg)
{
	Assert(current == NULL);
	recording->context = CurrentMemoryContext;
	uses = NIL;
	PG_TRY();
	{
		current = recording;
		body(arg);
	}
	PG_FINALLY();
	{
		current = NULL;
	}
	PG_END_TRY();
	foreach_ptr(TableUse, use, uses)
		reads_add(recording, &use->read);
}
