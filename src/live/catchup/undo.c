/*
 * undo.c
 *	  Letting statements see their tables as they were at an earlier position of the history.
 *
 * A planner hook replaces each table that has changed since then with the equivalent of
 *
 *		SELECT * FROM t WHERE key NOT IN (VALUES <the keys that have been touched since>)
 *		UNION ALL
 *		SELECT * FROM (VALUES <the rows that those keys had>) WHERE <the policies of t>
 *
 * The first branch keeps the table's own range table entry, with its privileges and policies.  So
 * filter/reads.c records what is read of it as usual, and leaves the NOT IN out as it does any
 * subquery.  The hook also serves the statements of functions.  An executor hook then verifies that
 * no plan reads a changed table in any other way, as one that was cached would.
 */
#include "postgres.h"

#include "catalog/pg_class.h"
#include "catalog/pg_type.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "optimizer/planner.h"
#include "rewrite/rewriteManip.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/plancache.h"
#include "utils/typcache.h"

#include "base/compat.h"
#include "base/expr.h"
#include "base/local.h"
#include "live/catchup/history_file.h"
#include "live/catchup/undo.h"
#include "live/lookup/rows.h"
#include "live/filter/table.h"

/* The most row versions, and bytes of their records, that one task keeps in memory. */
#define MAX_TOUCHES 100000
#define MAX_BYTES (INT64CONST(64) * 1024 * 1024)

/* The alias of an entry that has been dealt with begins with this, which is too long for a name. */
#define MARK "pushidx: this table is read as it was before the changes of the history: "

/* One change to one key. */
typedef struct Touch
{
	int64 position; /* of its record */
	int64 previous; /* of the last record before that which has the key, or -1 */
	bool existed; /* did the key have a row before?  If not, the values are those of the new row */
	Datum *values;
	bool *isnull;
} Touch;

/* An entry of the hash table that finds Touch.previous. */
typedef struct LastTouch
{
	RowDigest128 key; /* hash key */
	int64 position;
} LastTouch;

/* The changes to one table, from where the filter is behind up to the cut. */
typedef struct UndoTable
{
	Oid relid;
	TupleDesc desc;
	Bitmapset *key;
	int natts;	   /* how many columns all of the records have */
	List *touches; /* in the order of the history */
} UndoTable;

struct Undo
{
	const Refresh *refresh;
	MemoryContext context;
	List *tables; /* the UndoTables that have been read from the history */
	int64 touches;
	int64 bytes;

	/* For the present undo_run(). */
	int64 position;
	UndoOutcome outcome;
	bool may_be_cached; /* has a function's statement been rewritten? */
};

static Undo *current; /* NULL outside undo_run() */
static planner_hook_type next_planner;
static ExecutorStart_hook_type next_executor_start;

/* Add a record's Touches to a table.  An update that changes the key touches two. */
static void
add_touches(UndoTable *table, HTAB *seen, HistoryRecord *record, int64 position,
			TupleTableSlot *slot)
{
	int natts = table->desc->natts;

	for (Version version = 0; version < NUM_VERSIONS; version++)
	{
		RowDigest128 key;
		LastTouch *last;
		Touch *touch;
		bool found;

		if (history_file_row(record, version, slot) == NULL)
			continue;
		key = history_file_key(slot, table->key);
		last = hash_search(seen, &key, HASH_ENTER, &found);
		if (found && last->position == position)
			continue;
		touch = palloc(sizeof(Touch));
		*touch =
			(Touch){position, found ? last->position : -1, version == VERSION_OLD,
					memcpy(palloc(natts * sizeof(Datum)), slot->tts_values, natts * sizeof(Datum)),
					memcpy(palloc(natts * sizeof(bool)), slot->tts_isnull, natts * sizeof(bool))};
		table->touches = lappend(table->touches, touch);
		last->position = position;
	}
}

