/*
 * launcher.c
 *	  The background worker that starts the others, and looks after databases without a decoder.
 *
 * It cannot read any database's tables.  So when it starts, it sends a short-lived scout
 * into each in turn, which demands a decoder if something there is watched, and a refit
 * worker if it has side indexes.  From then on the demand comes from backends.
 */
#include "postgres.h"

#include <signal.h>

#include "access/heapam.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "access/xlog.h"
#include "catalog/pg_database.h"
#include "commands/dbcommands.h"
#include "miscadmin.h"
#include "postmaster/interrupt.h"
#include "storage/ipc.h"
#include "tcop/tcopprot.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "base/compat.h"
#include "base/settings.h"
#include "base/version.h"
#include "live/store/durable.h"
#include "live/subscription/command.h"
#include "live/subscription/reap.h"
#include "live/watch/watch.h"
#include "shmem/spawn.h"
#include "vector/am/am.h"
#include "worker/launcher.h"
#include "worker/refitter.h"
#include "worker/slot.h"

#define LAUNCHER_RESTART_SECONDS 1
#define SCHEDULE_INTERVAL_MS 1000

PG_FUNCTION_INFO_V1(pushidx_finish_update);

void
launcher_register(void)
{
	BackgroundWorker worker = spawn_describe("pushidx launcher", "pushidx_launcher_main");

	worker.bgw_restart_time = LAUNCHER_RESTART_SECONDS;
	RegisterBackgroundWorker(&worker);
}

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

/* A decoder that is stuck cannot do this for itself. */
static void
enforce_max_lag(const DecoderStatus *status)
{
	static const char message[] = "gave up the slot, which retained more WAL than pushidx.max_lag";

	if (slot_retained_bytes(database->oid) <= setting_bytes(setting_max_lag))
		return;
	ereport(LOG, (errmsg("pushidx decoder for database %u %s", database->oid, message)));
	database_set_error(database, STALL_ERROR, message);
	database_give_up_resuming();
	if (status->worker.state != WORKER_ABSENT)
		(void) kill(status->worker.pid, SIGTERM);
	else
		slot_drop(database->oid);
}

/* Stand in for the decoder, keeping one from signing on meanwhile. */
static void
tidy_up(void)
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
		reap_database();
		database_free(database);
		return;
	}
	reap_without_decoder();
	SpinLockAcquire(&database->mutex);
	status->worker.pid = 0;
	SpinLockRelease(&database->mutex);
}

/* Returns how many milliseconds may pass before the next visit. */
static long
visit(Spawn *decoder)
{
	DecoderStatus status = database_status(database);
	long delay;

	enforce_max_lag(&status);
	if (status.worker.state != WORKER_ABSENT || spawn_is_running(decoder))
		return SCHEDULE_INTERVAL_MS;

	tidy_up();
	if (!database_wants_decoder(&status) || status.holds > 0 || wal_level < WAL_LEVEL_LOGICAL)
		return SCHEDULE_INTERVAL_MS;

	if ((delay = spawn_delay(decoder, status.worker.failures)) > 0)
		return Min(delay, SCHEDULE_INTERVAL_MS);
	if (spawn_worker(decoder, TENURE_RESIDENT, "pushidx decoder", "pushidx_decoder_main",
					 database->oid, 0))
		return SCHEDULE_INTERVAL_MS;
	if (spawn_is_starved(decoder))
		database_set_error(database, STALL_NO_WORKER, NO_WORKER_FREE);
	return POOL_RETRY_MS;
}

/*
 * Parallel queries take any process that is free, and do not give way.  So while some database has
 * a decoder, at least one process is held by a worker that does.
 */
static void
keep_reserve(Spawn *reserve)
{
	bool routing = false;

	for (int i = 0; i < database_count(); i++)
		routing |= database_status(database_at(i)).worker.state != WORKER_ABSENT;
	if (spawn_is_running(reserve))
	{
		if (!routing)
			TerminateBackgroundWorker(reserve->handle);
	}
	else if (routing && !pool_is_wanted() && pool_needs_reserve())
		(void) spawn_worker(reserve, TENURE_BRIEF, "pushidx reserve", "pushidx_reserve_main",
							InvalidOid, 0);
}

void
pushidx_reserve_main(Datum arg)
{
	pqsignal(SIGTERM, SignalHandlerForShutdownRequest);
	BackgroundWorkerUnblockSignals();
	spawn_join_pool();
	BackgroundWorkerInitializeConnection(NULL, NULL, 0);

	for (;;)
	{
		ResetLatch(MyLatch);
		CHECK_FOR_INTERRUPTS();
		ConditionVariablePrepareToSleep(pool_cv());
		if (ShutdownRequestPending || pool_is_wanted())
			break;
		(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_EXIT_ON_PM_DEATH, -1,
						 compat_wait_event("PushidxWorkerMain"));
	}
	ConditionVariableCancelSleep();
}

