/*
 * owner.c
 *	  Keeping a role from being dropped while it owns a durable channel.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/dependency.h"
#include "catalog/pg_authid.h"
#include "catalog/pg_shdepend.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/acl.h"
#include "utils/fmgroids.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "base/compat.h"
#include "base/local.h"
#include "live/channel/channel.h"
#include "live/store/owner.h"
#include "live/store/stored.h"

/* A scan of the rows of pg_shdepend that stand for one role's channels in this database. */
typedef struct ShdependScan
{
	Relation catalog;
	SysScanDesc scan;
	Oid channels; /* the OID of pushidx.durable_channels */
} ShdependScan;

/* How many channels, other than those of rules, a role owns. */
typedef struct OwnerCount
{
	Oid owner; /* hash key */
	int64 channels;
} OwnerCount;

/* Begin a scan of the owner's rows.  With a NULL snapshot, it sees the catalog as it is now. */
static ShdependScan
begin_shdepend(Oid owner, Snapshot snapshot)
{
	Relation catalog = table_open(SharedDependRelationId, RowExclusiveLock);
	ScanKeyData keys[2];

	ScanKeyInit(&keys[0], Anum_pg_shdepend_refclassid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(AuthIdRelationId));
	ScanKeyInit(&keys[1], Anum_pg_shdepend_refobjid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(owner));
	return (ShdependScan){
		catalog, systable_beginscan(catalog, SharedDependReferenceIndexId, true, snapshot, 2, keys),
		stored_relid(STORED_CHANNELS)};
}

/* Returns the next row that stands for a channel, or NULL at the end. */
static HeapTuple
next_shdepend(ShdependScan *scan)
{
	HeapTuple tuple;

	while (HeapTupleIsValid(tuple = systable_getnext(scan->scan)))
	{
		Form_pg_shdepend form = (Form_pg_shdepend) GETSTRUCT(tuple);

		if (form->dbid == MyDatabaseId && form->classid == RelationRelationId &&
			form->objid == scan->channels && form->deptype == SHARED_DEPENDENCY_ACL)
			break;
	}
	return tuple;
}

static void
end_shdepend(ShdependScan *scan)
{
	systable_endscan(scan->scan);
	table_close(scan->catalog, RowExclusiveLock);
}

static void
add_shdepend(Oid owner)
{
	recordSharedDependencyOn(&(ObjectAddress){RelationRelationId, stored_relid(STORED_CHANNELS)},
							 &(ObjectAddress){AuthIdRelationId, owner}, SHARED_DEPENDENCY_ACL);
}

/*
 * Delete at most "count" of the owner's rows.  They are all alike, so we skip any that another
 * transaction is deleting, and do not wait for it.
 */
static void
remove_shdepends(Oid owner, int64 count)
{
	ShdependScan scan;
	HeapTuple tuple;
	TM_FailureData failure;

	CommandCounterIncrement();
	scan = begin_shdepend(owner, NULL);
	while (count > 0 && HeapTupleIsValid(tuple = next_shdepend(&scan)))
		if (table_tuple_delete(scan.catalog, &tuple->t_self, GetCurrentCommandId(true),
							   InvalidSnapshot, InvalidSnapshot, false, &failure, false) == TM_Ok)
			count--;
	end_shdepend(&scan);
}

/* Record that a channel of this name and owner has been stored. */
void
owner_add_channel(const char *name, Oid owner)
{
	if (!channel_name_is_for_rule(name))
		add_shdepend(owner);
}

/* Record that a channel of this name and owner has been deleted. */
void
owner_remove_channel(const char *name, Oid owner)
{
	if (!channel_name_is_for_rule(name))
		remove_shdepends(owner, 1);
}

/*
 * Add rows until the owner has one for each channel.  The snapshot is the one that the channels
 * were counted under.
 */
static void
record_owner(const OwnerCount *count, Snapshot snapshot)
{
	ShdependScan scan = begin_shdepend(count->owner, snapshot);
	int64 missing = count->channels;

	while (HeapTupleIsValid(next_shdepend(&scan)))
		missing--;
	end_shdepend(&scan);
	if (missing <= 0)
		return;

	/* A role that had no rows may have been dropped. */
	LockSharedObject(AuthIdRelationId, count->owner, 0, AccessShareLock);
	if (SearchSysCacheExists1(AUTHOID, ObjectIdGetDatum(count->owner)))
		while (missing-- > 0)
			add_shdepend(count->owner);
	UnlockSharedObject(AuthIdRelationId, count->owner, 0, AccessShareLock);
}

/*
 * Add the rows that pg_shdepend lacks, as it does after a restore or an upgrade.  The recovery
 * worker calls this.
 */
void
owner_record_all(void)
{
	HTAB *counts = HASH_CREATE("pushidx owners", 16, Oid, OwnerCount, CurrentMemoryContext);
	StoredScan scan;

	stored_begin(&scan, STORED_CHANNELS, NULL, 0, false);
	while (stored_next(&scan))
	{
		OwnerCount *count;
		bool found;

		if (channel_name_is_for_rule(stored_string(&scan.row, CHANNEL_NAME)))
			continue;
		count = hash_search(counts, &(Oid){DatumGetObjectId(scan.row.values[CHANNEL_OWNER])},
							HASH_ENTER, &found);
		count->channels = found ? count->channels + 1 : 1;
	}
	foreach_hash_entry(OwnerCount, count, counts)
		record_owner(count, scan.snapshot);
	stored_end(&scan);
}

/*
 * Prepare for DROP OWNED on a list of RoleSpecs: raise an error if one of the roles owns a channel,
 * and otherwise delete any rows that the roles still have.
 *
 * Without the error, DROP OWNED would take away the privileges that the role's subscriptions need,
 * and DROP ROLE would then fail all the same, with a message that names no channel.
 */
void
owner_before_drop_owned(List *roles)
{
	foreach_ptr(RoleSpec, role, roles)
	{
		Oid owner = get_rolespec_oid(role, false);

		/* DROP OWNED will itself refuse a user who lacks the role's privileges. */
		if (!has_privs_of_role(GetUserId(), owner))
			continue;
		foreach_stored(scan, STORED_CHANNELS, NULL, 0, false)
		{
			char *name = stored_string(&scan.row, CHANNEL_NAME);

			if (DatumGetObjectId(scan.row.values[CHANNEL_OWNER]) == owner &&
				!channel_name_is_for_rule(name))
				ereport(ERROR,
						(errcode(ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST),
						 errmsg("role \"%s\" owns durable channel \"%s\"",
								GetUserNameFromId(owner, false), name),
						 errdetail("REASSIGN OWNED does not give a channel to another role."),
						 errhint("Read its events, and then call pushidx.drop_channel().")));
		}
		remove_shdepends(owner, PG_INT64_MAX);
	}
}