/* Read a table's changes from the history.  Returns false if they cannot be used. */
static bool
read_touches(Undo *undo, UndoTable *table)
{
	HTAB *seen = HASH_CREATE("pushidx touched keys", 16, RowDigest128, LastTouch, undo->context);
	TupleTableSlot *slot = MakeSingleTupleTableSlot(table->desc, &TTSOpsVirtual);
	HistoryReader *reader = history_file_open();
	int64 cut = undo->refresh->batch->history_position;

	for (int64 position = undo->refresh->task->filter.since, next; position < cut; position = next)
	{
		HistoryRecord *record = history_file_read(reader, position, table->relid, &next);

		CHECK_FOR_INTERRUPTS();
		if (record == NULL)
			continue;
		undo->bytes += record->size + table->desc->natts * (int64) sizeof(Datum);
		if (++undo->touches > MAX_TOUCHES || undo->bytes > MAX_BYTES ||
			!history_file_fits(record, table->desc) ||
			record->natts < bms_prev_member(table->key, -1))
			return false;
		table->natts = Min(table->natts, record->natts);
		add_touches(table, seen, record, position, slot);
	}
	return true;
}

/* Has the decoder kept all of a table's changes since the task's filter fell behind? */
static bool
is_kept(const Task *task, Oid relid)
{
	const Oid *relids = shmem_address(task->filter.kept.data);

	for (Size i = 0; i < task->filter.kept.size / sizeof(Oid); i++)
		if (relids[i] == relid)
			return true;
	return false;
}

/* Return a locked table's changes, or NULL if they are not known. */
static const UndoTable *
find_table(Undo *undo, Oid relid)
{
	const TableInfo *info;
	MemoryContext caller;
	UndoTable *table;

	foreach_ptr(UndoTable, known, undo->tables)
		if (known->relid == relid)
			return known;
	if (!is_kept(undo->refresh->task, relid) ||
		(info = table_describe_cached(relid))->problem.message != NULL)
		return NULL;
	caller = MemoryContextSwitchTo(undo->context);
	table = palloc(sizeof(UndoTable));
	*table =
		(UndoTable){relid, CreateTupleDescCopy(info->desc), bms_copy(info->key), info->desc->natts};
	if (read_touches(undo, table))
		undo->tables = lappend(undo->tables, table);
	else
		table = NULL;
	MemoryContextSwitchTo(caller);
	return table;
}

/*
 * Return the table of a range table entry, if it has changed since the present position.  If that
 * is not known, the outcome says so.  It is set beforehand, since a function could catch an error.
 */
static const UndoTable *
find_changed_table(const RangeTblEntry *entry)
{
	UndoOutcome outcome = current->outcome;
	const UndoTable *table;

	if (entry->rtekind != RTE_RELATION || entry->relkind == RELKIND_VIEW ||
		outcome == UNDO_IMPOSSIBLE)
		return NULL;
	current->outcome = UNDO_IMPOSSIBLE;
	if ((table = find_table(current, entry->relid)) == NULL)
		return NULL;
	current->outcome = outcome;
	return table->touches != NIL && ((Touch *) llast(table->touches))->position >= current->position
			   ? table
			   : NULL;
}

static Var *
make_column(const UndoTable *table, AttrNumber attnum, AttrNumber place)
{
	Form_pg_attribute column = TupleDescAttr(table->desc, attnum - 1);

	return makeVar(1, place, column->atttypid, column->atttypmod, column->attcollation, 0);
}

/*
 * Return an expression for each of a table's columns: a Var of the first range table entry for
 * those that are needed, and NULL for the others.
 */
static List *
make_columns(const UndoTable *table, const Bitmapset *needed)
{
	List *columns = NIL;

	for (int attnum = 1; attnum <= table->desc->natts; attnum++)
		columns = lappend(columns, bms_is_member(attnum, needed)
									   ? (Node *) make_column(table, attnum, attnum)
									   : (Node *) makeNullConst(INT4OID, -1, InvalidOid));
	return columns;
}

