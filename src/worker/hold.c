/*
 * hold.c
 *	  Keeping the workers out of a database that a command needs to itself.
 */
#include "postgres.h"

#include <signal.h>

#include "access/xact.h"
#include "miscadmin.h"
#include "utils/memutils.h"

#include "vector/am/refit_shmem.h"
#include "worker/hold.h"
#include "worker/launcher.h"

/* Either pointer is NULL if there was nothing to hold. */
typedef struct Hold
{
	RefitSlot *slot;
	Database *db;
	bool to_drop;
} Hold;

static List *holds; /* the transaction's; one that swaps two databases' names has several */

/* The command itself waits a little for the worker to be gone. */
static void
hold_refits(Hold *hold, Oid database_oid)
{
	refit_slots_lock();
	if ((hold->slot = refit_slot_find(database_oid, true)) != NULL)
	{
		hold->slot->holds++;
		if (hold->slot->status.pid != 0)
			(void) kill(hold->slot->status.pid, SIGTERM);
	}
	refit_slots_unlock();
}

/* Its crew goes with it. */
static void
hold_decoder(Hold *hold, Oid database_oid)
{
	if (database_oid == MyDatabaseId || (hold->db = database_find(database_oid)) == NULL)
		return;
	SpinLockAcquire(&hold->db->mutex);
	hold->db->status.holds++;
	SpinLockRelease(&hold->db->mutex);
	launcher_stop_decoder(hold->db);
}

void
hold_workers(Oid database_oid, bool to_drop)
{
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);
	Hold *hold = palloc(sizeof(Hold));

	*hold = (Hold){.to_drop = to_drop};
	holds = lappend(holds, hold);
	MemoryContextSwitchTo(caller);

	hold_refits(hold, database_oid);
	hold_decoder(hold, database_oid);
}

static void
release(const Hold *hold, bool committed)
{
	if (hold->slot != NULL)
	{
		refit_slots_lock();
		hold->slot->holds--;
		hold->slot->dropped |= hold->to_drop && committed;
		refit_slots_unlock();
	}
	if (hold->db != NULL)
	{
		SpinLockAcquire(&hold->db->mutex);
		hold->db->status.holds--;
		hold->db->status.dropped |= hold->to_drop && committed;
		SpinLockRelease(&hold->db->mutex);
	}
}

static void
release_all(XactEvent event, void *arg)
{
	ListCell *cell;

	if (holds == NIL ||
		(event != XACT_EVENT_COMMIT && event != XACT_EVENT_ABORT && event != XACT_EVENT_PREPARE))
		return;
	foreach(cell, holds)
		release(lfirst(cell), event == XACT_EVENT_COMMIT);
	holds = NIL;
	database_wake_launcher();
}

void
hold_init(void)
{
	RegisterXactCallback(release_all, NULL);
}
