/*
 * worker_status.h
 *	  What other processes can see of a worker: its process, and why its work has stalled.
 *
 * The decoder, each job and each database's refits have a WorkerStatus.  It is a plain value, which
 * its owner protects with a spinlock or an LWLock, and which readers copy.  The workers view shows
 * it, and live/subscription/trouble.c reports its stall to readers that are waiting.
 */
#ifndef PUSHIDX_SHMEM_WORKER_STATUS_H
#define PUSHIDX_SHMEM_WORKER_STATUS_H

#include "datatype/timestamp.h"
#include "mb/pg_wchar.h"

/* An error's text, as a struct so that it can be built first and assigned under a spinlock. */
typedef struct LastError
{
	char message[256];
} LastError;

/* Copy a message, cutting it at a character boundary if it is too long. */
static inline LastError
last_error_make(const char *message)
{
	LastError error = {{0}};

	memcpy(error.message, message,
		   pg_mbcliplen(message, (int) strlen(message), sizeof(error.message) - 1));
	return error;
}

static inline bool
last_error_is_set(const LastError *error)
{
	return error->message[0] != '\0';
}

/* Why work has stalled.  An error's text may quote a row, but a cause may be shown to any role. */
typedef enum StallCause
{
	STALL_STOPPED,	 /* the worker was told to stop, or has yet to start */
	STALL_NO_WORKER, /* max_worker_processes is used up */
	STALL_NO_SLOT,	 /* max_replication_slots is used up */
	STALL_NO_MEMORY,
	STALL_NO_DISK,
	STALL_ERROR /* any other error */
} StallCause;

/* True if a worker ran and failed, as opposed to being stopped or finding no process. */
static inline bool
stall_is_failure(StallCause cause)
{
	return cause != STALL_STOPPED && cause != STALL_NO_WORKER;
}

/* A period during which requested work has not been getting done. */
typedef struct Stall
{
	TimestampTz since; /* zero while the work goes on */
	StallCause cause;
	TimestampTz tried_at; /* when a worker last started on the work */
} Stall;

/* Start a stall, unless one has begun already. */
static inline void
stall_begin(Stall *stall, TimestampTz since)
{
	if (stall->since == 0)
		stall->since = since;
}

static inline void
stall_end(Stall *stall)
{
	stall->since = 0;
	stall->cause = STALL_STOPPED;
}

/*
 * Classify an error.  The server's SQLSTATEs do not tell shared memory from a disk, or replication
 * slots from other limits, so this also looks at the source file that raised the error.
 */
static inline StallCause
stall_cause_of(const ErrorData *error)
{
	const char *file = error->filename != NULL ? error->filename : "";

	if (error->sqlerrcode == ERRCODE_OUT_OF_MEMORY || strcmp(file, "dsm_impl.c") == 0)
		return STALL_NO_MEMORY;
	if (error->sqlerrcode == ERRCODE_DISK_FULL)
		return STALL_NO_DISK;
	if (error->sqlerrcode == ERRCODE_CONFIGURATION_LIMIT_EXCEEDED && strcmp(file, "slot.c") == 0)
		return STALL_NO_SLOT;
	return STALL_ERROR;
}

/* The workers view shows these as "waiting", "starting", "running" and "paused". */
typedef enum WorkerState
{
	WORKER_ABSENT,
	WORKER_STARTING, /* a decoder is making its slot, or a refit worker is looking for work */
	WORKER_RUNNING,
	WORKER_PAUSED /* at a fault point */
} WorkerState;

typedef struct WorkerStatus
{
	int pid; /* zero if absent, unless the launcher stands in for a decoder */
	WorkerState state;
	int failures; /* in a row; the next worker is started later after each */
	LastError last_error;
	Stall stall;
} WorkerStatus;

/* True if the worker is there, and past WORKER_STARTING. */
static inline bool
worker_has_started(const WorkerStatus *status)
{
	return status->state == WORKER_RUNNING || status->state == WORKER_PAUSED;
}

/* Record why the work is not done.  A lack of processes is no failure, so it delays no retry. */
static inline void
worker_note_error(WorkerStatus *status, StallCause cause, const LastError *error, TimestampTz now)
{
	status->last_error = *error;
	status->failures += stall_is_failure(cause);
	stall_begin(&status->stall, now);
	status->stall.cause = cause;
}

#endif /* PUSHIDX_SHMEM_WORKER_STATUS_H */
