/*
 * watch.c
 *	  watch() and unwatch(): checking a table, and recording that it is watched.
 *
 * The bookkeeping of replica identities is SQL, in the install script.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/relation.h"
#include "access/table.h"
#include "catalog/namespace.h"
#include "catalog/pg_extension.h"
#include "commands/event_trigger.h"
#include "commands/extension.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

#include "base/compat.h"
#include "base/sqlcall.h"
#include "channel/session.h"
#include "live/batch.h"
#include "live/transaction.h"
#include "live/watch.h"

#define WATCHED_TABLE "watched"

/* A column that can hold more than this is likely to be TOASTed. */
#define WIDE_COLUMN_BYTES 2000

PG_FUNCTION_INFO_V1(pushidx_watch);
PG_FUNCTION_INFO_V1(pushidx_unwatch);
PG_FUNCTION_INFO_V1(pushidx_check_publications);
PG_FUNCTION_INFO_V1(pushidx_before_drop_extension);

static Oid
watched_table(void)
{
	return get_relname_relid(WATCHED_TABLE, get_namespace_oid(EXTENSION_SCHEMA, true));
}

bool
watch_is_list(Relation rel)
{
	return strcmp(RelationGetRelationName(rel), WATCHED_TABLE) == 0 &&
		   RelationGetRelid(rel) == watched_table();
}

/* Is there a row for this table, or if it is invalid for any, as of now? */
static bool
has_row(Oid watched, Oid relid)
{
	Relation rel = table_open(watched, NoLock);
	ScanKeyData key;
	SysScanDesc scan;
	bool found;

	ScanKeyInit(&key, 1, BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(relid));
	scan = systable_beginscan(rel, linitial_oid(RelationGetIndexList(rel)), OidIsValid(relid), NULL,
							  OidIsValid(relid) ? 1 : 0, &key);
	found = HeapTupleIsValid(systable_getnext(scan));
	systable_endscan(scan);
	table_close(rel, NoLock);
	return found;
}

/* Never waits: while the list is locked, the answer is yes. */
bool
watch_exists(void)
{
	Oid watched = watched_table();

	if (!OidIsValid(watched) || !OidIsValid(get_extension_oid("pushidx", true)))
		return false;
	if (!ConditionalLockRelationOid(watched, AccessShareLock))
		return true;
	return watched == watched_table() && has_row(watched, InvalidOid);
}

bool
watch_has(Oid relid)
{
	Oid watched = watched_table();

	LockRelationOid(watched, AccessShareLock);
	return has_row(watched, relid);
}

void
watch_require(Oid relid)
{
	if (!watch_has(relid))
		ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
						errmsg("table \"%s\" is not watched", get_rel_name(relid)),
						errhint("Have its owner run SELECT pushidx.watch(%s).",
								quote_literal_cstr(DatumGetCString(
									DirectFunctionCall1(regclassout, ObjectIdGetDatum(relid)))))));
}

/* Call one of the install script's functions that users may not call themselves. */
static bool
call_internal(char *name, Oid relid)
{
	return DatumGetBool(OidFunctionCall1(sql_function(name), ObjectIdGetDatum(relid)));
}

/* Check before locking, so that strangers cannot hold a table up, and again after. */
static Oid
lock_own_table(FunctionCallInfo fcinfo, LOCKMODE mode)
{
	Oid relid;

	arg_require(fcinfo, 0, "tbl");
	relid = PG_GETARG_OID(0);
	for (int pass = 0; pass < 2; pass++)
	{
		if (get_rel_name(relid) == NULL)
			table_report_missing(relid);
		if (!compat_owns(RelationRelationId, relid))
			ereport(ERROR, (errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
							errmsg("must be owner of table %s", get_rel_name(relid)),
							errhint("Only its owner may watch or unwatch a table.")));
		if (pass == 0)
			LockRelationOid(relid, mode);
	}
	return relid;
}

