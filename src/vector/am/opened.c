/*
 * opened.c
 *	  Opening the index that an SQL function was given, for a caller who may read its contents.
 */
#include "postgres.h"

#include "access/amapi.h"
#include "access/sysattr.h"
#include "access/table.h"
#include "access/xlog.h"
#include "catalog/index.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "optimizer/optimizer.h"
#include "storage/lmgr.h"
#include "utils/acl.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/rls.h"

#include "base/compat.h"
#include "vector/am/am.h"
#include "vector/am/opened.h"
#include "vector/am/scan.h"

/* Raise the error for an OID that is not a usable pushidx index. */
void
opened_refuse(Oid oid, const char *hint)
{
	const char *name = get_rel_name(oid);

	if (name == NULL)
		ereport(ERROR,
				(errcode(ERRCODE_WRONG_OBJECT_TYPE), errmsg("there is no index with OID %u", oid),
				 errhint("It may have been dropped.  Look its name up again.")));
	ereport(ERROR,
			(errcode(ERRCODE_WRONG_OBJECT_TYPE),
			 errmsg("\"%s\" is not a pushidx index that can be used", name), errhint("%s", hint)));
}

void
opened_require_owner(Oid index)
{
	if (!compat_owns(RelationRelationId, index))
		aclcheck_error(ACLCHECK_NOT_OWNER, OBJECT_INDEX, get_rel_name(index));
}

/* Has the caller SELECT on every column that the index, or its predicate, is made from? */
static bool
may_read_columns(Relation index, Oid heap)
{
	Bitmapset *columns = NULL;
	int member = -1;

	if (pg_class_aclcheck(heap, GetUserId(), ACL_SELECT) == ACLCHECK_OK)
		return true;
	for (int i = 0; i < IndexRelationGetNumberOfAttributes(index); i++)
		if (index->rd_index->indkey.values[i] != 0)
			columns = bms_add_member(columns, index->rd_index->indkey.values[i] -
												  FirstLowInvalidHeapAttributeNumber);
	pull_varattnos(am_stored_tree(RelationGetRelid(index), Anum_pg_index_indexprs), 1, &columns);
	pull_varattnos(am_stored_tree(RelationGetRelid(index), Anum_pg_index_indpred), 1, &columns);

	while ((member = bms_next_member(columns, member)) >= 0)
	{
		AttrNumber attnum = member + FirstLowInvalidHeapAttributeNumber;

		if (attnum == 0 ||
			pg_attribute_aclcheck(heap, attnum, GetUserId(), ACL_SELECT) != ACLCHECK_OK)
			return false;
	}
	return columns != NULL;
}

/*
 * Lock an index and its table, and return the table, or InvalidOid if there is no such index.  The
 * table is locked first, as in every command, and the index may be dropped while we wait for that.
 */
Oid
opened_lock(Oid index, LOCKMODE mode)
{
	Oid heap = IndexGetRelation(index, true);

	if (!OidIsValid(heap))
		return InvalidOid;
	LockRelationOid(heap, mode);
	LockRelationOid(index, mode);
	return IndexGetRelation(index, true);
}

/*
 * Open the index in the function's first argument, under AccessShareLock.  Raises an error unless
 * it is a valid pushidx index and the caller may read the indexed columns of every row.
 */
Opened
opened_begin(FunctionCallInfo fcinfo)
{
	Oid oid = PG_GETARG_OID(0);
	Oid heap = opened_lock(oid, AccessShareLock);
	Opened opened = {0};

	if (!OidIsValid(heap) || get_rel_relkind(oid) != RELKIND_INDEX)
		opened_refuse(oid,
					  "Name an index made USING pushidx; of a partitioned one, a partition's.");
	opened.heap = table_open(heap, NoLock);
	opened.index = index_open(oid, NoLock);
	if (opened.index->rd_indam->ambeginscan != scan_begin)
		opened_refuse(oid, "Name an index made USING pushidx.");
	if (!opened.index->rd_index->indisvalid || RELATION_IS_OTHER_TEMP(opened.index) ||
		(RecoveryInProgress() && !RelationIsPermanent(opened.index)))
		opened_refuse(oid, "It is invalid, another session's, or unlogged on a standby.");

	if (!may_read_columns(opened.index, heap))
		ereport(ERROR,
				(errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				 errmsg("permission denied for index %s", RelationGetRelationName(opened.index)),
				 errhint("It takes SELECT on the columns that are indexed.")));
	if (check_enable_rls(heap, InvalidOid, true) == RLS_ENABLED)
		ereport(ERROR, (errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
						errmsg("row-level security hides rows of table \"%s\"",
							   RelationGetRelationName(opened.heap)),
						errhint("Query the table itself, or use a role that bypasses it.")));
	opened.side = side_open(opened.index, false);
	return opened;
}

/* Run as the table's owner, as a security-restricted operation, until opened_end(). */
void
opened_become_owner(Opened *opened)
{
	GetUserIdAndSecContext(&opened->caller, &opened->restrictions);
	SetUserIdAndSecContext(opened->heap->rd_rel->relowner,
						   opened->restrictions | SECURITY_RESTRICTED_OPERATION);
	opened->settings_level = NewGUCNestLevel();
	compat_restrict_search_path();

	/* Otherwise a mere reader could choose which functions the owner's code calls. */
	if (!has_privs_of_role(opened->caller, opened->heap->rd_rel->relowner))
		(void) set_config_option("search_path", "pg_catalog, pg_temp", PGC_USERSET, PGC_S_SESSION,
								 GUC_ACTION_SAVE, true, 0, false);
}

/*
 * Like BuildIndexInfo(), but with the expressions as stored.  In the relcache's trees, SQL
 * functions may have been inlined under the caller's search_path.
 */
IndexInfo *
opened_describe(Relation index)
{
	IndexInfo *info = BuildIndexInfo(index);

	info->ii_Expressions = (List *) am_stored_tree(RelationGetRelid(index), Anum_pg_index_indexprs);
	info->ii_Predicate =
		make_ands_implicit((Expr *) am_stored_tree(RelationGetRelid(index), Anum_pg_index_indpred));
	return info;
}

/* Undo opened_become_owner(), if that is in force. */
void
opened_become_caller(Opened *opened)
{
	if (opened->settings_level == 0)
		return;
	AtEOXact_GUC(false, opened->settings_level);
	SetUserIdAndSecContext(opened->caller, opened->restrictions);
	opened->settings_level = 0;
}

/* Restore the caller's role and settings, and close the relations, keeping their locks. */
void
opened_end(Opened opened)
{
	opened_become_caller(&opened);
	index_close(opened.index, NoLock);
	table_close(opened.heap, NoLock);
}
