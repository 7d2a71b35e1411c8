/*
 * jobs.h
 *	  The workers that do a decoder's jobs: starting them, and their main loop.
 */
#ifndef PUSHIDX_WORKER_JOBS_H
#define PUSHIDX_WORKER_JOBS_H

extern bool jobs_start_due(void);
extern bool jobs_any_due(void);

#endif /* PUSHIDX_WORKER_JOBS_H */
