/*
 * trial.h
 *	  Running many small pieces of subscribers' code for one changed row.
 *
 * A "trial" is one such piece, such as one filter applied to the row, with the role to run it as
 * and a place for its failure.  Trials share one sandbox until one of them fails, so that a change
 * pays for one subtransaction rather than one for each filter.
 *
 * Each trial that has an owner may take pushidx.filter_timeout.  A meter can limit their total.
 */
#ifndef PUSHIDX_SANDBOX_TRIAL_H
#define PUSHIDX_SANDBOX_TRIAL_H

#include "datatype/timestamp.h"
#include "nodes/pg_list.h"

#include "live/sandbox/sandbox.h"

/* One call of the body that is passed to trial_run_all(). */
typedef struct Trial
{
	void *subject; /* what the body works on */
	Persona persona;
	Oid owner;		 /* whose time it uses up; invalid if it is not timed */
	int64 serves;	 /* for a meter: how many subscriptions its result is for, one by default */
	Failure failure; /* the outcome */
	bool is_put_off; /* by a meter.  It has then not failed, and may not have been run */
} Trial;

typedef void (*TrialBody)(void *subject, void *arg);

/* What watches over the trials that have an owner.  Either callback puts one off with false. */
typedef struct TrialMeter
{
	bool (*admit)(const Trial *trial);										/* before it is run */
	bool (*charge)(const Trial *trial, TimestampTz start, TimestampTz end); /* afterwards */
} TrialMeter;

extern List *trial_add(List *trials, void *subject, Persona persona, Oid owner);
extern void trial_run_all(List *trials, TrialBody body, void *arg);
extern void trial_run_metered(List *trials, TrialBody body, void *arg, const TrialMeter *meter);

#endif /* PUSHIDX_SANDBOX_TRIAL_H */
