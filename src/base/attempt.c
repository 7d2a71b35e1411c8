/*
 * attempt.c
 *	  Running a function in a subtransaction that contains its errors.
 */
#include "postgres.h"

#include "access/xact.h"

#include "base/attempt.h"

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
return_to_caller(const Attempt *attempt)
{
	MemoryContextSwitchTo(attempt->context);
	CurrentResourceOwner = attempt->owner;
}

void
attempt_undo(const Attempt *attempt)
{
	RollbackAndReleaseCurrentSubTransaction();
	return_to_caller(attempt);
}

void
attempt_finish(const Attempt *attempt)
{
	if (attempt->error != NULL)
		RollbackAndReleaseCurrentSubTransaction();
	else
		ReleaseCurrentSubTransaction();
	return_to_caller(attempt);
}
