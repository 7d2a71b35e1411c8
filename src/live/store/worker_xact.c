/*
 * worker_xact.c
 *	  The transactions of background workers.
 */
#include "postgres.h"

#include "access/xact.h"
#include "replication/origin.h"
#include "utils/snapmgr.h"

#include "live/store/stored.h"
#include "live/store/worker_xact.h"

bool
worker_xact_begin(void)
{
	MemoryContext caller = CurrentMemoryContext;

	SetCurrentStatementStartTimestamp();
	StartTransactionCommand();
	PushActiveSnapshot(GetTransactionSnapshot());
	MemoryContextSwitchTo(caller);
	return stored_lock_extension();
}

void
worker_xact_commit(void)
{
	MemoryContext caller = CurrentMemoryContext;
	RepOriginId origin = replorigin_session_origin;

	/* pgoutput looks up a commit's origin, and asserts that it is not DoNotReplicateId. */
	replorigin_session_origin = InvalidRepOriginId;
	PopActiveSnapshot();
	CommitTransactionCommand();
	replorigin_session_origin = origin;
	MemoryContextSwitchTo(caller);
}
