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
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/hsearch.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "live/channel/channel.h"
#include "live/store/owner.h"
#include "live/store/stored.h"

/* A scan of the rows of pg_shdepend that stand for one role's channels in this database. */
typedef struct DependencyScan
{
	Relation catalog;
	SysScanDesc scan;
	Oid channels;
} DependencyScan;

typedef struct OwnerCount
{
	Oid owner; /* hash key */
	int64 channels;
} OwnerCount;

/* Without a snapshot, it sees the catalog as it is now. */
static DependencyScan
begin_dependencies(Oid owner, Snapshot snapshot)
{
	Relation catalog = table_open(SharedDependRelationId, RowExclusiveLock);
	ScanKeyData keys[2];

	ScanKeyInit(&keys[0], Anum_pg_shdepend_refclassid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(AuthIdRelationId));
	ScanKeyInit(&keys[1], Anum_pg_shdepend_refobjid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(owner));
	return (DependencyScan){
		catalog, systable_beginscan(catalog, SharedDependReferenceIndexId, true, snapshot, 2, keys),
		stored_relid(STORED_CHANNELS)};
}

static HeapTuple
next_dependency(DependencyScan *scan)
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
end_dependencies(DependencyScan *scan)
{
	systable_endscan(scan->scan);
	table_close(scan->catalog, RowExclusiveLock);
}

static void
add_dependency(Oid owner)
{
	recordSharedDependencyOn(&(ObjectAddress){RelationRelationId, stored_relid(STORED_CHANNELS)},
							 &(ObjectAddress){AuthIdRelationId, owner}, SHARED_DEPENDENCY_ACL);
}

/* One row is as good as another, so we pass over those that others are deleting. */
static void
remove_dependencies(Oid owner, int64 count)
{
	DependencyScan scan;
	HeapTuple tuple;
	TM_FailureData failure;

	CommandCounterIncrement();
	scan = begin_dependencies(owner, NULL);
	while (count > 0 && HeapTupleIsValid(tuple = next_dependency(&scan)))
		if (table_tuple_delete(scan.catalog, &tuple->t_self, GetCurrentCommandId(true),
							   InvalidSnapshot, InvalidSnapshot, false, &failure, false) == TM_Ok)
			count--;
	end_dependencies(&scan);
}

void
owner_add_channel(const char *name, Oid owner)
{
	if (!durable_is_for_rule(name))
		add_dependency(owner);
}

void
owner_remove_channel(const char *name, Oid owner)
{
	if (!durable_is_for_rule(name))
		remove_dependencies(owner, 1);
}

/* The snapshot is the one that the channels were counted under. */
static void
record_owner(const OwnerCount *count, Snapshot snapshot)
{
	DependencyScan scan = begin_dependencies(count->owner, snapshot);
	int64 missing = count->channels;

	while (HeapTupleIsValid(next_dependency(&scan)))
		missing--;
	end_dependencies(&scan);
	if (missing <= 0)
		return;

	/* A role that had no rows may have been dropped. */
	LockSharedObject(AuthIdRelationId, count->owner, 0, AccessShareLock);
	if (SearchSysCacheExists1(AUTHOID, ObjectIdGetDatum(count->owner)))
		while (missing-- > 0)
			add_dependency(count->owner);
	UnlockSharedObject(AuthIdRelationId, count->owner, 0, AccessShareLock);
}

void
owner_record_all(void)
{
	HASHCTL control = {
		.keysize = sizeof(Oid), .entrysize = sizeof(OwnerCount), .hcxt = CurrentMemoryContext};
	HTAB *counts =
		hash_create("pushidx owners", 16, &control, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	HASH_SEQ_STATUS owners;
	OwnerCount *count;
	StoredScan scan;
	bool found;

	stored_begin(&scan, STORED_CHANNELS, NULL, 0, false);
	while (stored_next(&scan))
	{
		if (durable_is_for_rule(TextDatumGetCString(scan.row.values[CHANNEL_NAME])))
			continue;
		count = hash_search(counts, &(Oid){DatumGetObjectId(scan.row.values[CHANNEL_OWNER])},
							HASH_ENTER, &found);
		count->channels = found ? count->channels + 1 : 1;
	}
	hash_seq_init(&owners, counts);
	while ((count = hash_seq_search(&owners)) != NULL)
		record_owner(count, scan.snapshot);
	stored_end(&scan);
}

/*
 * DROP OWNED would take away the privileges that the role's subscriptions need, and DROP ROLE would
 * then fail all the same, with a message that names no channel.
 */
void
owner_before_drop_owned(List *roles)
{
	ListCell *role;
	StoredScan scan;

	foreach(role, roles)
	{
		Oid owner = get_rolespec_oid(lfirst(role), false);

		/* The command will refuse a stranger. */
		if (!has_privs_of_role(GetUserId(), owner))
			continue;
		stored_begin(&scan, STORED_CHANNELS, NULL, 0, false);
		while (stored_next(&scan))
		{
			char *name = TextDatumGetCString(scan.row.values[CHANNEL_NAME]);

			if (DatumGetObjectId(scan.row.values[CHANNEL_OWNER]) == owner &&
				!durable_is_for_rule(name))
				ereport(ERROR,
						(errcode(ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST),
						 errmsg("role \"%s\" owns durable channel \"%s\"",
								GetUserNameFromId(owner, false), name),
						 errdetail("REASSIGN OWNED does not give a channel to another role."),
						 errhint("Read its events, and then call pushidx.drop_channel().")));
		}
		stored_end(&scan);
		remove_dependencies(owner, PG_INT64_MAX);
	}
}
