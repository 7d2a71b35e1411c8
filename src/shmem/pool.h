/*
 * pool.h
 *	  Sharing max_worker_processes among the workers of all databases.
 *
 * There can be more work than there are processes, so workers take turns.  Whoever cannot start a
 * worker asks again every POOL_RETRY_MS, and the one that has been asking for longest is served
 * first.  Meanwhile pool_is_wanted() is true, and running workers exit as soon as they can.
 *
 * A worker cannot exit in the middle of a load or a rebuild.  So workers that do such work may not
 * take the last free processes, which remain for the jobs that every event depends on.
 */
#ifndef PUSHIDX_SHMEM_POOL_H
#define PUSHIDX_SHMEM_POOL_H

#include "datatype/timestamp.h"
#include "postmaster/bgworker.h"
#include "storage/condition_variable.h"

#define POOL_RETRY_MS 10

/* A longer wait than this means that max_worker_processes is too low. */
#define POOL_STARVED_MS 2000

/*
 * How long a worker may keep its process once another needs it.  The order matters: pool.c indexes
 * arrays by tenure, and sums over all tenures that are longer or briefer than a given one.
 */
typedef enum Tenure
{
	TENURE_BRIEF,	/* for a moment */
	TENURE_LOAD,	/* until a query ends */
	TENURE_LONG,	/* until a refit, a VACUUM or a rule's pass ends */
	TENURE_RESIDENT /* indefinitely; such a worker does not take turns */
} Tenure;

extern Size pool_shmem_size(void);
extern void pool_shmem_startup(void);

/* For those that start workers, or report on them. */
extern BackgroundWorkerHandle *pool_register(BackgroundWorker *worker, Tenure tenure,
											 TimestampTz since);
extern bool pool_needs_reserve(void);
extern bool pool_has_plenty(void);
extern bool pool_is_held_up_by(int pid);
extern TimestampTz pool_last_load(void);

/* For the worker. */
extern void pool_join(Tenure tenure);
extern bool pool_is_wanted(void);
extern ConditionVariable *pool_cv(void);

#endif /* PUSHIDX_SHMEM_POOL_H */
