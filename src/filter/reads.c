/*
 * reads.c
 *	  Recording what an evaluation depends on: which rows of which tables, and what else.
 *
 * A statement that starts is taken to read the whole of each of its tables.  If it gets to its
 * end, scans.c narrows that down.
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "access/table.h"
#include "catalog/objectaccess.h"
#include "catalog/pg_language.h"
#include "catalog/pg_proc.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "rewrite/rowsecurity.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/formatting.h"
#include "utils/lsyscache.h"
#include "utils/rls.h"
#include "utils/syscache.h"

#include "base/compat.h"
#include "filter/catalog.h"
#include "filter/reads.h"
#include "filter/scans.h"

/* Past this many conditions, as from a loop of queries, the whole table counts as read. */
#define MAX_CONDITIONS 1000

/* One entry of a running statement's range table. */
typedef struct Use
{
	QueryDesc *query; /* NULL once it has ended */
	Index rtindex;
	Read read;
} Use;

static ExecutorStart_hook_type next_executor_start;
static ExecutorEnd_hook_type next_executor_end;
static object_access_hook_type next_object_access;

static Recording *current;
static List *uses;

static bool
is_clock(Oid function, void *context)
{
	return function == F_NOW || function == F_TRANSACTION_TIMESTAMP ||
		   function == F_STATEMENT_TIMESTAMP || function == F_CLOCK_TIMESTAMP ||
		   function == F_TIMEOFDAY || function == F_AGE_TIMESTAMP || function == F_AGE_TIMESTAMPTZ;
}

bool
reads_node_is_clock(Node *node)
{
	if (IsA(node, SQLValueFunction))
		return ((SQLValueFunction *) node)->type != NAMEOID;
	return check_functions_in_node(node, is_clock, NULL);
}

/* PL/pgSQL evaluates these key words where no hook can see them. */
static bool
names_clock(HeapTuple function)
{
	static const char *const words[] = {"current_date", "current_time", "current_timestamp",
										"localtime", "localtimestamp"};
	static const char letters[] = "abcdefghijklmnopqrstuvwxyz0123456789_";
	bool isnull;
	char *body =
		TextDatumGetCString(SysCacheGetAttr(PROCOID, function, Anum_pg_proc_prosrc, &isnull));

	for (body = asc_tolower(body, strlen(body)); *body != '\0'; body += strcspn(body, letters))
	{
		size_t length = strspn(body, letters);

		for (size_t i = 0; i < lengthof(words); i++)
			if (strlen(words[i]) == length && strncmp(body, words[i], length) == 0)
				return true;
		body += length;
	}
	return false;
}

static bool
is_unrepeatable(Form_pg_proc function)
{
	const char *name = NameStr(function->proname);

	if (function->oid == F_SET_CONFIG || function->oid == F_PG_SLEEP)
		return false;
	return function->provolatile == PROVOLATILE_VOLATILE ||
		   (strncmp(name, "has_", 4) == 0 && strstr(name, "_privilege") != NULL);
}

static bool
note_function(Oid function, void *context)
{
	Recording *recording = context;
	HeapTuple tuple = SearchSysCache1(PROCOID, ObjectIdGetDatum(function));
	Form_pg_proc form;

	if (!HeapTupleIsValid(tuple))
		return false;
	form = (Form_pg_proc) GETSTRUCT(tuple);
	if (is_clock(function, NULL))
		recording->used_clock = true;
	else if (catalog_is_builtin(function) && is_unrepeatable(form))
		recording->unrepeatable = function;
	else if (!catalog_is_builtin(function) && catalog_function_is_procedural(function))
	{
		recording->used_functions = true;
		recording->used_clock |= form->prolang != SQLlanguageId && names_clock(tuple);
	}
	ReleaseSysCache(tuple);
	return false;
}

static bool
inspect_node(Node *node, void *context)
{
	Recording *recording = context;

	if (node == NULL)
		return false;
	if (IsA(node, Query))
		return query_tree_walker((Query *) node, inspect_node, context, 0);
	recording->used_clock |= reads_node_is_clock(node);
	(void) check_functions_in_node(node, note_function, recording);
	return expression_tree_walker(node, inspect_node, context);
}

void
reads_inspect(Recording *recording, Node *tree)
{
	(void) inspect_node(tree, recording);
}

/* The columns that a statement selects, and those that the table's policies look at. */
static Bitmapset *
columns_read(Oid relid, const Bitmapset *selected)
{
	Relation rel = table_open(relid, AccessShareLock);
	Bitmapset *columns = NULL;
	int member = -1;
	ListCell *policy;
	ListCell *cell;

	while ((member = bms_next_member(selected, member)) >= 0)
		columns = bms_add_member(columns, Max(member + FirstLowInvalidHeapAttributeNumber, 0));
	foreach(policy, rel->rd_rsdesc != NULL ? rel->rd_rsdesc->policies : NIL)
		foreach(cell, pull_vars_of_level((Node *) ((RowSecurityPolicy *) lfirst(policy))->qual, 0))
			columns = bms_add_member(columns, Max(lfirst_node(Var, cell)->varattno, 0));

	/* Zero stands for the whole row, or a system column. */
	for (int i = 0; bms_is_member(0, columns) && i < RelationGetNumberOfAttributes(rel); i++)
		if (!TupleDescAttr(RelationGetDescr(rel), i)->attisdropped)
			columns = bms_add_member(columns, i + 1);
	table_close(rel, NoLock);
	return bms_del_member(columns, 0);
}

