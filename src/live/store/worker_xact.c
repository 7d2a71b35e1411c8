/*
 * worker_xact.c
 *	  Beginning and committing the transactions of background workers.
 *
 * Neither function changes the current memory context.
 */
#include "postgres.h"

#include "access/xact.h"
#include "replication/origin.h"
#include "utils/snapmgr.h"

#include "live/store/stored.h"
#include "live/store/worker_xact.h"

/*
 * Start a transaction with an active snapshot, and lock the extension against being dropped.
 * Returns false if it has been dropped.  The caller must call worker_xact_commit() even then.
 */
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

/* Commit the transaction that worker_xact_begin() started. */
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
