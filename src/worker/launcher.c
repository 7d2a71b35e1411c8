/*
 * launcher.c
 *	  The background worker that starts the others, and looks after databases with no decoder.
 *
 * There is one launcher for the server, and it is connected to no database.  It starts the
 * decoders, the refit workers, the scouts and the reserve worker; each decoder starts the workers
 * of its own jobs.  While the launcher works on a database's entry, it points "database" at that
 * entry.
 */
#include "postgres.h"

#include <signal.h>

#include "access/xlog.h"
#include "postmaster/interrupt.h"
#include "storage/ipc.h"
#include "utils/memutils.h"

#include "base/compat.h"
#include "base/settings.h"
#include "live/query/batch.h"
#include "live/subscription/reap.h"
#include "shmem/spawn.h"
#include "worker/launcher.h"
#include "worker/refit_scheduler.h"
#include "worker/reserve.h"
#include "worker/scout.h"
#include "worker/slot.h"

#define LAUNCHER_RESTART_SECONDS 1

/* The longest sleep between two rounds. */
#define SCHEDULE_INTERVAL_MS 1000

extern PGDLLEXPORT void pushidx_launcher_main(Datum arg);

/* Have the postmaster start the launcher, and restart it whenever it fails. */
void
launcher_register(void)
{
	BackgroundWorker worker = spawn_describe("pushidx launcher", "pushidx_launcher_main");

	worker.bgw_restart_time = LAUNCHER_RESTART_SECONDS;
	RegisterBackgroundWorker(&worker);
}

/*
 * Stop a database's decoder, and wait until it has exited and released its replication slot.  A
 * backend calls this, after setting "holds" or "suspended" so that no other decoder starts.
 */
void
launcher_stop_decoder(Database *db)
{
	uint32 wait_event = compat_wait_event("PushidxStop");
	DecoderStatus status;

	ConditionVariablePrepareToSleep(&db->progress);
	while ((status = database_status(db)).worker.state != WORKER_ABSENT)
	{
		(void) kill(status.worker.pid, SIGTERM);
		ConditionVariableSleep(&db->progress, wait_event);
	}
	ConditionVariableCancelSleep();
}

/*
 * Give up the database's slot if it retains more WAL than pushidx.max_lag, which resets every
 * subscription.  The launcher does this because a decoder that is stuck cannot.  A decoder that is
 * running is stopped first, and a slot that it leaves behind is dropped in a later round.
 */
static void
enforce_max_lag(const DecoderStatus *status)
{
	static const char message[] = "gave up the slot, which retained more WAL than pushidx.max_lag";

	if (slot_retained_bytes(database->oid) <= setting_bytes(setting_max_lag))
		return;
	ereport(LOG, (errmsg("pushidx decoder for database %u %s", database->oid, message)));
	database_set_error(STALL_ERROR, message);
	database_give_up_resuming();
	if (status->worker.state != WORKER_ABSENT)
		(void) kill(status->worker.pid, SIGTERM);
	else
		slot_drop(database->oid);
}

/*
 * Free what closed channels have left, or everything if the database has been dropped.  That is
 * normally the decoder's work, so the launcher puts its own PID in the decoder's status, which
 * keeps a decoder from starting meanwhile.
 */
static void
clean_up_without_decoder(void)
{
	DecoderStatus *status = &database->status;
	bool vacant;
	bool dropped;

	SpinLockAcquire(&database->mutex);
	if ((vacant = status->worker.state == WORKER_ABSENT))
		status->worker.pid = MyProcPid;
	dropped = status->dropped;
	SpinLockRelease(&database->mutex);
	if (!vacant)
		return;

	if (dropped)
	{
		LWLockAcquire(&database->lock, LW_EXCLUSIVE);
		for (Lane lane = 0; lane < NUM_LANES; lane++)
			batch_free(lane);
		LWLockRelease(&database->lock);
		reap_database();
		database_free(database);
		return;
	}
	reap_without_decoder();
	SpinLockAcquire(&database->mutex);
	status->worker.pid = 0;
	SpinLockRelease(&database->mutex);
}

/*
 * Look after the current database, and start its decoder if one is wanted.  Returns how many
 * milliseconds may pass before the next call.
 */
static long
schedule_decoder(Spawn *decoder)
{
	DecoderStatus status = database_status(database);
	long delay;

	enforce_max_lag(&status);
	if (status.worker.state != WORKER_ABSENT || spawn_is_running(decoder))
		return SCHEDULE_INTERVAL_MS;

	clean_up_without_decoder();
	if (!database_wants_decoder(&status) || status.holds > 0 || wal_level < WAL_LEVEL_LOGICAL)
		return SCHEDULE_INTERVAL_MS;

	if ((delay = spawn_delay(decoder, status.worker.failures)) > 0)
		return Min(delay, SCHEDULE_INTERVAL_MS);
	if (spawn_worker(decoder, TENURE_RESIDENT, "pushidx decoder", "pushidx_decoder_main",
					 database->oid, 0))
		return SCHEDULE_INTERVAL_MS;
	if (spawn_is_starved(decoder))
		database_set_error(STALL_NO_WORKER, NO_WORKER_FREE);
	return POOL_RETRY_MS;
}

static void
detach_at_exit(int code, Datum arg)
{
	database_set_launcher(NULL);
}

/* Main function of the launcher. */
void
pushidx_launcher_main(Datum arg)
{
	Spawn *decoders; /* one for each entry of the array of databases */

	spawn_unblock_signals(SignalHandlerForShutdownRequest);
	BackgroundWorkerInitializeConnection(NULL, NULL, 0);
	shmem_attach();
	on_shmem_exit(detach_at_exit, 0);
	database_set_launcher(MyLatch);

	decoders = MemoryContextAllocZero(TopMemoryContext, setting_max_databases * sizeof(Spawn));
	for (;;)
	{
		long timeout;

		spawn_begin_round();

		/* Any exit code but 0 has the postmaster restart us, unless it is shutting down. */
		if (ShutdownRequestPending)
			proc_exit(1);

		timeout = refit_schedule();
		timeout = Min(timeout, SCHEDULE_INTERVAL_MS);
		slot_drop_abandoned();
		for (int i = 0; i < database_count(); i++)
		{
			long next;

			database = database_at(i);
			next = OidIsValid(database->oid) ? schedule_decoder(&decoders[i]) : timeout;
			timeout = Min(timeout, next);
		}
		if (scout_schedule())
			timeout = Min(timeout, POOL_RETRY_MS);
		reserve_schedule();
		(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH, timeout,
						 compat_wait_event("PushidxLauncherMain"));
	}
}
