/*
 * refresh.h
 *	  Doing one task of a batch: acting as its subscriber, keeping its events, and judging errors.
 */
#ifndef PUSHIDX_QUERY_REFRESH_H
#define PUSHIDX_QUERY_REFRESH_H

#include "live/query/batch.h"
#include "live/query/statement.h"

typedef struct Refresh Refresh;

/*
 * What a task does: rerun_query() or catchup_filter().  It is called as the subscriber, with the
 * subscriber's claims in force and the sandbox's clock running.
 */
typedef void (*RefreshBody)(Refresh *refresh);

/* The state of refresh_task(). */
struct Refresh
{
	const Batch *batch;
	Task *task;
	const LiveQuery *query;
	const Baseline *held; /* NULL if no member holds rows, or for a filter */
	SelectSource source;
	int timeout;	  /* in milliseconds */
	RunResult result; /* unless an error is raised */
	RefreshBody body;
	int level; /* from claims_assume() */
	Statement *statement;
	Execution execution;

	/* What an error at this point means. */
	EventCause cause;  /* of the "end", if the error does not tell */
	bool counting;	   /* is it the counter's, rather than the query's? */
	bool is_comparing; /* may it come from a filter's old predicate or its history? */
	bool is_per_row;   /* is the clock timing single rows, rather than the task? */

	/* Where the events go, and for whom the next ones are. */
	StringInfoData records;
	FILE *file; /* the spool's, once there is one */
	int64 *ids;
	int nids;
};

extern bool refresh_suits_process(const Task *task);
extern void refresh_task(const Batch *batch, Task *task, RefreshBody body);
extern List *refresh_merge_settings(List *names, List *more);

/* For a body. */
extern void refresh_report_change(Refresh *refresh, TermsPart part);
extern bool refresh_reads_more(Refresh *refresh, List *names);
extern bool refresh_check_run(Refresh *refresh);
extern void refresh_resign_claims(const Refresh *refresh);
extern void refresh_add_event(Event *event, void *arg);
extern void refresh_end_events(Refresh *refresh);

#endif /* PUSHIDX_QUERY_REFRESH_H */