/* Return the values that a Touch has for a list of Vars and NULLs. */
static List *
make_row(const UndoTable *table, const Touch *touch, List *columns)
{
	List *row = NIL;

	foreach_ptr(Node, column, columns)
	{
		const Var *var = (Var *) column;

		if (IsA(column, Var))
		{
			Form_pg_attribute attribute = TupleDescAttr(table->desc, var->varattno - 1);

			column = (Node *) makeConst(var->vartype, var->vartypmod, var->varcollid,
										attribute->attlen, touch->values[var->varattno - 1],
										touch->isnull[var->varattno - 1], attribute->attbyval);
		}
		row = lappend(row, column);
	}
	return row;
}

/* Make a range table entry that has this many columns, and is still to be filled in. */
static RangeTblEntry *
make_entry(RTEKind kind, int ncolumns)
{
	RangeTblEntry *entry = makeNode(RangeTblEntry);

	entry->rtekind = kind;
	entry->eref = makeAlias("past", NIL);
	for (int i = 1; i <= ncolumns; i++)
		entry->eref->colnames = lappend(entry->eref->colnames, makeString(psprintf("column%d", i)));
	return entry;
}

static RangeTblEntry *
make_values(List *rows)
{
	RangeTblEntry *entry = make_entry(RTE_VALUES, list_length(linitial(rows)));

	entry->values_lists = rows;
	foreach_node(Const, value, linitial(rows))
	{
		entry->coltypes = lappend_oid(entry->coltypes, value->consttype);
		entry->coltypmods = lappend_int(entry->coltypmods, value->consttypmod);
		entry->colcollations = lappend_oid(entry->colcollations, value->constcollid);
	}
	return entry;
}

static RangeTblEntry *
make_subquery(Query *query, bool is_barrier)
{
	RangeTblEntry *entry = make_entry(RTE_SUBQUERY, list_length(query->targetList));

	entry->subquery = query;
	entry->security_barrier = is_barrier;
	return entry;
}

static RangeTblRef *
make_reference(int index)
{
	RangeTblRef *reference = makeNode(RangeTblRef);

	reference->rtindex = index;
	return reference;
}

/* Make a query that selects copies of some expressions from one entry. */
static Query *
make_select(List *columns, RangeTblEntry *entry, Node *where)
{
	Query *query = makeNode(Query);

	query->commandType = CMD_SELECT;
	query->rtable = list_make1(entry);
	query->jointree = makeFromExpr(list_make1(make_reference(1)), where);
	query->hasSubLinks = entry->securityQuals != NIL || checkExprHasSubLink(where);
	foreach_ptr(Expr, column, columns)
	{
		AttrNumber place = (AttrNumber) (foreach_current_index(column) + 1);

		query->targetList =
			lappend(query->targetList,
					makeTargetEntry(copyObject(column), place, psprintf("column%d", place), false));
	}
	return query;
}

/* Make the UNION ALL of two queries whose columns have the same types. */
static Query *
make_union(Query *left, Query *right)
{
	SetOperationStmt *operation = makeNode(SetOperationStmt);
	List *outputs = NIL;
	Query *query;

	operation->op = SETOP_UNION;
	operation->all = true;
	operation->larg = (Node *) make_reference(1);
	operation->rarg = (Node *) make_reference(2);
	foreach_node(TargetEntry, target, left->targetList)
	{
		Var *output = makeVarFromTargetEntry(1, target);

		outputs = lappend(outputs, output);
		operation->colTypes = lappend_oid(operation->colTypes, output->vartype);
		operation->colTypmods = lappend_int(operation->colTypmods, output->vartypmod);
		operation->colCollations = lappend_oid(operation->colCollations, output->varcollid);
	}
	query = make_select(outputs, make_subquery(left, false), NULL);
	query->rtable = lappend(query->rtable, make_subquery(right, false));
	query->jointree = makeFromExpr(NIL, NULL);
	query->setOperations = (Node *) operation;
	return query;
}

