/*
 * sandbox_worker.c
 *	  The background worker that runs subscribers' code for a session; see live/sandbox/remote.h.
 */
#include "postgres.h"

#include "postmaster/bgworker.h"
#include "postmaster/interrupt.h"
#include "tcop/tcopprot.h"

#include "live/api/probe.h"
#include "live/load/offload.h"
#include "live/sandbox/remote.h"

extern PGDLLEXPORT void pushidx_sandbox_main(Datum arg);

/* The argument is the database's OID. */
void
pushidx_sandbox_main(Datum arg)
{
	static const RemoteBody bodies[] = {
		[REMOTE_FETCH] = offload_serve,
		[REMOTE_PROBE] = probe_serve,
	};

	pqsignal(SIGHUP, SignalHandlerForConfigReload);
	pqsignal(SIGTERM, die);
	BackgroundWorkerUnblockSignals();
	remote_serve(DatumGetObjectId(arg), bodies);
}
