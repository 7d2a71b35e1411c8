/*
 * hooks.c
 *	  Taking part in the utility commands that concern the background workers.
 *
 * Dropping, copying, renaming or moving a database needs it to be free of connections, so its
 * workers are held off until the command's transaction ends.  That can reset the database's
 * subscriptions, and so is done only for a role that may run the command.  All of this runs in the
 * command's backend.
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "catalog/objectaccess.h"
#include "catalog/pg_database.h"
#include "catalog/pg_extension.h"
#include "commands/dbcommands.h"
#include "commands/defrem.h"
#include "commands/extension.h"
#include "storage/lmgr.h"
#include "tcop/utility.h"
#include "utils/syscache.h"

#include "base/compat.h"
#include "live/channel/session.h"
#include "live/store/stored.h"
#include "vector/am/am.h"
#include "vector/am/refit_shmem.h"
#include "worker/hold.h"
#include "worker/hooks.h"

static ProcessUtility_hook_type next_process_utility;
static object_access_hook_type next_object_access;

/* The value of the option with this name in a list of DefElems, or NULL. */
static const char *
find_option(List *options, const char *name)
{
	foreach_node(DefElem, option, options)
		if (strcmp(option->defname, name) == 0 && option->arg != NULL)
			return defGetString(option);
	return NULL;
}

/* True if the database is a template, and the current role may create databases. */
static bool
may_copy_template(Oid oid)
{
	HeapTuple tuple = SearchSysCache1(DATABASEOID, ObjectIdGetDatum(oid));
	bool is_template;

	if (!HeapTupleIsValid(tuple))
		return false;
	is_template = ((Form_pg_database) GETSTRUCT(tuple))->datistemplate;
	ReleaseSysCache(tuple);
	return is_template && compat_may_create_databases();
}

/* Take a hold if the statement copies, renames or moves a database, and the role may do that. */
static void
hold_for_statement(Node *statement)
{
	const char *name = NULL;
	Oid oid;

	if (IsA(statement, CreatedbStmt))
	{
		name = find_option(((CreatedbStmt *) statement)->options, "template");
		if (name == NULL)
			name = "template1";
	}
	else if (IsA(statement, RenameStmt) &&
			 ((RenameStmt *) statement)->renameType == OBJECT_DATABASE)
		name = ((RenameStmt *) statement)->subname;
	else if (IsA(statement, AlterDatabaseStmt) &&
			 find_option(((AlterDatabaseStmt *) statement)->options, "tablespace") != NULL)
		name = ((AlterDatabaseStmt *) statement)->dbname;

	if (name != NULL && OidIsValid(oid = get_database_oid(name, true)) &&
		(compat_owns(DatabaseRelationId, oid) ||
		 (IsA(statement, CreatedbStmt) && may_copy_template(oid))))
		hold_workers(oid, false);
}

/*
 * If the statement drops this extension, lock the extension's tables first.  DROP EXTENSION then
 * waits for our readers before it has locked anything of the users'.  Readers lock the table of
 * channels first, so later readers wait for that table while they hold no other lock.
 */
static void
lock_for_drop(const DropStmt *drop)
{
	Oid extension;

	if (drop->removeType != OBJECT_EXTENSION ||
		!list_member(drop->objects, makeString("pushidx")) || XactReadOnly ||
		!OidIsValid(extension = get_extension_oid("pushidx", true)) ||
		!compat_owns(ExtensionRelationId, extension))
		return;
	LockDatabaseObject(ExtensionRelationId, extension, 0, AccessExclusiveLock);
	for (StoredTable table = STORED_CHANNELS; table <= STORED_RULES; table++)
		if (OidIsValid(stored_relid(table)))
			LockRelationOid(stored_relid(table), AccessExclusiveLock);
}

/* ProcessUtility_hook.  It also handles COMMIT PREPARED, and DISCARD ALL. */
static void
process_utility(PlannedStmt *plan, const char *text, bool read_only_tree,
				ProcessUtilityContext context, ParamListInfo params, QueryEnvironment *environment,
				DestReceiver *dest, QueryCompletion *completion)
{
	Node *statement = plan->utilityStmt;
	bool commits_prepared = IsA(statement, TransactionStmt) &&
							((TransactionStmt *) statement)->kind == TRANS_STMT_COMMIT_PREPARED;
	bool discards_all =
		IsA(statement, DiscardStmt) && ((DiscardStmt *) statement)->target == DISCARD_ALL;

	hold_for_statement(statement);
	if (IsA(statement, DropStmt))
		lock_for_drop((DropStmt *) statement);
	(next_process_utility != NULL ? next_process_utility : standard_ProcessUtility)(
		plan, text, read_only_tree, context, params, environment, dest, completion);

	/* No transaction callback is called for a prepared transaction's commit. */
	if (commits_prepared)
		database_note_commit(XactLastRecEnd);
	if (discards_all)
		session_close_own_channel();
}

/* object_access_hook.  For DROP DATABASE, the server calls it after checking privileges. */
static void
object_access(ObjectAccessType access, Oid catalog, Oid oid, int subid, void *arg)
{
	if (next_object_access != NULL)
		next_object_access(access, catalog, oid, subid, arg);

	/* ALTER INDEX may have lowered the index's limit on drift, so a refit may be due now. */
	if (access == OAT_POST_ALTER && catalog == RelationRelationId && am_owns_index(oid))
		refit_request();
	if (access == OAT_DROP && catalog == DatabaseRelationId)
		hold_workers(oid, true);
}

void
hooks_init(void)
{
	next_process_utility = ProcessUtility_hook;
	ProcessUtility_hook = process_utility;
	next_object_access = object_access_hook;
	object_access_hook = object_access;
}
