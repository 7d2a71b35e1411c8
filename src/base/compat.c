/*
 * compat.c
 *	  Everything that differs between PostgreSQL 15, 16, 17 and 18.
 */
#include "postgres.h"

#include "access/parallel.h"
#include "access/relscan.h"
#include "access/xact.h"
#include "catalog/index.h"
#include "catalog/pg_authid.h"
#include "catalog/pg_constraint.h"
#include "catalog/pg_database.h"
#include "catalog/pg_extension.h"
#include "catalog/pg_namespace.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_authid.h"
#include "commands/dbcommands.h"
#include "commands/vacuum.h"
#include "miscadmin.h"
#include "optimizer/optimizer.h"
#include "rewrite/rewriteHandler.h"
#include "utils/acl.h"
#include "utils/datetime.h"
#include "utils/fmgroids.h"
#include "utils/guc_tables.h"
#include "utils/lsyscache.h"
#include "utils/pg_locale.h"
#include "utils/syscache.h"
#include "utils/wait_event.h"
#if PG_VERSION_NUM >= 160000
#include "utils/relfilenumbermap.h"
#else
#include "utils/relfilenodemap.h"
#endif

#include "base/compat.h"

static RangeTableHook range_table_hook;
static ExecutorCheckPerms_hook_type next_check_perms;

#if PG_VERSION_NUM >= 160000
static bool
check_perms(List *rtable, List *perminfos, bool report)
{
	range_table_hook(rtable);
	return next_check_perms == NULL || next_check_perms(rtable, perminfos, report);
}
#else
static bool
check_perms(List *rtable, bool report)
{
	range_table_hook(rtable);
	return next_check_perms == NULL || next_check_perms(rtable, report);
}
#endif

/* Have the hook called before each statement's privileges are checked.  Call this only once. */
void
compat_hook_range_tables(RangeTableHook hook)
{
	range_table_hook = hook;
	next_check_perms = ExecutorCheckPerms_hook;
	ExecutorCheckPerms_hook = check_perms;
}

/* Give a query the range table that a ParseState has built, with its required privileges. */
void
compat_adopt_range_table(Query *query, ParseState *pstate)
{
	query->rtable = pstate->p_rtable;
#if PG_VERSION_NUM >= 160000
	query->rteperminfos = pstate->p_rteperminfos;
#endif
}

/* Have a query spell out its GROUP BY expressions wherever it uses them, as it did before 18. */
void
compat_flatten_groups(Query *query)
{
#if PG_VERSION_NUM >= 180000
	if (!query->hasGroupRTE)
		return;
	query->targetList = (List *) flatten_group_exprs(NULL, query, (Node *) query->targetList);
	query->havingQual = flatten_group_exprs(NULL, query, query->havingQual);
	Assert(llast_node(RangeTblEntry, query->rtable)->rtekind == RTE_GROUP);
	query->rtable = list_delete_last(query->rtable);
	query->hasGroupRTE = false;
#endif
}

/* Let a query read a table whatever the current user's privileges are. */
void
compat_waive_privileges(ParseNamespaceItem *item)
{
#if PG_VERSION_NUM >= 160000
	item->p_perminfo->checkAsUser = BOOTSTRAP_SUPERUSERID;
#else
	item->p_rte->checkAsUser = BOOTSTRAP_SUPERUSERID;
#endif
}

/* Is this the mirror image of a left, semi or anti join? */
bool
compat_join_is_right(JoinType type)
{
#if PG_VERSION_NUM >= 180000
	return type == JOIN_RIGHT || type == JOIN_RIGHT_ANTI || type == JOIN_RIGHT_SEMI;
#elif PG_VERSION_NUM >= 160000
	return type == JOIN_RIGHT || type == JOIN_RIGHT_ANTI;
#else
	return type == JOIN_RIGHT;
#endif
}

/* Is no row NULL in this column?  From 18 on, a NOT NULL constraint may be NOT VALID. */
bool
compat_column_is_not_null(Oid relid, AttrNumber attnum)
{
#if PG_VERSION_NUM >= 180000
	HeapTuple tuple = findNotNullConstraintAttnum(relid, attnum);

	return HeapTupleIsValid(tuple) && ((Form_pg_constraint) GETSTRUCT(tuple))->convalidated;
#else
	HeapTuple tuple = SearchSysCacheCopyAttNum(relid, attnum);

	return HeapTupleIsValid(tuple) && ((Form_pg_attribute) GETSTRUCT(tuple))->attnotnull;
#endif
}

