/*
 * ddl.c
 *	  The hooks that notice DDL which affects watches, stored subscriptions and rules.
 *
 * These run in the process that does the DDL.  The object access hook is told of each change,
 * whichever statement or cascade has made it, and no setting turns it off.  But it is called
 * halfway through a command, so it only takes a note.  When a statement is done, the utility hook
 * passes its notes to follow.c, which acts on them.  Only changes to storage go to vouch.c at once.
 *
 * If the library is not preloaded, an event trigger loads it at the start of a session's first DDL.
 * That is too late for the utility hook, so that statement's notes wait until the next utility
 * statement or the commit.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/dependency.h"
#include "catalog/namespace.h"
#include "catalog/objectaccess.h"
#include "catalog/pg_class.h"
#include "catalog/pg_extension.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_publication.h"
#include "catalog/pg_publication_namespace.h"
#include "catalog/pg_publication_rel.h"
#include "catalog/pg_rewrite.h"
#include "catalog/pg_trigger.h"
#include "commands/event_trigger.h"
#include "commands/extension.h"
#include "tcop/utility.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "base/compat.h"
#include "base/sqlcall.h"
#include "base/version.h"
#include "live/ddl/ddl.h"
#include "live/ddl/follow.h"
#include "live/ddl/legacy.h"
#include "live/ddl/vouch.h"
#include "live/store/owner.h"
#include "live/watch/coverage.h"
#include "live/watch/publication.h"
#include "live/watch/watch.h"

static ProcessUtility_hook_type next_process_utility;
static object_access_hook_type next_object_access;

/* The notes that have not been acted on, oldest first, in TopTransactionContext. */
static List *notes;
static uint64 notes_taken; /* the serial number of the latest note */

/* False until a statement has passed through our utility hook. */
static bool utility_hook_has_run;

/* The innermost utility statement that is running, or NULL. */
static const Node *running;

PG_FUNCTION_INFO_V1(pushidx_load_hooks);

/*
 * Before a utility statement runs, refuse DROP OWNED if one of its roles owns a durable channel.
 * In a read-only transaction the server is about to refuse the statement anyway.
 */
static void
begin_statement(const Node *statement)
{
	if (IsA(statement, DropOwnedStmt) && !XactReadOnly &&
		OidIsValid(get_extension_oid("pushidx", true)) && !version_is_outdated())
		owner_before_drop_owned(((const DropOwnedStmt *) statement)->roles);
}

/*
 * The event trigger whose call loads the library.  If our utility hook was installed too late for
 * the current statement, this calls begin_statement() in its place.
 */
Datum
pushidx_load_hooks(PG_FUNCTION_ARGS)
{
	if (!CALLED_AS_EVENT_TRIGGER(fcinfo))
		elog(ERROR, "not fired by event trigger manager");
	if (!utility_hook_has_run)
		begin_statement(((EventTriggerData *) fcinfo->context)->parsetree);
	PG_RETURN_VOID();
}

static char *
keep_string(const char *string)
{
	return string != NULL ? MemoryContextStrdup(TopTransactionContext, string) : NULL;
}

/* Add a copy of the note to the transaction's list. */
static void
take_note(Note note)
{
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);

	note.serial = ++notes_taken;
	note.subid = GetCurrentSubTransactionId();
	notes = lappend(notes, memcpy(palloc(sizeof(Note)), &note, sizeof(Note)));
	MemoryContextSwitchTo(caller);
}

/* Act on the notes whose serial numbers are greater than "after", and remove them from the list. */
static void
follow_notes(uint64 after)
{
	int first = list_length(notes);
	List *due;

	while (first > 0 && ((Note *) list_nth(notes, first - 1))->serial > after)
		first--;
	if (first == list_length(notes))
		return;
	due = list_copy_tail(notes, first);
	notes = list_truncate(notes, first);
	follow_ddl(due);
}

/* Return the columns of a table that the statements which are still running have altered. */
static Bitmapset *
list_altered_columns(Oid relid)
{
	Bitmapset *columns = NULL;

	foreach_ptr(const Note, note, notes)
		if (note->kind == NOTE_COLUMN_ALTERED && note->object == relid && note->column.attnum > 0)
			columns = bms_add_member(columns, note->column.attnum);
	return columns;
}

