/*
 * job.h
 *	  Asking a database's other workers for a round of their work.
 *
 * The decoder runs no ordinary transaction and waits for no lock, so what needs either is a
 * job for a worker of its own.  The decoder starts one when there is demand, and it leaves
 * when there has been none for a while, or when its process is wanted for other work.  A demand
 * is "met" by a round that began after it.
 */
#ifndef PUSHIDX_SHMEM_JOB_H
#define PUSHIDX_SHMEM_JOB_H

#include "shmem/database.h"

/* How a round went. */
typedef enum Outcome
{
	OUTCOME_DONE,
	OUTCOME_RETRY,			  /* done as far as can be; nobody should wait for the rest */
	OUTCOME_UNMET,			  /* to be tried again in a while */
	OUTCOME_NEEDS_NEW_PROCESS /* the rest needs a fresh process */
} Outcome;

/* True if the round has completed the requests that were raised before it. */
static inline bool
outcome_completes(Outcome outcome)
{
	return outcome == OUTCOME_DONE || outcome == OUTCOME_RETRY;
}

/* The outcome of a round with these two parts.  Outcomes are listed by how much they leave undone.
 */
static inline Outcome
outcome_combine(Outcome a, Outcome b)
{
	return Max(a, b);
}

/* As the workers view shows it. */
extern const char *job_name(Job job);

/* Returns the demand. */
extern uint64 job_request(Job job);
extern bool job_is_due(Job job);

/* False at the deadline, or if no worker can come. */
extern bool job_await(Job job, uint64 request, TimestampTz deadline);

/* For the worker, and for the decoder that could not start one. */
extern void job_complete(Job job, uint64 request);
extern void job_set_error(Job job, StallCause cause, const char *message);
extern void job_set_note(Job job, const char *message);
extern WorkerStatus job_status(Job job);

#endif /* PUSHIDX_SHMEM_JOB_H */
