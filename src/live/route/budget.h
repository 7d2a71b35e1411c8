/*
 * budget.h
 *	  Limiting the time for which one channel owner's code holds up the decoder.
 *
 * A commit is delayed by what the decoder does between that commit and its routing.  So an owner is
 * charged for its trials since the time of the commit that is being routed, across all rows and
 * transactions.  The budget is whole again whenever the decoder has caught up.
 *
 * A trial that the budget does not allow is "put off", and its caller leaves the work to a worker.
 * See live/catchup/README.
 */
#ifndef PUSHIDX_ROUTE_BUDGET_H
#define PUSHIDX_ROUTE_BUDGET_H

#include "datatype/timestamp.h"

#include "live/sandbox/trial.h"

extern void budget_advance(TimestampTz time);
extern void budget_run_trials(List *trials, TrialBody body, void *arg);
extern TimestampTz budget_begin_safe_run(void);
extern bool budget_charge_safe(Oid owner, TimestampTz *clock);

#endif /* PUSHIDX_ROUTE_BUDGET_H */
