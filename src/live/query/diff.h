/*
 * diff.h
 *	  Comparing a query's result with what its subscribers hold.
 *
 * This runs as the subscriber and in the sandbox, since printing a row can run users' code.  The
 * settings that affect printing must be pinned.
 */
#ifndef PUSHIDX_QUERY_DIFF_H
#define PUSHIDX_QUERY_DIFF_H

#include "live/channel/event.h"
#include "live/query/statement.h"
#include "live/subscription/baseline.h"

typedef struct Diff Diff;

/* Called for each event of a difference.  It has no ids and no position yet. */
typedef void (*DiffSink)(Event *event, void *arg);

extern Diff *diff_compute(const Statement *statement, const Execution *execution,
						  const Baseline *old);
extern StringInfo diff_baseline(const Diff *diff);
extern void diff_send_changes(Diff *diff, DiffSink sink, void *arg);
extern void diff_send_rows(Diff *diff, DiffSink sink, void *arg);

#endif /* PUSHIDX_QUERY_DIFF_H */
