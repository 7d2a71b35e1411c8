/*
 * ids.c
 *	  The ids of subscriptions, durable channels and renames, which are all of one series.
 *
 * They are taken from a sequence a block at a time, and handed out from shared memory.
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "catalog/namespace.h"
#include "commands/sequence.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"

#include "base/sqlcall.h"
#include "base/wal.h"
#include "live/registry.h"

/* The increment of pushidx.subscription_ids. */
#define ID_BLOCK 1024

/* Like LISTEN, subscribing is allowed in a read-only transaction. */
static int64
take_id_block(void)
{
	Oid sequence =
		RangeVarGetRelid(makeRangeVar(EXTENSION_SCHEMA, "subscription_ids", -1), NoLock, false);
	bool was_read_only = XactReadOnly;
	volatile int64 start = 0;

	PG_TRY();
	{
		XactReadOnly = false;
		start = nextval_internal(sequence, false);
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

/* Ids rise for as long as the server runs, even if the sequence is made anew. */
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

/* A restore has set the sequence, and may have brought ids that are in the block. */
void
registry_drop_id_block(void)
{
	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	registry_get()->next_id = registry_get()->id_limit;
	LWLockRelease(&database->lock);
}
