/*
 * jobs.h
 *	  The workers that do a decoder's jobs: starting them, and their main loop.
 */
#ifndef PUSHIDX_WORKER_JOBS_H
#define PUSHIDX_WORKER_JOBS_H

#include "shmem/job.h"

/* For the decoder: start those that are due.  True if one is yet to be started. */
extern bool jobs_tend(void);
extern bool jobs_is_needed(void);

extern PGDLLEXPORT void pushidx_job_main(Datum arg);

#endif /* PUSHIDX_WORKER_JOBS_H */