/* Make the condition that the first entry's key is in none of these rows. */
static Expr *
make_untouched(const UndoTable *table, List *rows)
{
	SubLink *link = makeNode(SubLink);
	List *columns = NIL;
	List *tests = NIL;

	foreach_column(attnum, table->key)
	{
		Var *column = make_column(table, attnum, attnum);
		Oid equality = lookup_type_cache(column->vartype, TYPECACHE_EQ_OPR)->eq_opr;
		Param *param = expr_param(PARAM_SUBLINK, list_length(columns) + 1, (Node *) column);

		if (!OidIsValid(equality))
			current->outcome = UNDO_IMPOSSIBLE;
		columns = lappend(columns, make_column(table, attnum, (AttrNumber) param->paramid));
		tests = lappend(tests, make_opclause(equality, BOOLOID, false, (Expr *) column,
											 (Expr *) param, InvalidOid, column->varcollid));
	}
	link->subLinkType = ANY_SUBLINK;
	link->testexpr = (Node *) make_ands_explicit(tests);
	link->subselect = (Node *) make_select(columns, make_values(rows), NULL);
	return make_notclause((Expr *) link);
}

/*
 * Return the attnums of the columns that a query and the table's policies use of an entry.  If one
 * of them is not in the history, the outcome says so.
 */
static Bitmapset *
find_needed(Query *query, RangeTblEntry *entry, int index, const UndoTable *table)
{
	Bitmapset *used = bms_copy(compat_entry_columns(query, entry));
	List *readers = list_make3(entry->securityQuals, query->targetList, query->jointree);
	Bitmapset *needed = NULL;

	/* An entry lists only the columns for which it demands privileges, which may be none. */
	foreach_ptr(const Var, column,
				pull_vars_of_level(used != NULL ? (Node *) readers : (Node *) query, 0))
		if (column->varno == index)
			used = bms_add_member(used, column->varattno - FirstLowInvalidHeapAttributeNumber);
	for (int attnum = FirstLowInvalidHeapAttributeNumber + 1; attnum <= table->desc->natts;
		 attnum++)
	{
		if (attnum == 0 || (attnum > 0 && TupleDescAttr(table->desc, attnum - 1)->attisdropped))
			continue;
		if (!bms_is_member(attnum - FirstLowInvalidHeapAttributeNumber, used) &&
			(attnum < 0 || !bms_is_member(-FirstLowInvalidHeapAttributeNumber, used)))
			continue;
		if (attnum < 0 || attnum > table->natts)
			current->outcome = UNDO_IMPOSSIBLE;
		else
			needed = bms_add_member(needed, attnum);
	}
	return needed;
}

/* Return what takes the place of a changed table, which has this index in a query's range table. */
static RangeTblEntry *
undo_entry(Query *query, RangeTblEntry *entry, int index, const UndoTable *table)
{
	List *columns = make_columns(table, find_needed(query, entry, index, table));
	List *policies = copyObject(entry->securityQuals);
	List *key_columns = NIL;
	List *keys = NIL;
	List *rows = NIL;
	Expr *untouched;
	Query *present;
	Query *past;

	foreach_column(attnum, table->key)
		key_columns = lappend(key_columns, make_column(table, attnum, attnum));
	foreach_ptr(const Touch, touch, table->touches)
	{
		if (touch->position < current->position || touch->previous >= current->position)
			continue;
		keys = lappend(keys, make_row(table, touch, key_columns));
		if (touch->existed)
			rows = lappend(rows, make_row(table, touch, columns));
	}
	untouched = make_untouched(table, keys);
	if (current->outcome == UNDO_IMPOSSIBLE)
		return entry;
	entry->eref = makeAlias(psprintf(MARK "%s", entry->eref->aliasname), entry->eref->colnames);

	/* As a security qual, the condition leaves the planner free to join by the table's indexes. */
	ChangeVarNodes((Node *) policies, index, 1, 0);
	entry->securityQuals = lappend(copyObject(policies), untouched);
	present = make_select(columns, entry, NULL);
	compat_move_privileges(query, present, entry);
	if (rows == NIL)
		return make_subquery(present, false);

	past = make_select(columns, make_values(rows),
					   policies != NIL ? (Node *) make_ands_explicit(policies) : NULL);
	if (policies != NIL)
		past = make_select(columns, make_subquery(past, true), NULL);
	return make_subquery(make_union(present, past), false);
}

