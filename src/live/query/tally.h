/*
 * tally.h
 *	  Getting a counter's partials from its table or from row changes, and its result from those.
 *
 * These functions run as those of statement.h do.  An error from them says nothing about the query
 * itself, and must not reach the subscriber: the caller falls back on running the query.
 */
#ifndef PUSHIDX_QUERY_TALLY_H
#define PUSHIDX_QUERY_TALLY_H

#include "live/query/batch.h"
#include "live/query/counter.h"

extern StringInfo tally_seed(const Statement *statement, List *params, Execution *execution);
extern StringInfo tally_advance(const Statement *statement, List *params, const Tally *tally,
								const SharedBytes rows[NUM_VERSIONS], Execution *execution);

#endif /* PUSHIDX_QUERY_TALLY_H */
