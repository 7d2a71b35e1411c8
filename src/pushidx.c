/*
 * pushidx.c
 *	  Wires the parts together when the library is loaded.
 *
 * src/README says what the parts are.  Vector indexes work in any session that loads the library.
 * Live queries, rules and automatic refits need it in shared_preload_libraries.
 */
#include "postgres.h"

#include "fmgr.h"
#include "storage/ipc.h"
#include "storage/shmem.h"
#include "utils/guc.h"

#include "base/settings.h"
#include "live/api/xact_callbacks.h"
#include "live/ddl/ddl.h"
#include "live/filter/reads.h"
#include "live/sandbox/sandbox.h"
#include "predicate/gist_nan.h"
#include "shmem/pool.h"
#include "vector/am/handler.h"
#include "vector/plan/plan.h"
#include "vector/am/refit_shmem.h"
#include "worker/hold.h"
#include "worker/hooks.h"
#include "worker/launcher.h"

PG_MODULE_MAGIC;

extern PGDLLEXPORT void _PG_init(void);

static shmem_request_hook_type next_shmem_request;
static shmem_startup_hook_type next_shmem_startup;

/* shmem_request_hook: reserve our fixed shared memory. */
static void
request_shmem(void)
{
	if (next_shmem_request != NULL)
		next_shmem_request();
	RequestAddinShmemSpace(shmem_size());
	RequestAddinShmemSpace(database_shmem_size());
	RequestAddinShmemSpace(pool_shmem_size());
	refit_shmem_request();
}

/* shmem_startup_hook: set up that memory.  The heap comes first, as it has the lock tranches. */
static void
start_shmem(void)
{
	if (next_shmem_startup != NULL)
		next_shmem_startup();
	LWLockAcquire(AddinShmemInitLock, LW_EXCLUSIVE);
	shmem_startup();
	database_shmem_startup();
	pool_shmem_startup();
	refit_shmem_startup();
	LWLockRelease(AddinShmemInitLock);
}

/* Install what needs shared memory or background workers.  This runs in the postmaster. */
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

/* Called when the library is loaded, by the postmaster or by a session. */
void
_PG_init(void)
{
	settings_init();
	am_init();
	plan_init();
	gist_nan_init();
	MarkGUCPrefixReserved("pushidx");
	if (process_shared_preload_libraries_in_progress)
		init_preloaded();

	/*
	 * The transaction callback that is registered last runs first.  The callback of ddl_init() must
	 * run first, because it adds to the transaction's command list.
	 */
	ddl_init();
}