/* Walker that applies undo_entry() in each query of a tree, and so in the policies too. */
static bool
undo_tree(Node *node, void *context)
{
	Query *query = (Query *) node;
	ListCell *cell;

	if (node == NULL)
		return false;
	if (!IsA(node, Query))
		return expression_tree_walker(node, undo_tree, context);
	(void) query_tree_walker(query, undo_tree, context, 0);
	if (query->commandType != CMD_SELECT || query->rowMarks != NIL)
		return false;
	foreach(cell, query->rtable)
	{
		RangeTblEntry *entry = lfirst(cell);
		const UndoTable *table = find_changed_table(entry);

		/* ONLY a partitioned table has no rows, and the history has those of its partitions. */
		if (table == NULL || (entry->relkind == RELKIND_PARTITIONED_TABLE && !entry->inh))
			continue;
		lfirst(cell) = undo_entry(query, entry, foreach_current_index(cell) + 1, table);
		*(bool *) context = true;
	}
	return false;
}

static PlannedStmt *
plan_statement(Query *query, const char *text, int options, ParamListInfo params)
{
	bool is_rewritten = false;

	if (current != NULL)
		(void) undo_tree((Node *) query, &is_rewritten);
	if (is_rewritten && (text == NULL || strcmp(text, SUBQUERY_TEXT) != 0))
		current->may_be_cached = true;
	return (next_planner != NULL ? next_planner : standard_planner)(query, text, options, params);
}

static void
executor_start(QueryDesc *query, int flags)
{
	foreach_node(RangeTblEntry, entry, current != NULL ? query->plannedstmt->rtable : NIL)
	{
		Bitmapset *columns;
		Oid role;

		if (compat_entry_access(query->plannedstmt, entry, &role, &columns) &&
			find_changed_table(entry) != NULL &&
			strncmp(entry->eref->aliasname, MARK, strlen(MARK)) != 0)
			current->outcome = UNDO_BYPASSED;
	}
	(next_executor_start != NULL ? next_executor_start : standard_ExecutorStart)(query, flags);
}

/* Prepare to undo the changes that a task's filter is behind by, in the current memory context. */
Undo *
undo_begin(const Refresh *refresh)
{
	static bool is_hooked;
	Undo *undo = palloc(sizeof(Undo));

	/* Only the processes that come here pay for the hooks. */
	if (!is_hooked)
	{
		next_planner = planner_hook;
		planner_hook = plan_statement;
		next_executor_start = ExecutorStart_hook;
		ExecutorStart_hook = executor_start;
		is_hooked = true;
	}
	*undo = (Undo){refresh, CurrentMemoryContext};
	return undo;
}

/*
 * Run the body so that its statements see none of the changes from a position of the history on.
 * That position is between two transactions.  No plan that is made here is used afterwards.
 */
UndoOutcome
undo_run(Undo *undo, int64 position, void (*body)(void *arg), void *arg)
{
	undo->position = position;
	undo->outcome = UNDO_DONE;
	undo->may_be_cached = false;
	PG_TRY();
	{
		current = undo;
		body(arg);
	}
	PG_FINALLY();
	{
		current = NULL;
		if (undo->may_be_cached || undo->outcome == UNDO_BYPASSED)
			ResetPlanCache();
	}
	PG_END_TRY();
	return undo->outcome;
}
