/*
 * scheduler.h
 *	  Which rules are due, and which workers see to them.
 *
 * A rule's channel carries a demand, which is raised when events are stored, when the catalogs
 * change, and by sync().  It is met by a pass that began after it.
 *
 * One worker normally does every pass.  When a pass has taken a while its desk is marked slow,
 * and rules that are due go to the next worker of the pool, which is started for them.
 */
#ifndef PUSHIDX_RULE_SCHEDULER_H
#define PUSHIDX_RULE_SCHEDULER_H

#include "shmem/job.h"
#include "nodes/pg_list.h"

/* For the decoder: have every rule looked at if the catalogs have changed, or rules were restored.
 */
extern void scheduler_review(void);

/* For the applier, after each round: call a worker if one is needed. */
extern void scheduler_tend(void);

/* For sync(), once channels are stored.  On false, "late" is the job that was not done in time. */
extern bool scheduler_await(TimestampTz deadline, Job *late);

/* The durable ids of the channels that are due and have no worker. */
extern List *scheduler_list_due(void);

/* Returns the demand that the pass will meet, or zero if the rule is not to be had. */
extern uint64 scheduler_claim(RuleDesk *desk, int64 channel);
extern void scheduler_release(RuleDesk *desk, uint64 met);

/* Have the worker that is busy with a rule, if one is, give its pass up. */
extern void scheduler_call_off(int64 channel);

#endif /* PUSHIDX_RULE_SCHEDULER_H */