/* Templates are left out, since a connection would get in CREATE DATABASE's way. */
static List *
list_databases(void)
{
	List *oids = NIL;
	Relation rel;
	TableScanDesc scan;
	HeapTuple tuple;

	StartTransactionCommand();
	(void) GetTransactionSnapshot();
	rel = table_open(DatabaseRelationId, AccessShareLock);
	scan = table_beginscan_catalog(rel, 0, NULL);
	MemoryContextSwitchTo(TopMemoryContext);
	while (HeapTupleIsValid(tuple = heap_getnext(scan, ForwardScanDirection)))
	{
		Form_pg_database form = (Form_pg_database) GETSTRUCT(tuple);

		if (form->datallowconn && !form->datistemplate && !database_is_invalid_form(form))
			oids = lappend_oid(oids, form->oid);
	}
	table_endscan(scan);
	table_close(rel, AccessShareLock);
	CommitTransactionCommand();
	return oids;
}

static bool
needs_decoder(void)
{
	return wal_level >= WAL_LEVEL_LOGICAL &&
		   (watch_exists() || durable_any_exist() || slot_retained_bytes(MyDatabaseId) >= 0);
}

void
pushidx_scout_main(Datum arg)
{
	pqsignal(SIGTERM, die);
	BackgroundWorkerUnblockSignals();
	BackgroundWorkerInitializeConnectionByOid(DatumGetObjectId(arg), InvalidOid, 0);

	StartTransactionCommand();
	if (am_list_indexes(InvalidOid) != NIL)
		refit_demand();
	if (version_is_outdated())
		version_warn_outdated();
	else if (needs_decoder())
	{
		database_attach();
		database_request_decoder();
	}
	CommitTransactionCommand();
}

/* The scout has passed this database over, so an update's script has its decoder started. */
Datum
pushidx_finish_update(PG_FUNCTION_ARGS)
{
	if (shmem_is_preloaded() && needs_decoder())
	{
		registry_attach();
		command_list_add(COMMAND_WATCH, InvalidOid, InvalidDsaPointer);
	}
	PG_RETURN_VOID();
}

static void
sign_off(int code, Datum arg)
{
	database_set_launcher(NULL);
}

void
pushidx_launcher_main(Datum arg)
{
	Spawn *decoders; /* one for each entry of the array of databases */
	List *unscouted;
	Spawn scout = {0};
	Spawn reserve = {0};
	MemoryContext context;

	pqsignal(SIGHUP, SignalHandlerForConfigReload);
	pqsignal(SIGTERM, SignalHandlerForShutdownRequest);
	BackgroundWorkerUnblockSignals();
	BackgroundWorkerInitializeConnection(NULL, NULL, 0);
	shmem_attach();
	on_shmem_exit(sign_off, 0);
	database_set_launcher(MyLatch);

	decoders = MemoryContextAllocZero(TopMemoryContext, setting_max_databases * sizeof(Spawn));
	unscouted = list_databases();
	context = AllocSetContextCreate(TopMemoryContext, "pushidx patrol", ALLOCSET_DEFAULT_SIZES);

	while (!ShutdownRequestPending)
	{
		long timeout;

		MemoryContextSwitchTo(context);
		MemoryContextReset(context);
		CHECK_FOR_INTERRUPTS();
		if (ConfigReloadPending)
		{
			ConfigReloadPending = false;
			ProcessConfigFile(PGC_SIGHUP);
		}

		timeout = refit_schedule();
		timeout = Min(timeout, SCHEDULE_INTERVAL_MS);
		slot_drop_abandoned();
		for (int i = 0; i < database_count(); i++)
		{
			long next =
				OidIsValid((database = database_at(i))->oid) ? visit(&decoders[i]) : timeout;

			timeout = Min(timeout, next);
		}
		if (unscouted == NIL && refit_slots_overflowed())
			unscouted = list_databases();
		if (unscouted != NIL && !spawn_is_running(&scout))
		{
			if (spawn_worker(&scout, TENURE_RESIDENT, "pushidx scout", "pushidx_scout_main",
							 llast_oid(unscouted), 0))
				unscouted = list_delete_last(unscouted);
			else
				timeout = Min(timeout, POOL_RETRY_MS);
		}
		keep_reserve(&reserve);

		(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH, timeout,
						 compat_wait_event("PushidxLauncherMain"));
		ResetLatch(MyLatch);
	}

	/* Any other code than 0 has the postmaster restart us, unless it is shutting down. */
	proc_exit(1);
}
