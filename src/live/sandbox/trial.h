/*
 * trial.h
 *	  Running many small pieces of subscribers' code for one changed row.
 *
 * A "trial" is one such piece, such as one filter applied to the row, with the role to run it as
 * and a place for its failure.  Trials share one sandbox until one of them fails, so that a change
 * pays for one subtransaction rather than one for each filter.
 *
 * All the trials of one owner share pushidx.filter_timeout, or a role could hold up the decoder by
 * making many slow subscriptions.  When they overrun it, the costliest are failed.
 */
#ifndef PUSHIDX_SANDBOX_TRIAL_H
#define PUSHIDX_SANDBOX_TRIAL_H

#include "nodes/pg_list.h"

#include "live/sandbox/sandbox.h"

/* One call of the body that is passed to trial_run_all(). */
typedef struct Trial
{
	void *subject; /* what the body works on */
	Persona persona;
	Oid owner;		 /* whose time it uses up; invalid if it is not timed */
	int64 cost;		 /* in microseconds */
	Failure failure; /* the outcome */
} Trial;

extern List *trial_add(List *trials, void *subject, Persona persona, Oid owner);
extern void trial_run_all(List *trials, void (*body)(void *subject, void *arg), void *arg);

#endif /* PUSHIDX_SANDBOX_TRIAL_H */
