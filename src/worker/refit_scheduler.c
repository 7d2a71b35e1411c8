/*
 * refit_scheduler.c
 *	  The launcher's part in refits: starting refit workers, and making them give way.
 */
#include "postgres.h"

#include <signal.h>

#include "storage/proc.h"
#include "utils/array.h"
#include "utils/fmgrprotos.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"
#include "utils/wait_event.h"

#include "base/settings.h"
#include "shmem/spawn.h"
#include "vector/am/refit_shmem.h"
#include "worker/refit_scheduler.h"

/*
 * How often to check whether a refit worker blocks a session.  The server's own way of cancelling
 * autovacuum waits for deadlock_timeout.  That is too long here: a writer that the refit is waiting
 * for may go on to run ANALYZE and so wait for the refit, and after deadlock_timeout the writer
 * would get a deadlock error.
 */
#define GIVE_WAY_MS 25

/* The least time between the starts of two workers for one database. */
#define MIN_INTERVAL_MS 200

/* True if the process "pid" is among those that keep "waiter" from its lock. */
static bool
is_blocked_by(int waiter, int pid)
{
	ArrayType *array =
		DatumGetArrayTypeP(DirectFunctionCall1(pg_blocking_pids, Int32GetDatum(waiter)));

	for (int i = 0; i < ArrayGetNItems(ARR_NDIM(array), ARR_DIMS(array)); i++)
		if (((int32 *) ARR_DATA_PTR(array))[i] == pid)
			return true;
	return false;
}

/*
 * True if a session is waiting for a relation lock because of the slot's worker.  An unlocked look
 * at the wait events picks the sessions that are worth asking the lock manager about.
 */
static bool
is_in_the_way(const RefitSlot *slot)
{
	for (uint32 i = 0; i < ProcGlobal->allProcCount; i++)
	{
		const volatile PGPROC *proc = &ProcGlobal->allProcs[i];

		if (proc->wait_event_info == (PG_WAIT_LOCK | LOCKTAG_RELATION) &&
			proc->databaseId == slot->database && is_blocked_by(proc->pid, slot->status.pid))
			return true;
	}
	return false;
}

/* Try to start a refit worker.  If it has long been refused a process, show that as its error. */
static void
start_worker(RefitSlot *slot, Spawn *spawn, Oid database_oid)
{
	if (spawn_worker(spawn, TENURE_LONG, "pushidx refit", "pushidx_refitter_main", database_oid,
					 0) ||
		!spawn_is_starved(spawn))
		return;
	refit_slots_lock();
	slot->status.last_error = last_error_make(NO_WORKER_FREE);
	refit_slots_unlock();
}

/*
 * Free a RefitSlot if its database has no worker and needs none, and return a copy of the slot as
 * it was.  For a dropped database, this also removes the insert counters.
 */
static RefitSlot
review_slot(RefitSlot *slot, Spawn *spawn)
{
	bool is_starting = spawn_is_running(spawn);
	RefitSlot seen;

	refit_slots_lock();
	seen = *slot;
	if (!is_starting && slot->status.pid == 0 && slot->holds == 0 &&
		(slot->dropped ||
		 (slot->due_at == DT_NOEND && !last_error_is_set(&slot->status.last_error))))
		slot->database = InvalidOid;
	refit_slots_unlock();
	if (OidIsValid(seen.database) && seen.dropped)
		insert_counters_forget(seen.database, NIL);
	return seen;
}

/*
 * Cancel the refits that are in somebody's way, and start at most one worker: for the database that
 * is due and has gone longest without a worker.  Returns how many milliseconds may pass before the
 * next call.
 */
long
refit_schedule(void)
{
	static Spawn *spawns; /* one for each RefitSlot */
	TimestampTz now = GetCurrentTimestamp();
	TimestampTz next = TimestampTzPlusMilliseconds(now, INT_MAX);
	int longest_waiting = -1;
	Oid waiting_database = InvalidOid;
	int workers = 0;

	if (spawns == NULL)
		spawns = MemoryContextAllocZero(TopMemoryContext, setting_max_databases * sizeof(Spawn));
	for (int i = 0; i < setting_max_databases; i++)
	{
		RefitSlot slot;
		TimestampTz due_at;

		if (!OidIsValid(refit_slot_at(i)->database))
			continue;
		slot = review_slot(refit_slot_at(i), &spawns[i]);
		due_at =
			Max(slot.due_at, TimestampTzPlusMilliseconds(spawns[i].started_at, MIN_INTERVAL_MS));
		if (slot.status.pid != 0 || spawns[i].handle != NULL)
		{
			if (slot.status.pid != 0 &&
				(is_in_the_way(&slot) || pool_is_held_up_by(slot.status.pid)))
				(void) kill(slot.status.pid, SIGINT);
			workers++;
			next = Min(next, TimestampTzPlusMilliseconds(now, GIVE_WAY_MS));
		}
		else if (slot.holds > 0 || slot.dropped)
			continue;
		else if (due_at > now)
			next = Min(next, due_at);
		else if (longest_waiting < 0 || spawns[i].started_at < spawns[longest_waiting].started_at)
		{
			longest_waiting = i;
			waiting_database = slot.database;
		}
	}
	if (longest_waiting >= 0 && workers < setting_max_refit_workers &&
		(workers == 0 || pool_has_plenty()))
	{
		start_worker(refit_slot_at(longest_waiting), &spawns[longest_waiting], waiting_database);
		next = Min(next, TimestampTzPlusMilliseconds(now, GIVE_WAY_MS));
	}
	return TimestampDifferenceMilliseconds(now, next);
}