/* Report a change to a table's storage, which cannot wait until the statement is done. */
static void
follow_storage(ObjectAccessType access, Oid relid)
{
	if (get_rel_relkind(relid) != RELKIND_RELATION)
		return;
	if (access == OAT_DROP)
		vouch_for_move(relid, coverage_find_parent(relid));
	else if (access == OAT_POST_ALTER && vouch_statement_copies(running))
		vouch_for_copy(relid, list_altered_columns(relid));
}

/*
 * Take a note of a change to a relation or one of its columns.  The hook is called before the
 * change is visible, so the caches still describe the relation as it was.  A relation that has just
 * been created is not in the caches, and needs no note.
 */
static void
note_relation(ObjectAccessType access, Oid relid, AttrNumber attnum)
{
	char relkind = get_rel_relkind(relid);
	bool is_table = relkind == RELKIND_RELATION || relkind == RELKIND_PARTITIONED_TABLE;
	bool is_index = relkind == RELKIND_INDEX || relkind == RELKIND_PARTITIONED_INDEX;

	if (relkind == '\0' || get_rel_persistence(relid) == RELPERSISTENCE_TEMP)
		return;
	if (access == OAT_DROP && (is_table || relkind == RELKIND_VIEW) && attnum == 0)
		take_note((Note){NOTE_RELATION_DROPPED, relid});
	else if (access == OAT_POST_CREATE && is_table && attnum != 0)
		take_note((Note){NOTE_COLUMN_ADDED, relid});
	else if (access == OAT_POST_ALTER && is_table && attnum != 0)
		take_note((Note){NOTE_COLUMN_ALTERED, relid,
						 .column = {attnum, keep_string(get_attname(relid, attnum, true))}});
	else if (access == OAT_POST_ALTER && is_table)
		take_note((Note){NOTE_TABLE_ALTERED, relid,
						 .table = {get_rel_namespace(relid), get_rel_persistence(relid)}});
	else if (access == OAT_POST_ALTER && is_index)
		take_note(
			(Note){NOTE_INDEX_ALTERED, relid, .index_name = keep_string(get_rel_name(relid))});
}

/*
 * Take a note of a dropped mark (see live/watch/mark.h) or an altered trigger.  A new mark is
 * checked at once.
 */
static void
note_trigger(ObjectAccessType access, Oid trigger)
{
	Mark *mark;

	if (access == OAT_POST_CREATE && (mark = mark_admit(trigger)) != NULL &&
		mark->kind == MARK_WATCH)
		watch_restored();
	else if (access == OAT_DROP && (mark = mark_of_trigger(trigger)) != NULL)
	{
		mark->identity.index = keep_string(mark->identity.index);
		take_note((Note){NOTE_MARK_DROPPED, mark->relid, .mark = *mark});
	}
	else if (access == OAT_POST_ALTER)
		take_note((Note){NOTE_TRIGGER_ALTERED, trigger});
}

/* Take a note of a table that joins or leaves a parent. */
static void
note_parent(Oid relid, Oid parent)
{
	take_note((Note){NOTE_PARENT_CHANGED, relid, .parent = parent});
	vouch_for_move(relid, parent);
}

/* Is pushidx's install or update script running?  Our objects are incomplete until it ends. */
static bool
is_own_script(void)
{
	return creating_extension && CurrentExtensionObject == get_extension_oid("pushidx", true);
}

/*
 * The object access hook.  It ignores internal drops, which are those of temporary objects, of what
 * a table's rewrite leaves behind, and of the marks that pushidx removes itself.
 */
