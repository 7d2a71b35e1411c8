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

/*
 * Sleep until it is signalled, but for "longest" milliseconds at most.  False, with no sleep, once
 * the deadline has passed.  Unless the caller has prepared to sleep, the first call only starts
 * listening, so the caller looks again before any real sleep.
 *
 * A session's wait also ends, as if at the deadline, when another waits for its lock on one of
 * pushidx's tables, or during WAIT_RECEIVE for that on any table or for its snapshot.  If that is
 * for DROP EXTENSION, it ends with an error.
 */
extern bool wait_on(ConditionVariable *variable, TimestampTz deadline, long longest,
					const char *event);

/* The class of what a process is waiting for, such as PG_WAIT_LOCK, or zero. */
static inline uint32
wait_class_of(const PGPROC *proc)
{
	return proc->wait_event_info & 0xFF000000;
}

#endif /* PUSHIDX_BASE_WAIT_H */
