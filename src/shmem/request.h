/*
 * request.h
 *	  Asking another process for a round of its work, and knowing when that has been done.
 *
 * Anyone may raise a request, and gets its number.  The worker reads the latest number before it
 * starts a round, and completes that number afterwards.  So a request is completed only by a round
 * that began after it was raised, and one round serves any number of requests.  None of this needs
 * a lock.  Waking the worker is up to whoever owns the Request.
 */
#ifndef PUSHIDX_SHMEM_REQUEST_H
#define PUSHIDX_SHMEM_REQUEST_H

#include "datatype/timestamp.h"
#include "port/atomics.h"
#include "storage/condition_variable.h"

/* A pair of counters in shared memory. */
typedef struct Request
{
	pg_atomic_uint64 requested; /* the latest number; zero if none has been raised */
	pg_atomic_uint64 completed; /* all numbers up to this one have been served */
} Request;

/* Returns until when it is worth waiting, given the caller's deadline; DT_NOBEGIN to give up. */
typedef TimestampTz (*RequestPatience)(TimestampTz deadline, void *arg);

extern void request_init(Request *request);
extern void request_complete(Request *request, uint64 number);
extern bool request_wait(const Request *request, uint64 number, ConditionVariable *progress,
						 TimestampTz deadline, RequestPatience patience, void *arg);

/* Raise the request, and return its number.  This is safe in a signal handler. */
static inline uint64
request_raise(Request *request)
{
	return pg_atomic_add_fetch_u64(&request->requested, 1);
}

/* Raise the request as number 1, unless it has been raised before.  Returns whether it did. */
static inline bool
request_raise_first(Request *request)
{
	return pg_atomic_compare_exchange_u64(&request->requested, &(uint64){0}, 1);
}

/* The number that a round which begins now will complete. */
static inline uint64
request_latest(const Request *request)
{
	uint64 number = pg_atomic_read_u64(unconstify(pg_atomic_uint64 *, &request->requested));

	pg_read_barrier();
	return number;
}

/* True if a round that began after this number was raised has finished. */
static inline bool
request_is_complete(const Request *request, uint64 number)
{
	return pg_atomic_read_u64(unconstify(pg_atomic_uint64 *, &request->completed)) >= number;
}

/* True if some number has been raised and not yet completed. */
static inline bool
request_is_pending(const Request *request)
{
	return !request_is_complete(request, request_latest(request));
}

#endif /* PUSHIDX_SHMEM_REQUEST_H */