/* Run a started query to its end. */
void
compat_executor_run(QueryDesc *query)
{
#if PG_VERSION_NUM >= 180000
	ExecutorRun(query, ForwardScanDirection, 0);
#else
	ExecutorRun(query, ForwardScanDirection, 0, true);
#endif
}

/* Return the selectedCols of one of a query's range table entries, or NULL if it has none. */
Bitmapset *
compat_entry_columns(Query *query, RangeTblEntry *entry)
{
#if PG_VERSION_NUM >= 160000
	if (entry->perminfoindex == 0)
		return NULL;
	return list_nth_node(RTEPermissionInfo, query->rteperminfos, entry->perminfoindex - 1)
		->selectedCols;
#else
	return entry->selectedCols;
#endif
}

/* Have a range table entry demand the same privileges in another query, which it has moved to. */
void
compat_move_privileges(Query *from, Query *to, RangeTblEntry *entry)
{
#if PG_VERSION_NUM >= 160000
	if (entry->perminfoindex == 0)
		return;
	to->rteperminfos = lappend(
		to->rteperminfos, copyObjectImpl(list_nth(from->rteperminfos, entry->perminfoindex - 1)));
	entry->perminfoindex = list_length(to->rteperminfos);
#endif
}

/*
 * Find the role that a range table entry's privileges are checked for, and the columns that are
 * read.  The role is InvalidOid if it is the current user.  Returns false if the entry demands no
 * privileges, as when the statement does not itself name that table or view.
 */
bool
compat_entry_access(PlannedStmt *statement, RangeTblEntry *entry, Oid *role, Bitmapset **columns)
{
#if PG_VERSION_NUM >= 160000
	RTEPermissionInfo *access =
		entry->perminfoindex > 0 ? list_nth(statement->permInfos, entry->perminfoindex - 1) : NULL;
#else
	RangeTblEntry *access = entry->rtekind == RTE_RELATION ? entry : NULL;
#endif

	if (access == NULL || access->requiredPerms == 0)
		return false;
	*role = access->checkAsUser;
	*columns = access->selectedCols;
	return true;
}

/* Returns every setting, placeholders included. */
struct config_generic **
compat_list_settings(int *count)
{
#if PG_VERSION_NUM >= 160000
	return get_guc_variables(count);
#else
	*count = GetNumConfigOptions();
	return get_guc_variables();
#endif
}

/* Does this collation order text by its bytes? */
bool
compat_collation_is_c(Oid collation)
{
#if PG_VERSION_NUM >= 180000
	return pg_newlocale_from_collation(collation)->collate_is_c;
#else
	return lc_collate_is_c(collation);
#endif
}

/* Is this word a time zone abbreviation, under the current timezone_abbreviations? */
bool
compat_is_zone_abbreviation(const char *lower_case)
{
	int offset;
	pg_tz *zone;
#if PG_VERSION_NUM >= 160000
	DateTimeErrorExtra extra;
	int type;

	return DecodeTimezoneAbbrev(0, lower_case, &type, &offset, &zone, &extra) != 0 ||
		   type != UNKNOWN_FIELD;
#else
	return DecodeTimezoneAbbrev(0, unconstify(char *, lower_case), &offset, &zone) != UNKNOWN_FIELD;
#endif
}

/* Is this the function system_user()?  Always false before 16. */
bool
compat_is_system_user(Oid function)
{
#if PG_VERSION_NUM >= 160000
	return function == F_SYSTEM_USER;
#else
	return false;
#endif
}

/* Returns the session's system_user, or an empty string where SQL would give NULL. */
const char *
compat_get_system_user(void)
{
#if PG_VERSION_NUM >= 160000
	if (GetSystemUser() != NULL)
		return GetSystemUser();
#endif
	return "";
}

/*
 * Set system_user, which can be done only once in a process's life.  The name is the method of
 * authentication, a colon, and the authenticated identity.
 */
void
compat_set_system_user(const char *name)
{
#if PG_VERSION_NUM >= 160000
	const char *colon = strchr(name, ':');

	if (colon != NULL)
		InitializeSystemUser(colon + 1, pnstrdup(name, colon - name));
#endif
}

/* Is this a part of an SQL/JSON call that is no expression by itself? */
bool
compat_is_json_clause(Node *node)
{
#if PG_VERSION_NUM >= 170000
	return IsA(node, JsonValueExpr) || IsA(node, JsonBehavior) || IsA(node, JsonFormat) ||
		   IsA(node, JsonReturning);
#elif PG_VERSION_NUM >= 160000
	return IsA(node, JsonValueExpr) || IsA(node, JsonFormat) || IsA(node, JsonReturning);
#else
	return false;
#endif
}

