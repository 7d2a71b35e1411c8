/*
 * reserve.c
 *	  The reserve worker, which keeps one process away from parallel queries.
 *
 * Parallel queries take any worker process that is free, and do not give it back on request.  So
 * while some database has a decoder, and parallel queries could take all the free processes, a
 * worker that does nothing holds one.  It exits as soon as another of our workers needs a process.
 */
#include "postgres.h"

#include "postmaster/interrupt.h"

#include "base/compat.h"
#include "shmem/database.h"
#include "shmem/spawn.h"
#include "worker/reserve.h"

extern PGDLLEXPORT void pushidx_reserve_main(Datum arg);

/* Start or stop the reserve worker as needed.  The launcher calls this in each round. */
void
reserve_schedule(void)
{
	static Spawn reserve;
	bool routing = false;

	for (int i = 0; i < database_count(); i++)
		routing |= database_status(database_at(i)).worker.state != WORKER_ABSENT;
	if (spawn_is_running(&reserve))
	{
		if (!routing)
			TerminateBackgroundWorker(reserve.handle);
	}
	else if (routing && !pool_is_wanted() && pool_needs_reserve())
		(void) spawn_worker(&reserve, TENURE_BRIEF, "pushidx reserve", "pushidx_reserve_main",
							InvalidOid, 0);
}

/* Main function of the reserve worker: sleep until the process is wanted. */
void
pushidx_reserve_main(Datum arg)
{
	spawn_unblock_signals(SignalHandlerForShutdownRequest);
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
