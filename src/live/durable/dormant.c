/*
 * dormant.c
 *	  Subscriptions that have been restored from a dump, and that wait for the rest of the restore.
 *
 * Backends call dormant_take_command().  All else runs in the recovery worker.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "catalog/pg_type.h"
#include "tcop/utility.h"
#include "utils/acl.h"
#include "utils/array.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "base/local.h"
#include "base/lock.h"
#include "live/durable/dormant.h"
#include "live/durable/recover.h"
#include "live/store/persist.h"

/*
 * Returns a hash table of a channel's Dormants by id, or NULL if it has none.  "as_of" is
 * Database.catalog_changed_at, which decides whether an earlier failure still counts.
 */
HTAB *
dormant_read(int64 channel, int64 as_of)
{
	HTAB *found = NULL;

	foreach_stored(scan, STORED_DORMANT, &channel, 1, false)
	{
		const ResultRow *row = &scan.row;
		int64 id = stored_int(row, DORMANT_ID);

		if (found == NULL)
			found = HASH_CREATE("pushidx dormant", 16, int64, Dormant, CurrentMemoryContext);
		*(Dormant *) hash_search(found, &id, HASH_ENTER, NULL) =
			(Dormant){id,
					  channel,
					  DatumGetObjectId(row->values[DORMANT_RESTORED_BY]),
					  DatumGetChar(row->values[DORMANT_STATE]),
					  !row->nulls[DORMANT_TRIED_AT] && stored_int(row, DORMANT_TRIED_AT) == as_of,
					  stored_string(row, DORMANT_DIGEST),
					  stored_string(row, DORMANT_DETAIL)};
	}
	return found;
}

/*
 * Returns the digest of the table's policies and key and of the subscriber's privileges, as the
 * catalog has them now.
 */
char *
dormant_digest(int64 channel, Oid relid, Oid subscriber)
{
	Datum digest;

	PushActiveSnapshot(GetLatestSnapshot());
	digest = OidFunctionCall3(sql_function("subscription_digest"), Int64GetDatum(channel),
							  ObjectIdGetDatum(relid), ObjectIdGetDatum(subscriber));
	PopActiveSnapshot();
	return TextDatumGetCString(digest);
}

/*
 * Returns the OIDs of the tables whose policies are not as in the dump that this role has restored.
 * No subquery of a dormant subscription may read those tables yet.  For a query, "subscriber" is
 * valid, and the tables' watches and keys and that role's privileges count too.
 */
List *
dormant_tables_lacking_policies(Oid restored_by, Oid subscriber)
{
	List *tables = NIL;
	Datum array;
	Datum *relids;
	int count;

	PushActiveSnapshot(GetLatestSnapshot());
	array = OidFunctionCall2(sql_function("tables_lacking_policies"), ObjectIdGetDatum(restored_by),
							 ObjectIdGetDatum(subscriber));
	PopActiveSnapshot();
	deconstruct_array(DatumGetArrayTypeP(array), OIDOID, sizeof(Oid), true, TYPALIGN_INT, &relids,
					  NULL, &count);
	for (int i = 0; i < count; i++)
		tables = lappend_oid(tables, DatumGetObjectId(relids[i]));
	return tables;
}

/*
 * Returns why the subscription can never be admitted.  The message is NULL if there is no such
 * reason.  A query has no table.
 */
Failure
dormant_obstacle(const Dormant *dormant, Oid relid, Oid subscriber)
{
	if (dormant->state == DORMANT_NO_TABLE)
		return (Failure){dormant->detail, ERRCODE_UNDEFINED_TABLE};
	if (dormant->state == DORMANT_NO_ACCESS)
		return (Failure){dormant->detail, ERRCODE_INSUFFICIENT_PRIVILEGE};
	if (OidIsValid(relid) && get_rel_name(relid) == NULL)
		return (Failure){"the table has been dropped", ERRCODE_UNDEFINED_TABLE};
	if (!SearchSysCacheExists1(AUTHOID, ObjectIdGetDatum(subscriber)))
		return (Failure){"the subscriber's role has been dropped", ERRCODE_INSUFFICIENT_PRIVILEGE};
	return (Failure){0};
}