static void
note_start(QueryDesc *query)
{
	MemoryContext caller = MemoryContextSwitchTo(current->context);
	ListCell *cell;

	/* One that failed may have lain at the same address. */
	foreach(cell, uses)
		if (((Use *) lfirst(cell))->query == query)
			((Use *) lfirst(cell))->query = NULL;

	current->used_functions |= query->plannedstmt->invalItems != NIL;
	foreach(cell, query->plannedstmt->rtable)
	{
		RangeTblEntry *entry = lfirst_node(RangeTblEntry, cell);
		Bitmapset *selected;
		Oid role;
		Use *use;

		if (!compat_entry_access(query->plannedstmt, entry, &role, &selected))
			continue;
		use = palloc(sizeof(Use));
		*use = (Use){query,
					 foreach_current_index(cell) + 1,
					 {entry->relid, OidIsValid(role) ? role : GetUserId(),
					  columns_read(entry->relid, selected)}};
		uses = lappend(uses, use);
	}
	MemoryContextSwitchTo(caller);
}

/*
 * Every change that meets a condition is heard of, as a reset.  So a subscriber may choose one
 * only if it keeps to the rows that they can see.
 */
static bool
would_reveal(const Read *read, bool complete, bool alone)
{
	if (GetUserId() != current->author)
		return false;

	/* Through a view, a join can hide rows too. */
	if (read->role != current->author)
		return !complete || !alone;
	return !complete && check_enable_rls(read->relid, InvalidOid, true) == RLS_ENABLED;
}

static void
note_end(QueryDesc *query)
{
	MemoryContext caller = MemoryContextSwitchTo(current->context);
	int ntables = 0;
	ListCell *cell;

	reads_inspect(current, (Node *) scans_expressions(query));
	foreach(cell, uses)
		ntables += ((Use *) lfirst(cell))->query == query &&
				   get_rel_relkind(((Use *) lfirst(cell))->read.relid) != RELKIND_VIEW;

	/* Working out conditions can run statements, which lengthens the list. */
	for (int i = 0; i < list_length(uses); i++)
	{
		Use *use = list_nth(uses, i);
		bool complete;

		if (use->query != query)
			continue;
		use->query = NULL;
		use->read.conditions = scans_conditions(query, use->rtindex, &complete);
		if (would_reveal(&use->read, complete, ntables == 1))
			use->read.conditions = use->read.role == current->author
									   ? scans_policy_conditions(query, use->read.relid)
									   : NIL;
	}
	MemoryContextSwitchTo(caller);
}

static void
executor_start(QueryDesc *query, int flags)
{
	if (current != NULL)
		note_start(query);
	(next_executor_start != NULL ? next_executor_start : standard_ExecutorStart)(query, flags);
}

static void
executor_end(QueryDesc *query)
{
	if (current != NULL)
		note_end(query);
	(next_executor_end != NULL ? next_executor_end : standard_ExecutorEnd)(query);
}

static void
object_access(ObjectAccessType access, Oid catalog, Oid oid, int subid, void *arg)
{
	if (next_object_access != NULL)
		next_object_access(access, catalog, oid, subid, arg);
	if (current != NULL && access == OAT_FUNCTION_EXECUTE)
		(void) note_function(oid, current);
}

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

/* A recording has one Read for each table and role. */
static void
merge(Recording *recording, const Read *more)
{
	Node *always = makeBoolConst(true, false);
	Read *read = NULL;
	ListCell *cell;

	foreach(cell, recording->reads)
		if (((Read *) lfirst(cell))->relid == more->relid &&
			((Read *) lfirst(cell))->role == more->role)
			read = lfirst(cell);
	if (read == NULL)
	{
		read = palloc(sizeof(Read));
		*read = (Read){more->relid, more->role};
		recording->reads = lappend(recording->reads, read);
	}
	read->columns = bms_add_members(read->columns, more->columns);
	read->conditions = list_concat_unique(read->conditions, more->conditions);
	if (more->conditions == NIL || list_length(read->conditions) > MAX_CONDITIONS ||
		list_member(read->conditions, always))
		read->conditions = list_make1(always);
}

void
reads_record(Recording *recording, void (*body)(void *arg), void *arg)
{
	ListCell *cell;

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
	foreach(cell, uses)
		merge(recording, &((Use *) lfirst(cell))->read);
}
