/*
 * job.h
 *	  Asking a database's other workers for a round of their work.
 *
 * The decoder writes to no table and locks none of the users', so work that does either is a job
 * for a worker of its own.  Each job has a WorkerSlot in the Database.  The decoder starts the
 * job's worker when a request is pending.  The worker exits when it has been idle for a while, or
 * when its process is wanted for other work; see worker/jobs.c.
 */
#ifndef PUSHIDX_SHMEM_JOB_H
#define PUSHIDX_SHMEM_JOB_H

#include "shmem/database.h"

/* The result of one round of a job, in order of how much is left undone. */
typedef enum Outcome
{
	OUTCOME_DONE,
	OUTCOME_RETRY,			  /* complete the requests, but run another round in a while */
	OUTCOME_INCOMPLETE,		  /* leave the requests pending, and try again in a while */
	OUTCOME_NEEDS_NEW_PROCESS /* leave the requests pending, and exit */
} Outcome;

/* True if the round has completed the requests that were raised before it. */
static inline bool
outcome_completes(Outcome outcome)
{
	return outcome == OUTCOME_DONE || outcome == OUTCOME_RETRY;
}

/* Combine the outcomes of two parts of a round, by choosing the outcome that leaves more undone. */
static inline Outcome
outcome_combine(Outcome a, Outcome b)
{
	return Max(a, b);
}

/* JOB_RULES for the job of any rule worker, and otherwise the job itself. */
static inline Job
job_kind(Job job)
{
	return Min(job, JOB_RULES);
}

extern const char *job_name(Job job);
extern uint64 job_request(Job job);
extern bool job_is_due(Job job);
extern bool job_await(Job job, uint64 request, TimestampTz deadline);
extern void job_complete(Job job, uint64 request);
extern void job_set_error(Job job, StallCause cause, const char *message);
extern void job_set_note(Job job, const char *message);
extern WorkerStatus job_status(Job job);

#endif /* PUSHIDX_SHMEM_JOB_H */
