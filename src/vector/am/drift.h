/*
 * drift.h
 *	  Telling when an index has drifted far enough to be refitted.
 *
 * The exact figure takes a count of the nodes.  Writers go by a bound on it, and ask for a worker
 * once that passes the limit.  Without preloading there is no worker, and nothing to tell.
 */
#ifndef PUSHIDX_AM_DRIFT_H
#define PUSHIDX_AM_DRIFT_H

#include "vector/index/census.h"

/* After so many vectors were inserted, or any were removed. */
extern void drift_notice(SideIndex *side, int64 inserted);

/* For a worker: by the bound, and then by a count, which also tightens the bound. */
extern bool drift_may_be_due(SideIndex *side);
extern bool drift_is_due(SideIndex *side);

#endif /* PUSHIDX_AM_DRIFT_H */
