/*
 * trial.h
 *	  Running many small pieces of subscribers' code for one change.
 *
 * Trials share a sandbox until one fails, so a change pays for one subtransaction
 * rather than one for each filter; it is tidied between them.  Each owner's trials share
 * pushidx.filter_timeout; when they overrun it, the costliest are failed.
 */
#ifndef PUSHIDX_SANDBOX_TRIAL_H
#define PUSHIDX_SANDBOX_TRIAL_H

#include "nodes/pg_list.h"

#include "live/sandbox/sandbox.h"

typedef struct Trial
{
	void *subject; /* what the body works on */
	Persona persona;
	Oid owner;	/* whose time it spends; invalid if it is not timed */
	int64 cost; /* in microseconds */
	Failure failure;
} Trial;

extern List *trial_add(List *trials, void *subject, Persona persona, Oid owner);
extern void trial_run_all(List *trials, void (*body)(void *subject, void *arg), void *arg);

#endif /* PUSHIDX_SANDBOX_TRIAL_H */
