/*
 * pool.h
 *	  Sharing max_worker_processes among the workers of all databases.
 *
 * There can be more work than there are processes, so workers take turns.  Whoever finds no
 * process free asks again every POOL_RETRY_MS, and the one that has asked for longest is served
 * first.  Meanwhile the pool is "wanted", and workers leave as soon as they can.
 *
 * A worker cannot leave in the middle of a load or a rebuild.  So those that do such work are kept
 * from the last free processes, which remain for the jobs that every event depends on.
 */
#ifndef PUSHIDX_SHMEM_POOL_H
#define PUSHIDX_SHMEM_POOL_H

#include "datatype/timestamp.h"
#include "postmaster/bgworker.h"
#include "storage/condition_variable.h"

#define POOL_RETRY_MS 10

/* Taking turns does not explain a longer wait. */
#define POOL_STARVED_MS 2000

/* How long a worker may keep its process when it is wanted. */
typedef enum Tenure
{
	TENURE_BRIEF,	/* for a moment */
	TENURE_LOAD,	/* until a query ends */
	TENURE_LONG,	/* until a table has been worked through */
	TENURE_RESIDENT /* for good; it takes no turns */
} Tenure;

extern Size pool_shmem_size(void);
extern void pool_shmem_startup(void);

/* Register a worker that has been asked for since the given time.  NULL if it has to wait. */
extern BackgroundWorkerHandle *pool_register(BackgroundWorker *worker, Tenure tenure,
											 TimestampTz since);

/* Could parallel queries take every free process, and leave no worker of ours to give way? */
extern bool pool_needs_reserve(void);

/*
 * For work that can be put off.  Would one more worker of TENURE_LONG leave a process for each
 * tenure?  Is this worker only waiting for a lock, while somebody is starved of a process?
 */
extern bool pool_has_plenty(void);
extern bool pool_is_held_up_by(int pid);

/* When a worker of TENURE_LOAD last held a process, which may be now. */
extern TimestampTz pool_last_load(void);

/* For the worker.  The condition variable is broadcast when the pool becomes wanted. */
extern void pool_join(Tenure tenure);
extern bool pool_is_wanted(void);
extern ConditionVariable *pool_cv(void);

#endif /* PUSHIDX_SHMEM_POOL_H */