static void
report_cost(const TableInfo *table)
{
	StringInfoData wide;

	initStringInfo(&wide);
	for (int i = 0; i < table->desc->natts; i++)
	{
		Form_pg_attribute column = TupleDescAttr(table->desc, i);
		int32 limit = type_maximum_size(column->atttypid, column->atttypmod);

		if (!column->attisdropped && column->attstorage != TYPSTORAGE_PLAIN &&
			column->attstorage != TYPSTORAGE_MAIN && (limit < 0 || limit > WIDE_COLUMN_BYTES))
			appendStringInfo(&wide, "%s%s", wide.len > 0 ? ", " : "; columns that can be wide: ",
							 quote_identifier(NameStr(column->attname)));
	}
	ereport(NOTICE, (errmsg("table \"%s\" now has REPLICA IDENTITY FULL%s", table->name, wide.data),
					 errdetail("Each UPDATE and DELETE writes the whole old row to WAL.")));
}

Datum
pushidx_watch(PG_FUNCTION_ARGS)
{
	const TableInfo *table;
	LOCKMODE mode;

	live_enter_decoding();
	arg_require(fcinfo, 0, "tbl");

	/* Setting the identity needs the strongest lock, and to upgrade to that invites deadlock. */
	mode = watch_has(PG_GETARG_OID(0)) ? ShareUpdateExclusiveLock : AccessExclusiveLock;
	table = table_describe(lock_own_table(fcinfo, mode));
	problem_raise(table->problem);
	if (call_internal("record_watch", table->relid))
		report_cost(table);

	SpinLockAcquire(&database->mutex);
	database->status.suspended = false;
	SpinLockRelease(&database->mutex);
	batch_add(STEP_WATCH, table->relid, InvalidDsaPointer);
	PG_RETURN_VOID();
}

/* Works without preloading too, so that a table can always be put back as it was. */
Datum
pushidx_unwatch(PG_FUNCTION_ARGS)
{
	Oid relid;

	sandbox_refuse_entry();

	/* The lock waits for subscribers, whose batches must come before ours. */
	relid = lock_own_table(fcinfo, AccessExclusiveLock);
	if (call_internal("record_unwatch", relid) && shmem_is_preloaded() &&
		database_find(MyDatabaseId) != NULL)
	{
		registry_attach();
		batch_add(STEP_UNWATCH, relid, InvalidDsaPointer);
	}
	PG_RETURN_VOID();
}

/* Called for each table that has just been given REPLICA IDENTITY FULL. */
Datum
pushidx_check_publications(PG_FUNCTION_ARGS)
{
	Relation rel = relation_open(PG_GETARG_OID(0), AccessShareLock);

	if (!compat_publications_allow_writes(rel))
		ereport(ERROR,
				(errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				 errmsg("a publication leaves out columns of table \"%s\"",
						RelationGetRelationName(rel)),
				 errdetail("With REPLICA IDENTITY FULL, UPDATE and DELETE on it would fail."),
				 errhint("Publish all its columns, generated ones included.")));
	relation_close(rel, NoLock);
	PG_RETURN_VOID();
}

/* An event trigger.  Replica identities must be put back while our tables still exist. */
Datum
pushidx_before_drop_extension(PG_FUNCTION_ARGS)
{
	DropStmt *drop;

	if (!CALLED_AS_EVENT_TRIGGER(fcinfo))
		elog(ERROR, "not fired by event trigger manager");
	drop = castNode(DropStmt, ((EventTriggerData *) fcinfo->context)->parsetree);
	if (list_member(drop->objects, makeString("pushidx")) &&
		compat_owns(ExtensionRelationId, get_extension_oid("pushidx", false)))
		(void) call_internal("record_unwatch", InvalidOid);
	PG_RETURN_VOID();
}

void
watch_forget_all(void)
{
	if (database_find(MyDatabaseId) == NULL)
		return;
	registry_attach();
	batch_add(STEP_UNWATCH, InvalidOid, InvalidDsaPointer);
	session_drop_named_channels();
}
