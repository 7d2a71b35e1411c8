/*
 * refresher.h
 *	  The workers that run live queries.
 */
#ifndef PUSHIDX_WORKER_REFRESHER_H
#define PUSHIDX_WORKER_REFRESHER_H

#include "lib/stringinfo.h"

#include "shmem/job.h"

/* A run that has to wait longer for a lock is tried again later. */
#define REFRESH_LOCK_TIMEOUT "10ms"

extern Outcome refresher_common_round(void);
extern Outcome refresher_paced_round(void);
extern void refresher_serve(StringInfo request, StringInfo result);

#endif /* PUSHIDX_WORKER_REFRESHER_H */
