/*
 * dormant.c
 *	  Subscriptions that a restore has brought, and that are not in memory yet.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "catalog/pg_type.h"
#include "tcop/utility.h"
#include "utils/acl.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "base/lock.h"
#include "live/durable/dormant.h"
#include "live/durable/recover.h"
#include "live/store/persist.h"

static char *
string_or_null(const ResultRow *row, int column)
{
	return row->nulls[column] ? NULL : TextDatumGetCString(row->values[column]);
}

List *
dormant_list_channels(void)
{
	List *channels = NIL;

	for (int64 id = 0; (id = stored_next_key(STORED_DORMANT, id)) != 0;)
		channels = lappend(channels, memcpy(palloc(sizeof(int64)), &id, sizeof(int64)));
	return channels;
}

HTAB *
dormant_read(int64 channel, int64 as_of)
{
	HASHCTL control = {
		.keysize = sizeof(int64), .entrysize = sizeof(Dormant), .hcxt = CurrentMemoryContext};
	HTAB *found = NULL;
	StoredScan scan;

	stored_begin(&scan, STORED_DORMANT, &channel, 1, false);
	while (stored_next(&scan))
	{
		const ResultRow *row = &scan.row;
		int64 id = stored_int(row, DORMANT_ID);

		if (found == NULL)
			found =
				hash_create("pushidx dormant", 16, &control, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
		*(Dormant *) hash_search(found, &id, HASH_ENTER, NULL) =
			(Dormant){id,
					  channel,
					  DatumGetObjectId(row->values[DORMANT_RESTORED_BY]),
					  DatumGetChar(row->values[DORMANT_STATE]),
					  !row->nulls[DORMANT_TRIED_AT] && stored_int(row, DORMANT_TRIED_AT) == as_of,
					  string_or_null(row, DORMANT_DIGEST),
					  string_or_null(row, DORMANT_DETAIL)};
	}
	stored_end(&scan);
	return found;
}

bool
dormant_try_lock(int64 channel)
{
	return lock_try(LOCK_DORMANT, channel);
}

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

List *
dormant_tables_lacking_policies(Oid restored_by)
{
	List *tables = NIL;
	Datum array;
	Datum *relids;
	int count;

	PushActiveSnapshot(GetLatestSnapshot());
	array =
		OidFunctionCall1(sql_function("tables_lacking_policies"), ObjectIdGetDatum(restored_by));
	PopActiveSnapshot();
	deconstruct_array(DatumGetArrayTypeP(array), OIDOID, sizeof(Oid), true, TYPALIGN_INT, &relids,
					  NULL, &count);
	for (int i = 0; i < count; i++)
		tables = lappend_oid(tables, DatumGetObjectId(relids[i]));
	return tables;
}

Failure
dormant_obstacle(const Dormant *dormant, Oid relid, Oid subscriber)
{
	if (dormant->state == DORMANT_NO_TABLE)
		return (Failure){dormant->detail, ERRCODE_UNDEFINED_TABLE};
	if (dormant->state == DORMANT_NO_ACCESS)
		return (Failure){dormant->detail, ERRCODE_INSUFFICIENT_PRIVILEGE};
	if (get_rel_name(relid) == NULL)
		return (Failure){"the table has been dropped", ERRCODE_UNDEFINED_TABLE};
	if (!SearchSysCacheExists1(AUTHOID, ObjectIdGetDatum(subscriber)))
		return (Failure){"the subscriber's role has been dropped", ERRCODE_INSUFFICIENT_PRIVILEGE};
	return (Failure){0};
}

/* These tell of a grant, a watch or a key that is missing, and all of those come after the rows. */
bool
dormant_outlasts(Failure failure)
{
	return failure.sqlerrcode == ERRCODE_INSUFFICIENT_PRIVILEGE ||
		   failure.sqlerrcode == ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE ||
		   failure.sqlerrcode == ERRCODE_FEATURE_NOT_SUPPORTED;
}

void
dormant_note_failure(const Dormant *dormant, const char *message, int64 as_of)
{
	StoredScan scan;

	stored_begin(&scan, STORED_DORMANT, (int64[]){dormant->channel, dormant->id}, 2, false);
	if (stored_next(&scan))
	{
		scan.row.values[DORMANT_TRIED_AT] = Int64GetDatum(as_of);
		scan.row.values[DORMANT_DETAIL] = CStringGetTextDatum(message);
		scan.row.nulls[DORMANT_TRIED_AT] = scan.row.nulls[DORMANT_DETAIL] = false;
		stored_update(&scan);
	}
	stored_end(&scan);
}

void
dormant_forget(const Dormant *dormant)
{
	(void) stored_delete_all(STORED_DORMANT, (int64[]){dormant->channel, dormant->id}, 2, 1);
}

/* The channel that has this subscription among its dormant ones, if the current user owns it. */
static int64
find_own_channel(int64 id)
{
	bool seen = false;
	ListCell *cell;

	foreach(cell, dormant_list_channels())
	{
		int64 channel = *(int64 *) lfirst(cell);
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

bool
dormant_take_command(int64 id, char kind)
{
	int64 channel = RecoveryInProgress() ? 0 : find_own_channel(id);
	StoredScan scan;
	bool found;

	if (channel == 0 || !durable_hold(channel))
		return false;
	if (kind != CALL_UNSUBSCRIBE && kind != CALL_RESEND)
		ereport(ERROR,
				(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				 errmsg("subscription " INT64_FORMAT " has been dormant since a restore", id),
				 errhint("Finish the restore, or call pushidx.resend() on it.")));
	PreventCommandIfReadOnly("a change to a durable channel");

	/* The restorer may have admitted it while we waited. */
	lock_acquire(LOCK_DORMANT, channel);
	stored_begin(&scan, STORED_DORMANT, (int64[]){channel, id}, 2, false);
	found = stored_next(&scan);
	if (found && kind == CALL_UNSUBSCRIBE)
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
