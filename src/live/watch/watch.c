/*
 * watch.c
 *	  watch() and unwatch(): checking a table, recording its watch, and telling the decoder.
 *
 * A watch is recorded as a mark on the table; see mark.h.  Unless its comment says otherwise, a
 * function here runs in a user's session.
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
#include "live/catalog/row_key.h"
#include "live/channel/session.h"
#include "live/subscription/command.h"
#include "live/subscription/enter.h"
#include "live/watch/coverage.h"
#include "live/watch/identity.h"
#include "live/watch/mark.h"
#include "live/watch/publication.h"
#include "live/watch/watch.h"

/* A column that can hold more than this is likely to be TOASTed. */
#define WIDE_COLUMN_BYTES 2000

/* In the decoder, the OID of the view pushidx.watched; see watched_view(). */
static Oid listened_view;

PG_FUNCTION_INFO_V1(pushidx_watch);
PG_FUNCTION_INFO_V1(pushidx_unwatch);

/* Is any table of this database watched?  Any process may ask. */
bool
watch_exists(void)
{
	return mark_list_watched(1) != NIL;
}

/* Raise an error unless this table itself is watched.  Any process may call this. */
void
watch_require(Oid relid)
{
	if (!mark_has_watch(relid))
		ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
						errmsg("table \"%s\" is not watched", get_rel_name(relid)),
						errhint("Have its owner run SELECT pushidx.watch(%s).",
								quote_literal_cstr(DatumGetCString(
									DirectFunctionCall1(regclassout, ObjectIdGetDatum(relid)))))));
}

/*
 * Returns the OID of the view pushidx.watched.  An invalidation of that view tells the decoder that
 * a watched table has been dropped.  Unlike a command, an invalidation needs no shared memory and
 * survives PREPARE TRANSACTION, so sending it cannot make a DROP TABLE fail.
 */
static Oid
watched_view(void)
{
	return get_relname_relid("watched", get_namespace_oid(EXTENSION_SCHEMA, true));
}

/* The relcache callback that watch_listen() registers. */
static void
on_invalidation(Datum flag, Oid relid)
{
	if (OidIsValid(relid) && relid == listened_view)
		*(bool *) DatumGetPointer(flag) = true;
}

/*
 * In the decoder: have *flag set whenever this process learns that a watched table has been
 * dropped.  Every call must pass the same flag.
 */
void
watch_listen(bool *flag)
{
	static bool registered;

	if (!registered)
		CacheRegisterRelcacheCallback(on_invalidation, PointerGetDatum(flag));
	registered = true;
	listened_view = watched_view();
}

/*
 * Lock the table that is the call's first argument, and return its OID.  Ownership is checked
 * before locking, so that other roles cannot block the table, and again once the lock is held.
 */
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

/* Tell the user what REPLICA IDENTITY FULL costs, and which columns can make it expensive. */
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

/* Have a watch keep to the table's present key, if that is not a primary key. */
static void
record_key(const TableInfo *table)
{
	if (!row_key_find(table->relid).is_primary)
		mark_record_key(table->relid, table_column_names(table->relid, table->key));
}

/*
 * watch(tbl): check that the table can be subscribed to, give it REPLICA IDENTITY FULL, and mark
 * it.  The commit then causes a decoder to be started, even after drop_slot().
 */
Datum
pushidx_watch(PG_FUNCTION_ARGS)
{
	const TableInfo *table;
	LOCKMODE mode;
	bool changed;

	live_enter_decoding();
	PreventCommandIfReadOnly("pushidx.watch()");
	arg_require(fcinfo, 0, "tbl");

	/* A new watch takes the strongest lock at once, since upgrading to it could deadlock. */
	mode = mark_has_watch(PG_GETARG_OID(0)) ? ShareUpdateExclusiveLock : AccessExclusiveLock;
	table = table_describe(lock_own_table(fcinfo, mode));
	problem_raise(table->problem);

	changed = identity_claim(table->relid, coverage_includes(table->relid));
	if (!mark_has_watch(table->relid))
	{
		mark_add_watch(table->relid);
		changed = true;
	}
	record_key(table);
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

/*
 * A restore has given a table its watch's mark, so have the decoder started.  This does nothing if
 * the server cannot run a decoder for this database, since the restore must succeed even then.
 */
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

/*
 * Add the command that ends a table's subscriptions, or with InvalidOid all subscriptions.  Returns
 * false, and does nothing, if the database has no state in shared memory.
 */
static bool
end_subscriptions(Oid relid)
{
	if (!shmem_is_preloaded() || database_find(MyDatabaseId) == NULL)
		return false;
	registry_attach();
	command_list_add(COMMAND_UNWATCH, relid, InvalidDsaPointer);
	return true;
}

/*
 * A table has lost its watch's mark, or has been dropped with it.  A dropped table needs no
 * command, because the decoder ends its subscriptions when it notices the drop.  For "dropped", see
 * identity_release().
 */
void
watch_removed(Oid relid, List *dropped)
{
	if (get_rel_name(relid) == NULL)
	{
		if (OidIsValid(watched_view()))
			CacheInvalidateRelcacheByRelid(watched_view());
	}
	else if (!mark_has_watch(relid))
	{
		identity_release(relid, dropped);
		(void) end_subscriptions(relid);
	}
}

/*
 * unwatch(tbl): remove the watch.  This works without preloading too, so that a table can always be
 * put back as it was.
 */
Datum
pushidx_unwatch(PG_FUNCTION_ARGS)
{
	Oid relid;

	sandbox_refuse_entry();
	version_require_current();
	PreventCommandIfReadOnly("pushidx.unwatch()");

	/* The lock waits for transactions that are subscribing, whose commands must precede ours. */
	relid = lock_own_table(fcinfo, AccessExclusiveLock);
	if (mark_remove(relid, MARK_WATCH))
		watch_removed(relid, NIL);
	PG_RETURN_VOID();
}

/* The extension is being dropped: end every subscription, and drop the named channels. */
void
watch_forget_all(void)
{
	if (end_subscriptions(InvalidOid))
		session_drop_named_channels();
}
