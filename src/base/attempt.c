/*
 * attempt.c
 *	  Running a function in a subtransaction and catching its errors.
 */
#include "postgres.h"

#include "access/xact.h"

#include "base/attempt.h"

/*
 * Run body(arg) in a new subtransaction, and catch its error.  The body allocates in the caller's
 * memory context, and the error is copied there too.  The subtransaction is still open on return,
 * so that the caller can stop timers and the like before it ends.
 */
Attempt
attempt_run(void (*body)(void *arg), void *arg)
{
	MemoryContext context = CurrentMemoryContext;
	ResourceOwner owner = CurrentResourceOwner;
	ErrorData *volatile error = NULL;

	BeginInternalSubTransaction(NULL);
	MemoryContextSwitchTo(context);
	PG_TRY();
	{
		body(arg);
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(context);
		error = CopyErrorData();
		FlushErrorState();
	}
	PG_END_TRY();
	return (Attempt){error, context, owner};
}

static void
end_subtransaction(const Attempt *attempt, bool keep)
{
	if (keep)
		ReleaseCurrentSubTransaction();
	else
		RollbackAndReleaseCurrentSubTransaction();
	MemoryContextSwitchTo(attempt->context);
	CurrentResourceOwner = attempt->owner;
}

/* End the subtransaction, and keep its work unless there was an error. */
void
attempt_finish(const Attempt *attempt)
{
	end_subtransaction(attempt, attempt->error == NULL);
}

/* Roll the subtransaction back, whether or not there was an error. */
void
attempt_undo(const Attempt *attempt)
{
	end_subtransaction(attempt, false);
}

/*
 * Do work that the caller can do without, and return whether it succeeded.  Any error but a cancel
 * is discarded.
 */
bool
attempt_quietly(void (*body)(void *arg), void *arg)
{
	Attempt attempt;

	if (IsInParallelMode())
		return false;
	attempt = attempt_run(body, arg);
	attempt_finish(&attempt);
	if (attempt.error != NULL && attempt.error->sqlerrcode == ERRCODE_QUERY_CANCELED)
		ReThrowError(attempt.error);
	return attempt.error == NULL;
}
