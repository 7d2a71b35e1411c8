/*
 * request.c
 *	  Asking another process for a round of its work, and knowing when that has been done.
 */
#include "postgres.h"

#include "base/wait.h"
#include "shmem/request.h"

void
request_init(Request *request)
{
	pg_atomic_init_u64(&request->requested, 0);
	pg_atomic_init_u64(&request->completed, 0);
}

/* Record that this number and all before it have been served.  The caller wakes those who wait. */
void
request_complete(Request *request, uint64 number)
{
	uint64 known = pg_atomic_read_u64(&request->completed);

	while (known < number && !pg_atomic_compare_exchange_u64(&request->completed, &known, number))
		;
}

/*
 * Sleep on "progress" until the number has been completed, and return whether it has.  After each
 * wake-up, "patience" may shorten the deadline, for example because no worker is going to come.
 */
bool
request_wait(const Request *request, uint64 number, ConditionVariable *progress,
			 TimestampTz deadline, RequestPatience patience, void *arg)
{
	ConditionVariablePrepareToSleep(progress);
	while (!request_is_complete(request, number) &&
		   wait_on(progress, patience(deadline, arg), LONG_MAX, WAIT_SYNC))
		;
	ConditionVariableCancelSleep();
	return request_is_complete(request, number);
}
