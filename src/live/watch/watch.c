/*
 * watch.c
 *	  watch() and unwatch(): checking a table, and telling the decoder of its watch.
 *
 * A watch is a mark on the table; see mark.h.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "catalog/namespace.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"

#include "base/settings.h"
#include "base/sqlcall.h"
#include "base/version.h"
#include "live/channel/session.h"
#include "live/subscription/command.h"
#include "live/subscription/enter.h"
#include "live/watch/identity.h"
#include "live/watch/mark.h"
#include "live/watch/publication.h"
#include "live/watch/watch.h"

/* A column that can hold more than this is likely to be TOASTed. */
#define WIDE_COLUMN_BYTES 2000

static Oid listened_view;

PG_FUNCTION_INFO_V1(pushidx_watch);
PG_FUNCTION_INFO_V1(pushidx_unwatch);

bool
watch_exists(void)
{
	return mark_list_watched(1) != NIL;
}

bool
watch_has(Oid relid)
{
	return mark_find(relid, MARK_WATCH) != NULL;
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

/*
 * An invalidation of this view tells the decoder that a watch has gone.  Unlike a step, it needs no
 * shared memory and outlives PREPARE TRANSACTION, so it cannot make a DROP TABLE fail.
 */
static Oid
watched_view(void)
{
	return get_relname_relid("watched", get_namespace_oid(EXTENSION_SCHEMA, true));
}

static void
on_invalidation(Datum flag, Oid relid)
{
	if (OidIsValid(relid) && relid == listened_view)
		*(bool *) DatumGetPointer(flag) = true;
}

void
watch_listen(bool *flag)
{
	static bool registered;

	if (!registered)
		CacheRegisterRelcacheCallback(on_invalidation, PointerGetDatum(flag));
	registered = true;
	listened_view = watched_view();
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
		mark_require_owner(relid);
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
	bool changed;

	live_enter_decoding();
	PreventCommandIfReadOnly("pushidx.watch()");
	arg_require(fcinfo, 0, "tbl");

	/* Setting the identity needs the strongest lock, and to upgrade to that invites deadlock. */
	mode = watch_has(PG_GETARG_OID(0)) ? ShareUpdateExclusiveLock : AccessExclusiveLock;
	table = table_describe(lock_own_table(fcinfo, mode));
	problem_raise(table->problem);

	changed = identity_claim(table->relid, identity_is_covered(table->relid));
	if (!watch_has(table->relid))
	{
		mark_add_watch(table->relid);
		changed = true;
	}
	if (changed)
	{
		publication_follow_tables(list_make1_oid(table->relid));
		report_cost(table);
	}

	SpinLockAcquire(&database->mutex);
	database->status.suspended = false;
	SpinLockRelease(&database->mutex);
	command_list_add(COMMAND_WATCH, table->relid, InvalidDsaPointer);
	PG_RETURN_VOID();
}

/* A server that cannot start a decoder for this database must restore its watches all the same. */
void
watch_restored(void)
{
	if (!shmem_is_preloaded() || wal_level < WAL_LEVEL_LOGICAL || IsBinaryUpgrade ||
		(database_find(MyDatabaseId) == NULL && database_find(InvalidOid) == NULL &&
		 database_count() >= setting_max_databases))
		return;
	registry_attach();
	command_list_add(COMMAND_WATCH, InvalidOid, InvalidDsaPointer);
}

/* Returns false if the database has no subscriptions to end. */
static bool
end_subscriptions(Oid relid)
{
	if (!shmem_is_preloaded() || database_find(MyDatabaseId) == NULL)
		return false;
	registry_attach();
	command_list_add(COMMAND_UNWATCH, relid, InvalidDsaPointer);
	return true;
}

/* The decoder's review ends the subscriptions of a table that has been dropped. */
void
watch_removed(Oid relid, List *dropped)
{
	if (get_rel_name(relid) == NULL)
	{
		if (OidIsValid(watched_view()))
			CacheInvalidateRelcacheByRelid(watched_view());
	}
	else if (!watch_has(relid))
	{
		identity_release(relid, dropped);
		(void) end_subscriptions(relid);
	}
}

/* Works without preloading too, so that a table can always be put back as it was. */
Datum
pushidx_unwatch(PG_FUNCTION_ARGS)
{
	Oid relid;

	sandbox_refuse_entry();
	version_require_current();
	PreventCommandIfReadOnly("pushidx.unwatch()");

	/* The lock waits for subscribers, whose batches must come before ours. */
	relid = lock_own_table(fcinfo, AccessExclusiveLock);
	if (mark_remove(relid, MARK_WATCH))
		watch_removed(relid, NIL);
	PG_RETURN_VOID();
}

void
watch_forget_all(void)
{
	if (end_subscriptions(InvalidOid))
		session_drop_named_channels();
}