/*
 * True if the rest of a restore may mend this failure.  These errors tell of a missing grant, watch
 * or key, and a restore adds all of those after the rows.  GROUP BY can rely on a key.
 */
bool
dormant_may_retry(Failure failure)
{
	return failure.sqlerrcode == ERRCODE_INSUFFICIENT_PRIVILEGE ||
		   failure.sqlerrcode == ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE ||
		   failure.sqlerrcode == ERRCODE_FEATURE_NOT_SUPPORTED ||
		   failure.sqlerrcode == ERRCODE_GROUPING_ERROR;
}

/*
 * Record why the subscription failed to resolve, so that it is not tried again until the catalog
 * has changed from its state at "as_of".
 */
void
dormant_note_failure(const Dormant *dormant, const char *message, int64 as_of)
{
	foreach_stored(scan, STORED_DORMANT, (int64[]){dormant->channel, dormant->id}, 2, false)
	{
		scan.row.values[DORMANT_TRIED_AT] = Int64GetDatum(as_of);
		scan.row.nulls[DORMANT_TRIED_AT] = false;
		stored_set_string(&scan.row, DORMANT_DETAIL, message);
		stored_update(&scan);
	}
}

/* Delete the row that makes the subscription dormant, now that it is being admitted. */
void
dormant_forget(const Dormant *dormant)
{
	(void) stored_delete_all(STORED_DORMANT, (int64[]){dormant->channel, dormant->id}, 2, 1);
}

/*
 * Returns the id of the channel that has this subscription among its dormant ones, or zero if none
 * has.  Dumps can bring the same id to several channels, so a channel counts only if the current
 * user has its owner's privileges.  Raises an error if only other channels have the subscription.
 */
static int64
find_own_channel(int64 id)
{
	bool seen = false;

	for (int64 channel = 0; (channel = stored_next_key(STORED_DORMANT, channel)) != 0;)
	{
		List *stored;

		if (!stored_exists(STORED_DORMANT, (int64[]){channel, id}, 2) ||
			(stored = durable_list(channel, NULL)) == NIL)
			continue;
		if (has_privs_of_role(GetUserId(), ((DurableChannel *) linitial(stored))->owner))
			return channel;
		seen = true;
	}
	if (seen)
		ereport(ERROR,
				(errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				 errmsg("permission denied for subscription " INT64_FORMAT, id),
				 errhint("Manage it as a role with the privileges of its channel's owner.")));
	return 0;
}

/*
 * Carry out a user's command, whose kind is a STEP_ code, on a subscription that is dormant since a
 * restore.  An unsubscribe deletes it, a resend has it admitted without waiting for its digest, and
 * any other command raises an error.  Returns false if there is no such subscription.
 */
bool
dormant_take_command(int64 id, char kind)
{
	int64 channel = RecoveryInProgress() ? 0 : find_own_channel(id);
	StoredScan scan;
	bool found;

	if (channel == 0 || !durable_hold(channel))
		return false;
	if (kind != STEP_UNSUBSCRIBE && kind != STEP_RESEND)
		ereport(ERROR,
				(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				 errmsg("subscription " INT64_FORMAT " has been dormant since a restore", id),
				 errhint("Finish the restore, or call pushidx.resend() on it.")));
	PreventCommandIfReadOnly("a change to a durable channel");

	/* Look again under the lock, since the recovery worker may have admitted it meanwhile. */
	lock_acquire(LOCK_DORMANT, channel);
	found = stored_find(&scan, STORED_DORMANT, (int64[]){channel, id}, 2);
	if (found && kind == STEP_UNSUBSCRIBE)
		persist_remove_subscription(channel, id);
	else if (found && DatumGetChar(scan.row.values[DORMANT_STATE]) == DORMANT_WAITING)
	{
		scan.row.values[DORMANT_STATE] = CharGetDatum(DORMANT_RESENT);
		stored_update(&scan);
		recover_after_commit(false);
	}
	stored_end(&scan);
	return found;
}