/* Is this a call of JSON_EXISTS, JSON_QUERY or JSON_VALUE? */
bool
compat_is_json_query(Node *node)
{
#if PG_VERSION_NUM >= 170000
	return IsA(node, JsonExpr);
#else
	return false;
#endif
}

/* Is this an SQL/JSON call, which itself supplies the value of any CaseTestExpr in its coercion? */
bool
compat_is_json_call(Node *node)
{
#if PG_VERSION_NUM >= 160000
	return IsA(node, JsonConstructorExpr);
#else
	return false;
#endif
}

/* Does the current user own this table, database or extension? */
bool
compat_owns(Oid catalog, Oid object)
{
#if PG_VERSION_NUM >= 160000
	return object_ownercheck(catalog, object, GetUserId());
#else
	if (catalog == DatabaseRelationId)
		return pg_database_ownercheck(object, GetUserId());
	if (catalog == ExtensionRelationId)
		return pg_extension_ownercheck(object, GetUserId());
	Assert(catalog == RelationRelationId);
	return pg_class_ownercheck(object, GetUserId());
#endif
}

bool
compat_may_create_databases(void)
{
#if PG_VERSION_NUM >= 160000
	return have_createdb_privilege();
#else
	HeapTuple tuple = SearchSysCacheCopy1(AUTHOID, ObjectIdGetDatum(GetUserId()));

	return superuser() ||
		   (HeapTupleIsValid(tuple) && ((Form_pg_authid) GETSTRUCT(tuple))->rolcreatedb);
#endif
}

bool
compat_may_use_schema(Oid schema, Oid role)
{
#if PG_VERSION_NUM >= 160000
	return object_aclcheck(NamespaceRelationId, schema, role, ACL_USAGE) == ACLCHECK_OK;
#else
	return pg_namespace_aclcheck(schema, role, ACL_USAGE) == ACLCHECK_OK;
#endif
}

bool
compat_may_execute(Oid function, Oid role)
{
#if PG_VERSION_NUM >= 160000
	return object_aclcheck(ProcedureRelationId, function, role, ACL_EXECUTE) == ACLCHECK_OK;
#else
	return pg_proc_aclcheck(function, role, ACL_EXECUTE) == ACLCHECK_OK;
#endif
}

/* Returns the expression of a virtual generated column, and NULL for any other column. */
Node *
compat_virtual_column(Relation rel, AttrNumber attnum)
{
#if PG_VERSION_NUM >= 180000
	Form_pg_attribute attr = TupleDescAttr(RelationGetDescr(rel), attnum - 1);

	if (!attr->attisdropped && attr->attgenerated == ATTRIBUTE_GENERATED_VIRTUAL)
		return build_generation_expression(rel, attnum);
#endif
	return NULL;
}

/*
 * Do a table's publications include all the columns of its replica identity, as UPDATE and DELETE
 * demand?
 */
bool
compat_publishes_identity(const PublicationDesc *desc)
{
#if PG_VERSION_NUM >= 180000
	if (!desc->gencols_valid_for_update || !desc->gencols_valid_for_delete)
		return false;
#endif
	return desc->cols_valid_for_update && desc->cols_valid_for_delete;
}

/* Create and acquire a logical replication slot that is dropped when this process exits. */
void
compat_create_temporary_slot(const char *name)
{
#if PG_VERSION_NUM >= 170000
	ReplicationSlotCreate(name, true, RS_TEMPORARY, false, false, false);
#else
	ReplicationSlotCreate(name, true, RS_TEMPORARY, false);
#endif
}

/* Acquire a replication slot.  Raises an error if another process has it. */
void
compat_acquire_slot(const char *name)
{
#if PG_VERSION_NUM >= 180000
	ReplicationSlotAcquire(name, true, false);
#else
	ReplicationSlotAcquire(name, true);
#endif
}

/* Does the slot still hold back WAL, and has it not been invalidated? */
bool
compat_slot_is_valid(const ReplicationSlot *slot)
{
#if PG_VERSION_NUM >= 160000
	if (slot->data.invalidated != RS_INVAL_NONE)
		return false;
#endif
	return !XLogRecPtrIsInvalid(slot->data.restart_lsn);
}

/* Returns a snapshot of the catalogs as of the last commit that was decoded. */
Snapshot
compat_builder_snapshot(SnapBuild *builder)
{
#if PG_VERSION_NUM >= 160000
	return SnapBuildGetOrBuildSnapshot(builder);
#else
	return SnapBuildGetOrBuildSnapshot(builder, InvalidTransactionId);
#endif
}

