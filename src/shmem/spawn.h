/*
 * spawn.h
 *	  Starting background workers.
 */
#ifndef PUSHIDX_SHMEM_SPAWN_H
#define PUSHIDX_SHMEM_SPAWN_H

#include "shmem/pool.h"

/* pushidx.check_setup() looks for the setting's name in it. */
#define NO_WORKER_FREE "no background worker is free; raise max_worker_processes"

/* A process's notes on a worker that it starts time and again.  Zeroed, there has been none. */
typedef struct Spawn
{
	BackgroundWorkerHandle *handle; /* NULL once it is known to have stopped */
	TimestampTz started_at;
	TimestampTz wanted_since; /* nonzero while the next one waits for a process */
	TimestampTz refused_at;
} Spawn;

/* A worker that connects to a database once recovery is over, and is not restarted. */
extern BackgroundWorker spawn_describe(const char *type, const char *function);

/*
 * Start one for a database.  The caller's latch is set when it stops.  False if it has to wait for
 * its turn; the caller then asks again within POOL_RETRY_MS or so, to keep its place.
 */
extern bool spawn_worker(Spawn *spawn, Tenure tenure, const char *type, const char *function,
						 Oid database_oid, int64 task);
extern bool spawn_is_running(Spawn *spawn);

/* Has it waited for longer than taking turns explains? */
extern bool spawn_is_starved(const Spawn *spawn);

/* How many more milliseconds to wait before the next, after so many failures in a row. */
extern long spawn_delay(const Spawn *spawn, int failures);

/* For the worker.  It joins the pool as it connects, or sooner if it may leave before that. */
extern void spawn_join_pool(void);
extern int64 spawn_task(void);

/* Have each of its errors passed to a function, unless it says only that it was told to stop. */
extern void spawn_watch_errors(void (*note)(const ErrorData *error));

/* Connect as a superuser, and undo settings that were meant for sessions. */
extern void spawn_connect(Oid database_oid, uint32 flags);

/* Give a setting a value that no reload changes. */
extern void spawn_override(const char *name, const char *value);

#endif /* PUSHIDX_SHMEM_SPAWN_H */
