/*
 * legacy.c
 *	  Accepting the dumps and the schema of version 0.1.0.
 *
 * Version 0.1.0 kept watches in the tables pushidx.watched and pushidx.saved_identities.  Its dumps
 * and the update script insert those tables' rows into today's views of the same names, whose
 * triggers turn the rows into marks (see live/watch/mark.h).  The watched tables' replica
 * identities have been set already.
 *
 * Restores are often run with session_replication_role = replica, and a view's triggers cannot be
 * ENABLE ALWAYS.  So hooks make these triggers fire, and adapt the other statements of such a dump
 * that do not fit today's schema.  retired.c does that for its grants.
 *
 * This file also has the functions that 0.1.0's event triggers call, between the restart that loads
 * this library and the update that drops those triggers.
 */
#include "postgres.h"

#include <ctype.h>

#include "access/table.h"
#include "catalog/namespace.h"
#include "catalog/pg_extension.h"
#include "commands/event_trigger.h"
#include "commands/extension.h"
#include "commands/trigger.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "tcop/utility.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/varlena.h"

#include "base/compat.h"
#include "base/sqlcall.h"
#include "live/ddl/legacy.h"
#include "live/ddl/retired.h"
#include "live/watch/mark.h"
#include "live/watch/publication.h"
#include "live/watch/watch.h"

/* The view that takes the rows of both tables, with the names of tables as text. */
#define NAMES_VIEW "dumped_watches"

static ProcessUtility_hook_type next_process_utility;
static ExecutorStart_hook_type next_executor_start;

/* The Marks that the statement's rows ask for, in TopMemoryContext. */
static List *wanted;

PG_FUNCTION_INFO_V1(pushidx_adopt_watches);
PG_FUNCTION_INFO_V1(pushidx_check_publications);
PG_FUNCTION_INFO_V1(pushidx_follow_renames);
PG_FUNCTION_INFO_V1(pushidx_before_drop_extension);

/* Is this one of the two views that were tables in 0.1.0?  False until the extension is updated. */
static bool
is_former_table(const char *schema, const char *name)
{
	return schema != NULL && strcmp(schema, EXTENSION_SCHEMA) == 0 &&
		   (strcmp(name, "watched") == 0 || strcmp(name, "saved_identities") == 0) &&
		   OidIsValid(get_relname_relid(NAMES_VIEW, get_namespace_oid(schema, true))) &&
		   OidIsValid(get_extension_oid("pushidx", true));
}

/*
 * If this is a superuser's COPY, in pg_dump's form, into a table of 0.1.0 that has names of tables
 * or roles, returns the name of the view that takes its rows.  Otherwise returns NULL.
 */
static char *
find_view_for_copy(const Node *statement)
{
	const CopyStmt *copy = (const CopyStmt *) statement;
	const RangeVar *table;
	char *view;

	if (!IsA(statement, CopyStmt) || !copy->is_from || copy->attlist == NIL || !superuser())
		return NULL;
	table = copy->relation;
	if (is_former_table(table->schemaname, table->relname))
		return NAMES_VIEW;
	if (table->schemaname == NULL || strcmp(table->schemaname, EXTENSION_SCHEMA) != 0)
		return NULL;
	view = psprintf("dumped_%s", table->relname);
	if (get_rel_relkind(get_relname_relid(view, get_namespace_oid(EXTENSION_SCHEMA, true))) !=
		RELKIND_VIEW)
		return NULL;
	return view;
}

/*
 * Is this the ALTER TABLE that --disable-triggers puts before or after the rows of one of the two
 * former tables?  It would fail on a view.
 */
static bool
is_dumped_trigger_switch(const Node *statement)
{
	const AlterTableStmt *alter = (const AlterTableStmt *) statement;
	AlterTableType type;

	if (!IsA(statement, AlterTableStmt) || list_length(alter->cmds) != 1)
		return false;
	type = linitial_node(AlterTableCmd, alter->cmds)->subtype;
	return (type == AT_DisableTrigAll || type == AT_EnableTrigAll) &&
		   is_former_table(alter->relation->schemaname, alter->relation->relname);
}

/*
 * The utility hook, which adapts the statements of a dump of 0.1.0.  A COPY is redirected to a view
 * that takes names as text, because one missing table would make the input of a regclass fail the
 * whole COPY.  routines/76-old-dumps.sql has the views for durable channels and rules.
 */