#if PG_VERSION_NUM >= 170000
#define CHANGE_TUPLE(field) (field)
#else
#define CHANGE_TUPLE(field) ((field) != NULL ? &(field)->tuple : NULL)
#endif

/* Returns the row before a decoded change, or NULL if the change has none. */
HeapTuple
compat_old_tuple(ReorderBufferChange *change)
{
	return CHANGE_TUPLE(change->data.tp.oldtuple);
}

/* Returns the row after a decoded change, or NULL if the change has none. */
HeapTuple
compat_new_tuple(ReorderBufferChange *change)
{
	return CHANGE_TUPLE(change->data.tp.newtuple);
}

/* True if two decoded changes of rows are in the same file. */
bool
compat_same_file(const ReorderBufferChange *a, const ReorderBufferChange *b)
{
#if PG_VERSION_NUM >= 160000
	return RelFileLocatorEquals(a->data.tp.rlocator, b->data.tp.rlocator);
#else
	return RelFileNodeEquals(a->data.tp.relnode, b->data.tp.relnode);
#endif
}

/* Returns the relation that has the file of a decoded change of a row, or InvalidOid. */
Oid
compat_changed_relid(const ReorderBufferChange *change)
{
#if PG_VERSION_NUM >= 160000
	return RelidByRelfilenumber(change->data.tp.rlocator.spcOid,
								change->data.tp.rlocator.relNumber);
#else
	return RelidByRelfilenode(change->data.tp.relnode.spcNode, change->data.tp.relnode.relNode);
#endif
}

/* Keep a column's values from being given short varlena headers, which are not aligned. */
void
compat_store_plainly(TupleDesc desc, AttrNumber attnum)
{
	TupleDescAttr(desc, attnum - 1)->attstorage = TYPSTORAGE_PLAIN;
#if PG_VERSION_NUM >= 180000
	populate_compact_attribute(desc, attnum - 1);
#endif
}

/* Rebuild an index as REINDEX does, and report progress. */
void
compat_reindex(Oid index)
{
	ReindexParams params = {REINDEXOPT_REPORT_PROGRESS};

#if PG_VERSION_NUM >= 170000
	reindex_index(NULL, index, false, get_rel_persistence(index), &params);
#else
	reindex_index(index, false, get_rel_persistence(index), &params);
#endif
}

/* Set a safe search_path, on the servers that do so for their own maintenance commands. */
void
compat_restrict_search_path(void)
{
#if PG_VERSION_NUM >= 170000
	RestrictSearchPath();
#endif
}

/* Check for interrupts, and sleep if VACUUM's cost limit says so. */
void
compat_vacuum_delay(void)
{
#if PG_VERSION_NUM >= 180000
	vacuum_delay_point(false);
#else
	vacuum_delay_point();
#endif
}

/* Count one search for the line "Index Searches" of EXPLAIN ANALYZE, which is new in 18. */
void
compat_count_index_search(IndexScanDesc scan)
{
#if PG_VERSION_NUM >= 180000
	if (scan->instrument != NULL)
		scan->instrument->nsearches++;
#endif
}

/* Has anyone given this setting a value?  Its library need not be loaded. */
bool
compat_setting_was_set(const char *name)
{
	struct config_generic *setting = NULL;

#if PG_VERSION_NUM >= 160000
	setting = find_option(name, false, true, ERROR);
#else
	struct config_generic **all = get_guc_variables();

	if (GetConfigOption(name, true, false) == NULL)
		return false;
	for (int i = 0; i < GetNumConfigOptions() && setting == NULL; i++)
		if (all[i]->name[0] == name[0] && strcmp(all[i]->name, name) == 0)
			setting = all[i];
#endif
	return setting != NULL && setting->source != PGC_S_DEFAULT;
}

/* Returns a wait event for pg_stat_activity.  Before 17 they all show as "Extension". */
uint32
compat_wait_event(const char *name)
{
#if PG_VERSION_NUM >= 170000
	return WaitEventExtensionNew(name);
#else
	return PG_WAIT_EXTENSION;
#endif
}

/*
 * Make now() and statement_timestamp() return this time for the rest of the transaction.  The
 * server has a function for that, but asserts that its caller is a parallel worker.
 */
void
compat_set_transaction_time(TimestampTz time)
{
	int number = ParallelWorkerNumber;

	ParallelWorkerNumber = 0;
	SetParallelStartTimestamps(time, time);
	ParallelWorkerNumber = number;
}