static void
object_access(ObjectAccessType access, Oid catalog, Oid oid, int subid, void *arg)
{
	if (next_object_access != NULL)
		next_object_access(access, catalog, oid, subid, arg);

	if ((access != OAT_POST_CREATE && access != OAT_POST_ALTER && access != OAT_DROP) ||
		(access == OAT_DROP &&
		 (((ObjectAccessDrop *) arg)->dropflags & PERFORM_DELETION_INTERNAL) != 0) ||
		is_own_script())
		return;

	/* DROP EXTENSION drops the marks first, then the schema, and the extension last. */
	if (access == OAT_DROP && catalog == ExtensionRelationId &&
		oid == get_extension_oid("pushidx", true))
		watch_forget_all();
	if (!OidIsValid(get_namespace_oid(EXTENSION_SCHEMA, true)))
		return;

	switch (catalog)
	{
		case RelationRelationId:
			note_relation(access, oid, subid);
			if (subid == 0)
				follow_storage(access, oid);
			break;
		case TriggerRelationId:
			note_trigger(access, oid);
			break;
		case InheritsRelationId:
			if (access == OAT_POST_ALTER)
				note_parent(oid, ((ObjectAccessPostAlter *) arg)->auxiliary_id);
			break;
		case ExtensionRelationId:
			/* Whether a function is an extension's matters to catalog/closure.c. */
			if (access == OAT_POST_ALTER)
				CacheInvalidateCatalog(ProcedureRelationId);
			break;
		case RewriteRelationId:
			if (access == OAT_POST_CREATE)
				take_note((Note){NOTE_REWRITE_RULE_MADE, oid});
			break;
		case PublicationRelRelationId:
			if (access == OAT_POST_CREATE)
				take_note((Note){NOTE_TABLE_PUBLISHED, oid});
			break;
		case PublicationRelationId:
		case PublicationNamespaceRelationId:
			if (access != OAT_DROP)
				take_note((Note){NOTE_PUBLICATION_CHANGED, oid});
			break;
		default:
			break;
	}
}

/*
 * Is this a statement such as COMMIT or ROLLBACK?  Those must work in a failed transaction, so
 * waiting notes are not acted on before them.  SAVEPOINT does not count: earlier notes must be
 * acted on first, or a rollback to the savepoint would undo what was done for them.
 */
static bool
controls_transaction(const Node *statement)
{
	return IsA(statement, TransactionStmt) &&
		   ((const TransactionStmt *) statement)->kind != TRANS_STMT_SAVEPOINT;
}

/*
 * The utility hook: run a statement, and then act on its notes.  A subcommand's notes are left to
 * the statement that it is a part of.
 */
static void
process_utility(PlannedStmt *plan, const char *text, bool read_only_tree,
				ProcessUtilityContext context, ParamListInfo params, QueryEnvironment *environment,
				DestReceiver *dest, QueryCompletion *completion)
{
	uint64 before = notes_taken;
	const Node *outer = running;

	if (context == PROCESS_UTILITY_TOPLEVEL && !controls_transaction(plan->utilityStmt))
		follow_notes(0);
	utility_hook_has_run = true;
	begin_statement(plan->utilityStmt);
	PG_TRY();
	{
		running = plan->utilityStmt;
		(next_process_utility != NULL ? next_process_utility : standard_ProcessUtility)(
			plan, text, read_only_tree, context, params, environment, dest, completion);
	}
	PG_FINALLY();
	{
		running = outer;
	}
	PG_END_TRY();
	if (context != PROCESS_UTILITY_SUBCOMMAND)
		follow_notes(before);
}

/*
 * Before a commit or PREPARE TRANSACTION, act on the remaining notes.  When the transaction has
 * ended, forget its notes and its pending checks of publications.
 */
static void
on_transaction(XactEvent event, void *arg)
{
	if (event == XACT_EVENT_PRE_COMMIT || event == XACT_EVENT_PRE_PREPARE)
	{
		follow_notes(0);
		vouch_for_concurrent_detach(running);
		publication_check_again();
	}
	else
	{
		notes = NIL;
		publication_forget();
	}
}

/* When a subtransaction is rolled back, discard the notes that it and its children took. */
static void
on_subtransaction(SubXactEvent event, SubTransactionId subid, SubTransactionId parent, void *arg)
{
	while (event == SUBXACT_EVENT_ABORT_SUB && notes != NIL &&
		   ((Note *) llast(notes))->subid >= subid)
		notes = list_delete_last(notes);
}

/* Install the hooks, when the library is loaded.  They need no shared memory. */
void
ddl_init(void)
{
	next_process_utility = ProcessUtility_hook;
	ProcessUtility_hook = process_utility;
	next_object_access = object_access_hook;
	object_access_hook = object_access;
	RegisterXactCallback(on_transaction, NULL);
	RegisterSubXactCallback(on_subtransaction, NULL);
	legacy_init();
}
