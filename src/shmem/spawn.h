/*
 * spawn.h
 *	  Starting background workers, and the set-up that they all share.
 */
#ifndef PUSHIDX_SHMEM_SPAWN_H
#define PUSHIDX_SHMEM_SPAWN_H

#include "shmem/pool.h"

/*
 * The last error of a worker that cannot start.  check_setup() looks for "max_worker_processes" in
 * this text.
 */
#define NO_WORKER_FREE "no background worker is free; raise max_worker_processes"

/* What a process remembers about a worker that it starts again and again.  It starts out zeroed. */
typedef struct Spawn
{
	BackgroundWorkerHandle *handle; /* NULL once it is known to have stopped */
	TimestampTz started_at;
	TimestampTz wanted_since; /* nonzero while the next worker waits for a process */
	TimestampTz refused_at;	  /* when the pool last refused to start it */
} Spawn;

/* For the process that starts a worker. */
extern BackgroundWorker spawn_describe(const char *type, const char *function);
extern bool spawn_worker(Spawn *spawn, Tenure tenure, const char *type, const char *function,
						 Oid database_oid, int64 task);
extern bool spawn_is_running(Spawn *spawn);
extern bool spawn_is_starved(const Spawn *spawn);
extern long spawn_delay(const Spawn *spawn, int failures);

/* For the worker. */
extern void spawn_unblock_signals(pqsigfunc on_sigterm);
extern void spawn_join_pool(void);
extern int64 spawn_task(void);
extern void spawn_watch_errors(void (*note)(const ErrorData *error));
extern void spawn_connect(Oid database_oid, uint32 flags);
extern void spawn_override(const char *name, const char *value);
extern void spawn_begin_round(void);

#endif /* PUSHIDX_SHMEM_SPAWN_H */
