/*
 * worker_status.h
 *	  What other processes can see of a worker: who it is, and why its work stands still if it does.
 *
 * The decoder, each job and each database's refits have one of these.  It is a plain value, which
 *its owner protects with a spinlock or an LWLock and which readers copy.  The workers view shows
 *it, and live/subscription/trouble.c tells waiting readers of it.
 */
#ifndef PUSHIDX_SHMEM_WORKER_STATUS_H
#define PUSHIDX_SHMEM_WORKER_STATUS_H

#include "datatype/timestamp.h"
#include "mb/pg_wchar.h"

/* A value, so that it can be made first and then assigned under a spinlock. */
typedef struct LastError
{
	char message[256];
} LastError;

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

/* Unlike an error's text, a cause quotes no row, so anybody may hear of it. */
typedef enum StallCause
{
	STALL_STOPPED, /* the worker was told to stop, or has yet to start */
	STALL_NO_WORKER,
	STALL_NO_SLOT,
	STALL_NO_MEMORY,
	STALL_NO_DISK,
	STALL_ERROR
} StallCause;

typedef struct Stall
{
	TimestampTz since; /* zero while the work goes on */
	StallCause cause;
	TimestampTz tried_at; /* when a worker last started on it */
} Stall;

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

/* The server's SQLSTATEs alone do not tell shared memory from a disk, or slots from other limits.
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

typedef enum WorkerState
{
	WORKER_ABSENT,
	WORKER_STARTING, /* a decoder is making its slot, or a refit worker is looking for work */
	WORKER_RUNNING,
	WORKER_PAUSED /* at a fault point */
} WorkerState;

typedef struct WorkerStatus
{
	int pid; /* zero if it is absent, unless the launcher stands in for a decoder */
	WorkerState state;
	int failures; /* in a row; the next worker is started later after each */
	LastError last_error;
	Stall stall;
} WorkerStatus;

static inline bool
worker_has_started(const WorkerStatus *status)
{
	return status->state == WORKER_RUNNING || status->state == WORKER_PAUSED;
}

/* Record why the work is not done.  A lack of processes is no failure, and delays no further try.
 */
static inline void
worker_note_error(WorkerStatus *status, StallCause cause, const LastError *error, TimestampTz now)
{
	status->last_error = *error;
	status->failures += cause != STALL_NO_WORKER;
	stall_begin(&status->stall, now);
	status->stall.cause = cause;
}

#endif /* PUSHIDX_SHMEM_WORKER_STATUS_H */
