/*
 * refitter.h
 *	  The background worker that refits a database's indexes, and the launcher's care of it.
 *
 * A worker looks at each pushidx index once, and leaves.  Like autovacuum's, it takes no lock that
 * it would have to wait for, and gives way to any session that waits for one of its own.
 */
#ifndef PUSHIDX_WORKER_REFITTER_H
#define PUSHIDX_WORKER_REFITTER_H

#include "fmgr.h"

#include "vector/am/refit_shmem.h"

/* refitter.c */
extern PGDLLEXPORT void pushidx_refitter_main(Datum arg);

/* refit_scheduler.c: the launcher's round.  Returns how many milliseconds may pass before the next.
 */
extern long refit_schedule(void);

#endif /* PUSHIDX_WORKER_REFITTER_H */
