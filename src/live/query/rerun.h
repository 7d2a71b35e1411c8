/*
 * rerun.h
 *	  The body of a task for a live query: running it again, and comparing with its baseline.
 */
#ifndef PUSHIDX_QUERY_RERUN_H
#define PUSHIDX_QUERY_RERUN_H

#include "live/query/refresh.h"

extern void rerun_query(Refresh *refresh);

#endif /* PUSHIDX_QUERY_RERUN_H */
