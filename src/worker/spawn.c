/*
 * spawn.c
 *	  Starting background workers.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "postmaster/interrupt.h"
#include "utils/guc.h"
#include "utils/memutils.h"

#include "worker/spawn.h"

/* Settings that a DBA may have meant for sessions, and what a worker needs instead. */
static const char *const overridden_settings[][2] = {
	{"default_transaction_isolation", "read committed"},
	{"default_transaction_read_only", "off"},
	{"row_security", "on"},
	{"lock_timeout", "0"},
	{"transaction_timeout", "0"},
	{"output_plugin_libraries", "pushidx"},
};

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

BackgroundWorkerHandle *
spawn_worker(const char *type, const char *function, Oid database_oid, int64 task)
{
	BackgroundWorker worker = spawn_describe(type, function);
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);
	BackgroundWorkerHandle *handle = NULL;

	worker.bgw_main_arg = ObjectIdGetDatum(database_oid);
	memcpy(worker.bgw_extra, &task, sizeof(task));
	worker.bgw_notify_pid = MyProcPid;
	(void) RegisterDynamicBackgroundWorker(&worker, &handle);
	MemoryContextSwitchTo(caller);
	return handle;
}

int64
spawn_task(void)
{
	int64 task;

	memcpy(&task, MyBgworkerEntry->bgw_extra, sizeof(task));
	return task;
}

void
spawn_connect(Oid database_oid)
{
	BackgroundWorkerInitializeConnectionByOid(database_oid, InvalidOid, 0);
	StartTransactionCommand();
	for (size_t i = 0; i < lengthof(overridden_settings); i++)
		if (GetConfigOption(overridden_settings[i][0], true, false) != NULL)
			SetConfigOption(overridden_settings[i][0], overridden_settings[i][1], PGC_SUSET,
							PGC_S_OVERRIDE);

	/* A worker starts with no value for this, and so none to go back to after another's. */
	SetConfigOption("session_authorization", GetUserNameFromId(GetSessionUserId(), false),
					PGC_USERSET, PGC_S_SESSION);
	CommitTransactionCommand();

	/* The server ignores a reload until a worker has set its own handler. */
	ConfigReloadPending = true;
}

bool
spawn_is_running(BackgroundWorkerHandle **handle)
{
	pid_t pid;

	if (*handle != NULL && GetBackgroundWorkerPid(*handle, &pid) == BGWH_STOPPED)
	{
		pfree(*handle);
		*handle = NULL;
	}
	return *handle != NULL;
}
