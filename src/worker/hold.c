/*
 * hold.c
 *	  Keeping the workers out of a database that a command needs to itself.
 *
 * All of this runs in the command's backend.
 */
#include "postgres.h"

#include <signal.h>

#include "access/xact.h"
#include "miscadmin.h"
#include "utils/memutils.h"

#include "base/compat.h"
#include "vector/am/refit_shmem.h"
#include "worker/hold.h"
#include "worker/launcher.h"

/* A hold on one database.  Either pointer is NULL if there was nothing to hold. */
typedef struct Hold
{
	RefitSlot *slot;
	Database *db;
	bool to_drop; /* the command drops the database */
} Hold;

/* This transaction's holds.  There can be several, as when it swaps two databases' names. */
static List *holds;

/*
 * Tell the refit worker to stop.  There is no need to wait, since the server's command itself waits
 * a little for other connections to end.
 */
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

/* Stop the decoder, and with it the workers of its jobs, unless the database is our own. */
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

/* Stop a database's workers, and let none start until this transaction ends. */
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

/* Undo a hold.  If the database has been dropped, mark its entries for the launcher to free. */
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

/* Transaction callback: release the holds at the transaction's end. */
static void
release_all(XactEvent event, void *arg)
{
	if (holds == NIL ||
		(event != XACT_EVENT_COMMIT && event != XACT_EVENT_ABORT && event != XACT_EVENT_PREPARE))
		return;
	foreach_ptr(Hold, hold, holds)
		release(hold, event == XACT_EVENT_COMMIT);
	holds = NIL;
	database_wake_launcher();
}

void
hold_init(void)
{
	RegisterXactCallback(release_all, NULL);
}
