/*
 * pushidx.c
 *	  Wires the parts together when the library is loaded.
 *
 * docs/architecture.md says what the parts are.
 */
#include "postgres.h"

#include "fmgr.h"
#include "miscadmin.h"
#include "storage/ipc.h"
#include "storage/shmem.h"
#include "utils/guc.h"

#include "base/settings.h"
#include "live/api/xact_callbacks.h"
#include "live/ddl/ddl.h"
#include "live/filter/reads.h"
#include "live/sandbox/sandbox.h"
#include "predicate/gist_nan.h"
#include "shmem/database.h"
#include "shmem/pool.h"
#include "vector/am/am.h"
#include "vector/am/refit_shmem.h"
#include "worker/hold.h"
#include "worker/hooks.h"
#include "worker/launcher.h"

PG_MODULE_MAGIC;

extern PGDLLEXPORT void _PG_init(void);

static shmem_request_hook_type next_shmem_request;
static shmem_startup_hook_type next_shmem_startup;

static void
request_shmem(void)
{
	if (next_shmem_request != NULL)
		next_shmem_request();
	RequestAddinShmemSpace(shmem_size());
	RequestAddinShmemSpace(database_shmem_size());
	RequestAddinShmemSpace(pool_shmem_size());
	refit_board_request();
}

static void
start_shmem(void)
{
	if (next_shmem_startup != NULL)
		next_shmem_startup();
	LWLockAcquire(AddinShmemInitLock, LW_EXCLUSIVE);
	shmem_startup();
	database_shmem_startup();
	pool_shmem_startup();
	refit_board_startup();
	LWLockRelease(AddinShmemInitLock);
}

static void
init_preloaded(void)
{
	next_shmem_request = shmem_request_hook;
	shmem_request_hook = request_shmem;
	next_shmem_startup = shmem_startup_hook;
	shmem_startup_hook = start_shmem;

	sandbox_init();
	reads_init();
	xact_callbacks_init();
	hold_init();
	hooks_init();
	if (!IsBinaryUpgrade)
		launcher_register();
}

void
_PG_init(void)
{
	settings_init();
	am_init();
	gist_nan_init();
	MarkGUCPrefixReserved("pushidx");
	if (process_shared_preload_libraries_in_progress)
		init_preloaded();

	/* The last callback to be registered runs first, and this one adds to a transaction's batch. */
	ddl_init();
}