static void
process_utility(PlannedStmt *plan, const char *text, bool read_only_tree,
				ProcessUtilityContext context, ParamListInfo params, QueryEnvironment *environment,
				DestReceiver *dest, QueryCompletion *completion)
{
	int guc_level = 0;
	char *view;

	if ((plan = retired_adapt_grant(plan)) == NULL)
		return;
	if ((view = find_view_for_copy(plan->utilityStmt)) != NULL)
	{
		plan = copyObject(plan);
		castNode(CopyStmt, plan->utilityStmt)->relation->relname = view;
		guc_level = NewGUCNestLevel();
		(void) set_config_option("session_replication_role", "origin", PGC_SUSET, PGC_S_SESSION,
								 GUC_ACTION_SAVE, true, 0, false);
	}
	else if (is_dumped_trigger_switch(plan->utilityStmt))
	{
		plan = copyObject(plan);
		castNode(AlterTableStmt, plan->utilityStmt)->cmds = NIL;
	}

	(next_process_utility != NULL ? next_process_utility : standard_ProcessUtility)(
		plan, text, read_only_tree, context, params, environment, dest, completion);
	if (guc_level != 0)
		AtEOXact_GUC(true, guc_level);
}

/*
 * The executor hook, which makes the two views' triggers fire under session_replication_role =
 * replica, for dumps made with --inserts.  It changes only the executor's own copy of the triggers.
 */
static void
executor_start(QueryDesc *query, int flags)
{
	(next_executor_start != NULL ? next_executor_start : standard_ExecutorStart)(query, flags);
	if (SessionReplicationRole != SESSION_REPLICATION_ROLE_REPLICA ||
		query->operation != CMD_INSERT)
		return;
	foreach_ptr(const ResultRelInfo, target, query->estate->es_opened_result_relations)
	{
		Form_pg_class view = target->ri_RelationDesc->rd_rel;

		if (view->relkind == RELKIND_VIEW && target->ri_TrigDesc != NULL &&
			is_former_table(get_namespace_name(view->relnamespace), NameStr(view->relname)))
			for (int i = 0; i < target->ri_TrigDesc->numtriggers; i++)
				target->ri_TrigDesc->triggers[i].tgenabled = TRIGGER_FIRES_ALWAYS;
	}
}

/* Install the hooks, when the library is loaded. */
void
legacy_init(void)
{
	next_process_utility = ProcessUtility_hook;
	ProcessUtility_hook = process_utility;
	next_executor_start = ExecutorStart_hook;
	ExecutorStart_hook = executor_start;
}

/* Is this a table that can have marks? */
static bool
is_table(Oid relid)
{
	char relkind = get_rel_relkind(relid);

	return (relkind == RELKIND_RELATION || relkind == RELKIND_PARTITIONED_TABLE) &&
		   get_rel_persistence(relid) != RELPERSISTENCE_TEMP;
}

/* Returns a column's text, or NULL if it is null or the view has no such column. */
static char *
get_column(HeapTuple row, TupleDesc desc, const char *name)
{
	int number = SPI_fnumber(desc, name);

	return number > 0 ? SPI_getvalue(row, desc, number) : NULL;
}

/*
 * Returns the table that a dumped row names, or InvalidOid if there is none.  A number in place of
 * a name means that the table was dropped while the event triggers of 0.1.0 were off, which is not
 * worth a warning.
 */
static Oid
find_table(const char *name, MarkKind kind)
{
	Oid relid;

	if (name == NULL || isdigit((unsigned char) name[0]))
		return InvalidOid;
	relid = RangeVarGetRelid(
		makeRangeVarFromNameList(textToQualifiedNameList(cstring_to_text(name))), NoLock, true);
	if (is_table(relid))
		return relid;
	if (kind == MARK_WATCH)
		ereport(WARNING, (errcode(ERRCODE_UNDEFINED_TABLE),
						  errmsg("table %s does not exist, so its watch is not restored", name)));
	return InvalidOid;
}

