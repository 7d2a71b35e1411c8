/*
 * spawn.h
 *	  Starting background workers.
 */
#ifndef PUSHIDX_SPAWN_H
#define PUSHIDX_SPAWN_H

#include "postmaster/bgworker.h"

/* A worker that connects to a database once recovery is over, and is not restarted. */
extern BackgroundWorker spawn_describe(const char *type, const char *function);

/*
 * Start one for a database.  It finds "task" in its bgw_extra, and the caller's latch is set
 * when it stops.  Returns NULL if max_worker_processes is used up.
 */
extern BackgroundWorkerHandle *spawn_worker(const char *type, const char *function,
											Oid database_oid, int64 task);

/* For the worker.  It connects as a superuser, and undoes settings that were meant for sessions. */
extern int64 spawn_task(void);
extern void spawn_connect(Oid database_oid);

/* Forgets the handle once the worker has stopped. */
extern bool spawn_is_running(BackgroundWorkerHandle **handle);

#endif /* PUSHIDX_SPAWN_H */
