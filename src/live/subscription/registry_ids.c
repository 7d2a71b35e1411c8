/*
 * registry_ids.c
 *	  The ids of subscriptions, durable channels and renames, which are all of one series.
 *
 * Ids are taken from a sequence a block at a time, and handed out from the Registry.  The functions
 * here take Database.lock themselves.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "catalog/namespace.h"
#include "catalog/pg_sequence.h"
#include "commands/sequence.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "storage/lmgr.h"
#include "utils/fmgrprotos.h"

#include "base/sqlcall.h"
#include "base/wal.h"
#include "live/subscription/registry.h"

/* The increment of pushidx.subscription_ids. */
#define ID_BLOCK 1024

/*
 * The highest id that a user may restore.  This leaves room for further ids below 2^53, up to which
 * a client's double holds an id exactly.
 */
#define MAX_RESTORED_ID (INT64CONST(1) << 52)

PG_FUNCTION_INFO_V1(pushidx_take_id);
PG_FUNCTION_INFO_V1(pushidx_reserve_id);

static Oid
id_sequence(void)
{
	return RangeVarGetRelid(makeRangeVar(EXTENSION_SCHEMA, "subscription_ids", -1), NoLock, false);
}

/*
 * Take a block from the sequence, and return its first id.  This works in a read-only transaction,
 * where subscribing is allowed as LISTEN is.
 */
static int64
take_id_block(void)
{
	Oid sequence = id_sequence();
	bool was_read_only = XactReadOnly;
	volatile int64 start = 0;

	PG_TRY();
	{
		XactReadOnly = false;
		LockDatabaseObject(SequenceRelationId, sequence, 0, ShareLock);
		start = nextval_internal(sequence, false);
		UnlockDatabaseObject(SequenceRelationId, sequence, 0, ShareLock);
	}
	PG_FINALLY();
	{
		XactReadOnly = was_read_only;
	}
	PG_END_TRY();

	/* A crash must not hand the block out again. */
	XLogFlush(wal_end());
	return start;
}

/* Return a new id.  Ids rise for as long as the server runs, even if the sequence is made anew. */
int64
registry_take_id(void)
{
	Registry *registry;
	int64 block = 0;
	int64 id = 0;

	if (!shmem_is_preloaded())
		return take_id_block();
	registry_attach();
	registry = registry_get();
	for (;;)
	{
		LWLockAcquire(&database->lock, LW_EXCLUSIVE);
		if (registry->next_id == registry->id_limit && block > 0 && block >= registry->id_limit)
		{
			registry->next_id = block;
			registry->id_limit = block + ID_BLOCK;
		}
		if (registry->next_id < registry->id_limit)
			id = registry->next_id++;
		LWLockRelease(&database->lock);
		if (id != 0)
			return id;
		CHECK_FOR_INTERRUPTS();
		block = take_id_block();
	}
}

/* Give up the rest of the current block, after a restore that may have brought ids from it. */
void
registry_drop_id_block(void)
{
	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	registry_get()->next_id = registry_get()->id_limit;
	LWLockRelease(&database->lock);
}

/* SQL function: return a new id. */
Datum
pushidx_take_id(PG_FUNCTION_ARGS)
{
	PG_RETURN_INT64(registry_take_id());
}

/* The first id of the next block that the sequence will give. */
static int64
next_block(Oid sequence)
{
	LOCAL_FCINFO(call, 1);
	Datum last;

	InitFunctionCallInfoData(*call, NULL, 1, InvalidOid, NULL, NULL);
	call->args[0] = (NullableDatum){ObjectIdGetDatum(sequence)};
	last = pg_sequence_last_value(call);
	return call->isnull ? 1 : DatumGetInt64(last) + ID_BLOCK;
}

/*
 * Advance the sequence so that its next block starts above this id.  The lock keeps others from
 * taking a block between the test and setval(), which would then set the sequence back.
 */
static void
advance_sequence(Oid sequence, int64 id)
{
	if (id < next_block(sequence))
		return;
	LockDatabaseObject(SequenceRelationId, sequence, 0, ExclusiveLock);
	if (id >= next_block(sequence))
		(void) DirectFunctionCall2(setval_oid, ObjectIdGetDatum(sequence),
								   Int64GetDatum(Max(id + 1 - ID_BLOCK, 1)));
	UnlockDatabaseObject(SequenceRelationId, sequence, 0, ExclusiveLock);
}

/* SQL function for restores: ensure that no id up to this one is handed out again. */
Datum
pushidx_reserve_id(PG_FUNCTION_ARGS)
{
	int64 id = PG_ARGISNULL(0) ? 0 : PG_GETARG_INT64(0);
	int64 limit = superuser_arg(GetSessionUserId()) ? PG_INT64_MAX / 2 : MAX_RESTORED_ID;

	if (id < 1 || id > limit)
		ereport(ERROR,
				(errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("the dump has an invalid id"),
				 errhint("An id must be between 1 and " INT64_FORMAT ".", limit)));
	advance_sequence(id_sequence(), id);
	if (shmem_is_preloaded() && database_find(MyDatabaseId) != NULL)
	{
		Registry *registry;

		registry_attach();
		registry = registry_get();
		LWLockAcquire(&database->lock, LW_EXCLUSIVE);
		registry->next_id = Min(Max(registry->next_id, id + 1), registry->id_limit);
		LWLockRelease(&database->lock);
	}
	PG_RETURN_VOID();
}
