/*
 * trial_run.h
 *	  Checking a query in its subscriber's session, so that mistakes are reported at once.
 */
#ifndef PUSHIDX_QUERY_TRIAL_RUN_H
#define PUSHIDX_QUERY_TRIAL_RUN_H

#include "live/filter/reads.h"
#include "live/subscription/terms.h"

extern const Recording *trial_run_source(SelectSource *source);
extern void trial_run_new(SelectSource *source);
extern void trial_run_params(const SelectSource *source, List *params);

#endif /* PUSHIDX_QUERY_TRIAL_RUN_H */
