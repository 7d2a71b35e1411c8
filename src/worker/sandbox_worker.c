/*
 * sandbox_worker.c
 *	  The background worker that runs subscribers' code for a session.
 *
 * live/sandbox/remote.h has the protocol.  This file only supplies the function for each kind of
 * task, since those lie in folders that live/sandbox may not include.
 */
#include "postgres.h"

#include "tcop/tcopprot.h"

#include "live/api/probe.h"
#include "live/load/offload.h"
#include "live/sandbox/remote.h"
#include "shmem/spawn.h"
#include "worker/refresher.h"

extern PGDLLEXPORT void pushidx_sandbox_main(Datum arg);

/* Main function of a sandbox worker.  The argument is the database's OID. */
void
pushidx_sandbox_main(Datum arg)
{
	static const RemoteBody bodies[] = {
		[REMOTE_FETCH] = offload_serve,
		[REMOTE_PROBE] = probe_serve,
		[REMOTE_REFRESH] = refresher_serve,
	};

	spawn_unblock_signals(die);
	remote_serve(DatumGetObjectId(arg), bodies);
}
