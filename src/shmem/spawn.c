/*
 * spawn.c
 *	  Starting background workers, and the set-up that they all share.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "postmaster/interrupt.h"
#include "storage/latch.h"
#include "utils/guc.h"
#include "utils/timestamp.h"

#include "base/local.h"
#include "shmem/spawn.h"

/* The wait after a failure doubles each time, from 100 ms to about 6 s. */
#define FIRST_DELAY_MS 50
#define MAX_DOUBLINGS 7

/* A caller that has not asked for this long loses its place in the pool's order. */
#define PLACE_KEPT_MS 1000

/* What a worker finds in bgw_extra. */
typedef struct Extra
{
	int64 task;
	Tenure tenure;
} Extra;

/* Settings that a DBA may have meant for sessions, and what a worker needs instead. */
static const char *const overridden_settings[][2] = {
	{"default_transaction_isolation", "read committed"},
	{"default_transaction_read_only", "off"},
	{"row_security", "on"},
	{"gin_fuzzy_search_limit", "0"},
	{"exit_on_error", "off"},
	{"lock_timeout", "0"},
	{"transaction_timeout", "0"},
	{"output_plugin_libraries", "pushidx"},

	/*
	 * Our queries run often and would be JIT-compiled each time, in some cases using up
	 * pushidx.filter_timeout.
	 */
	{"jit", "off"},
};

static void (*note_error)(const ErrorData *error);
static emit_log_hook_type next_emit_log;

/* Describe a worker that can connect to a database once recovery is over, and is not restarted. */
BackgroundWorker
spawn_describe(const char *type, const char *function)
{
	BackgroundWorker worker = {
		.bgw_flags = BGWORKER_SHMEM_ACCESS | BGWORKER_BACKEND_DATABASE_CONNECTION,
		.bgw_start_time = BgWorkerStart_RecoveryFinished,
		.bgw_restart_time = BGW_NEVER_RESTART,
		.bgw_library_name = "pushidx",
	};

	strlcpy(worker.bgw_type, type, sizeof(worker.bgw_type));
	strlcpy(worker.bgw_name, type, sizeof(worker.bgw_name));
	strlcpy(worker.bgw_function_name, function, sizeof(worker.bgw_function_name));
	return worker;
}

/*
 * Start a worker, which gets the database's OID as its argument and "task" from spawn_task().  The
 * caller's latch is set when the worker stops.  Returns false if the worker has to wait for a
 * process; the caller then asks again within POOL_RETRY_MS or so, to keep its place.
 */
bool
spawn_worker(Spawn *spawn, Tenure tenure, const char *type, const char *function, Oid database_oid,
			 int64 task)
{
	BackgroundWorker worker = spawn_describe(type, function);
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);
	TimestampTz now = GetCurrentTimestamp();
	Extra extra = {task, tenure};

	worker.bgw_main_arg = ObjectIdGetDatum(database_oid);
	memcpy(worker.bgw_extra, &extra, sizeof(extra));
	worker.bgw_notify_pid = MyProcPid;
	if (TimestampDifferenceExceeds(spawn->refused_at, now, PLACE_KEPT_MS))
		spawn->wanted_since = now;
	spawn->handle = pool_register(&worker, tenure, spawn->wanted_since);
	MemoryContextSwitchTo(caller);

	if (spawn->handle != NULL)
		*spawn = (Spawn){spawn->handle, now};
	else
		spawn->refused_at = now;
	return spawn->handle != NULL;
}

/* True if the worker has been refused a process for longer than taking turns explains. */
bool
spawn_is_starved(const Spawn *spawn)
{
	return TimestampDifferenceExceeds(spawn->wanted_since, spawn->refused_at, POOL_STARVED_MS);
}

/* True if the last worker is starting or running. */
bool
spawn_is_running(Spawn *spawn)
{
	pid_t pid;

	if (spawn->handle != NULL && GetBackgroundWorkerPid(spawn->handle, &pid) == BGWH_STOPPED)
	{
		pfree(spawn->handle);
		spawn->handle = NULL;
	}
	return spawn->handle != NULL;
}

/* How many more milliseconds to wait before starting a worker, after so many failures in a row. */
long
spawn_delay(const Spawn *spawn, int failures)
{
	int delay = FIRST_DELAY_MS << Min(failures, MAX_DOUBLINGS);

	if (failures == 0)
		return 0;
	return TimestampDifferenceMilliseconds(GetCurrentTimestamp(),
										   TimestampTzPlusMilliseconds(spawn->started_at, delay));
}

/* Set a worker's signal handlers, and let signals in.  SIGHUP asks for a reload. */
void
spawn_unblock_signals(pqsigfunc on_sigterm)
{
	pqsignal(SIGHUP, SignalHandlerForConfigReload);
	pqsignal(SIGTERM, on_sigterm);
	BackgroundWorkerUnblockSignals();
}

static Extra
read_extra(void)
{
	Extra extra;

	memcpy(&extra, MyBgworkerEntry->bgw_extra, sizeof(extra));
	return extra;
}

/*
 * Join the pool.  spawn_connect() does this too, but a worker that may exit before it connects must
 * call it first.
 */
void
spawn_join_pool(void)
{
	pool_join(read_extra().tenure);
}

/* The number that was passed to spawn_worker() for this worker. */
int64
spawn_task(void)
{
	return read_extra().task;
}

static void
emit_log(ErrorData *error)
{
	if (error->elevel >= ERROR && error->sqlerrcode != ERRCODE_ADMIN_SHUTDOWN)
		note_error(error);
	if (next_emit_log != NULL)
		next_emit_log(error);
}

/*
 * Pass each error that this worker logs to a function, except the error that an order to shut down
 * raises.
 */
void
spawn_watch_errors(void (*note)(const ErrorData *error))
{
	note_error = note;
	next_emit_log = emit_log_hook;
	emit_log_hook = emit_log;
}

/* Give a setting a value that no reload changes, if this version of the server has the setting. */
void
spawn_override(const char *name, const char *value)
{
	if (GetConfigOption(name, true, false) != NULL)
		SetConfigOption(name, value, PGC_SUSET, PGC_S_OVERRIDE);
}

/* Join the pool, connect as a superuser, and override the settings that were meant for sessions. */
void
spawn_connect(Oid database_oid, uint32 flags)
{
	spawn_join_pool();
	BackgroundWorkerInitializeConnectionByOid(database_oid, InvalidOid, flags);
	StartTransactionCommand();
	for (size_t i = 0; i < lengthof(overridden_settings); i++)
		spawn_override(overridden_settings[i][0], overridden_settings[i][1]);

	/*
	 * A worker starts with no value for session_authorization, and so would have none to return to
	 * after acting as a user.
	 */
	SetConfigOption("session_authorization", GetUserNameFromId(GetSessionUserId(), false),
					PGC_USERSET, PGC_S_SESSION);
	CommitTransactionCommand();

	/* A worker ignores SIGHUP until it has set its handler, so it may have missed a reload. */
	ConfigReloadPending = true;
}

/*
 * Begin one iteration of a worker's main loop: switch to a memory context that lasts until the next
 * call, reset the latch, and act on interrupts and on a pending reload of the configuration.
 */
void
spawn_begin_round(void)
{
	static MemoryContext context;

	if (context == NULL)
		context = TOP_CONTEXT("pushidx round");
	MemoryContextSwitchTo(context);
	MemoryContextReset(context);
	ResetLatch(MyLatch);
	CHECK_FOR_INTERRUPTS();
	if (ConfigReloadPending)
	{
		ConfigReloadPending = false;
		ProcessConfigFile(PGC_SIGHUP);
	}
}
