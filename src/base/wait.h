/*
 * wait.h
 *	  Sleeping on a condition variable, with a deadline.
 */
#ifndef PUSHIDX_BASE_WAIT_H
#define PUSHIDX_BASE_WAIT_H

#include <limits.h>

#include "storage/condition_variable.h"
#include "storage/proc.h"
#include "utils/timestamp.h"

#include "base/compat.h"

/* The names of wait events. */
#define WAIT_RECEIVE "PushidxReceive"
#define WAIT_SYNC "PushidxSync"

extern bool wait_on(ConditionVariable *variable, TimestampTz deadline, long longest,
					const char *event);

/* Returns the class of what a process is waiting for, such as PG_WAIT_LOCK, or zero. */
static inline uint32
wait_class_of(const PGPROC *proc)
{
	return proc->wait_event_info & 0xFF000000;
}

#endif /* PUSHIDX_BASE_WAIT_H */
