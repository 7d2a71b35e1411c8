/*
 * stall.h
 *	  Since when a worker's work has stood still, and why.
 *
 * Whoever starts or runs the worker keeps this current, and live/subscription/trouble.c tells users
 *of it.
 */
#ifndef PUSHIDX_SHMEM_STALL_H
#define PUSHIDX_SHMEM_STALL_H

#include "datatype/timestamp.h"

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

#endif /* PUSHIDX_SHMEM_STALL_H */