/* Add the mark that a dumped row asks for to the list "wanted". */
static void
remember_row(HeapTuple row, TupleDesc desc)
{
	char *letter = get_column(row, desc, "identity");
	char *index = get_column(row, desc, "index_name");
	MarkKind kind = letter != NULL ? MARK_IDENTITY : MARK_WATCH;
	Oid relid = find_table(get_column(row, desc, kind == MARK_WATCH ? "tbl" : "rel"), kind);
	MemoryContext caller;
	Mark *mark;

	if (!OidIsValid(relid) || (letter != NULL && letter[0] == REPLICA_IDENTITY_DEFAULT))
		return;
	mark_require_owner(relid);

	caller = MemoryContextSwitchTo(TopMemoryContext);
	mark = palloc0(sizeof(Mark) + NAMEDATALEN);
	*mark = (Mark){kind, .relid = relid};
	if (letter != NULL)
		mark->identity.kind = letter[0];
	if (index != NULL)
		strlcpy(mark->identity.index = (char *) (mark + 1), index, NAMEDATALEN);
	wanted = lappend(wanted, mark);
	MemoryContextSwitchTo(caller);
}

/*
 * Lock the tables of all the wanted marks, but hold no such lock while waiting for another.  A
 * parallel restore adds foreign keys meanwhile, each of which locks two tables, and a deadlock
 * would lose either a foreign key or every watch.
 */
static void
lock_wanted(void)
{
	int held = 0;

	while (held < list_length(wanted))
	{
		Mark *next = list_nth(wanted, held);

		if (!ConditionalLockRelationOid(next->relid, ShareUpdateExclusiveLock))
		{
			for (int i = 0; i < held; i++)
				UnlockRelationOid(((Mark *) list_nth(wanted, i))->relid, ShareUpdateExclusiveLock);
			LockRelationOid(next->relid, ShareUpdateExclusiveLock);
			lfirst(list_nth_cell(wanted, held)) = linitial(wanted);
			linitial(wanted) = next;
			held = 0;
		}
		held++;
	}
}

/* Add the wanted marks, except where a table has one already or has been dropped. */
static void
add_wanted(void)
{
	lock_wanted();
	foreach_ptr(const Mark, mark, wanted)
	{
		if (!is_table(mark->relid) || mark_find(mark->relid, mark->kind) != NULL)
			continue;
		if (mark->kind == MARK_IDENTITY)
			mark_add_identity(mark->relid, mark->identity);
		else
		{
			mark_add_watch(mark->relid);
			watch_restored();
		}
	}
}

/*
 * The trigger function of the views.  Fired INSTEAD OF each row, it notes the mark that the row
 * asks for.  Fired AFTER the statement, it adds the noted marks to their tables.  Fired BEFORE the
 * statement, it discards any marks that a failed statement has noted.
 */
Datum
pushidx_adopt_watches(PG_FUNCTION_ARGS)
{
	TriggerData *trigger = (TriggerData *) fcinfo->context;

	if (!CALLED_AS_TRIGGER(fcinfo))
		elog(ERROR, "not fired by trigger manager");
	if (TRIGGER_FIRED_INSTEAD(trigger->tg_event))
	{
		remember_row(trigger->tg_trigtuple, RelationGetDescr(trigger->tg_relation));
		return PointerGetDatum(trigger->tg_trigtuple);
	}
	if (TRIGGER_FIRED_AFTER(trigger->tg_event))
		add_wanted();
	list_free_deep(wanted);
	wanted = NIL;
	return PointerGetDatum(NULL);
}

/*
 * An event trigger of 0.1.0.  It has nothing to do, since follow.c records renames before the
 * update too.
 */
Datum
pushidx_follow_renames(PG_FUNCTION_ARGS)
{
	PG_RETURN_VOID();
}

/* check_publications(rel) of 0.1.0, whose event trigger calls it for each new partition. */
Datum
pushidx_check_publications(PG_FUNCTION_ARGS)
{
	Relation rel = table_open(PG_GETARG_OID(0), AccessShareLock);

	publication_check(rel);
	table_close(rel, AccessShareLock);
	PG_RETURN_VOID();
}

/*
 * An event trigger of 0.1.0.  Before DROP EXTENSION pushidx it puts the replica identities back,
 * while the tables that record them still exist.
 */
Datum
pushidx_before_drop_extension(PG_FUNCTION_ARGS)
{
	DropStmt *drop;

	if (!CALLED_AS_EVENT_TRIGGER(fcinfo))
		elog(ERROR, "not fired by event trigger manager");
	drop = castNode(DropStmt, ((EventTriggerData *) fcinfo->context)->parsetree);
	if (list_member(drop->objects, makeString("pushidx")) &&
		compat_owns(ExtensionRelationId, get_extension_oid("pushidx", false)))
		(void) OidFunctionCall1(sql_function("record_unwatch"), ObjectIdGetDatum(InvalidOid));
	PG_RETURN_VOID();
}
