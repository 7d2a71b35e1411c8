/*
 * scheduler.h
 *	  Which rules are due, and which workers see to them.
 *
 * A rule's channel has a Request, Channel.rule_pass.  It is raised when events are stored, when the
 * catalogs change, and by sync(), and it is completed by a pass that began afterwards.
 *
 * A worker claims a rule by filling in its entry of Database.rule_claims.  Normally the first rule
 * worker does every pass.  When a pass has run for a while, the worker marks its entry slow, and
 * rules that are due go to the next rule worker, which is started for them.
 */
#ifndef PUSHIDX_RULE_SCHEDULER_H
#define PUSHIDX_RULE_SCHEDULER_H

#include "nodes/pg_list.h"

#include "shmem/job.h"

/* For the processes that request, await or cancel passes. */
extern void scheduler_review(void);
extern void scheduler_request_worker(void);
extern int scheduler_longest_chain(void);
extern bool scheduler_await_passes(TimestampTz deadline);
extern void scheduler_cancel_pass(int64 channel);

/* For rule workers. */
extern List *scheduler_list_due(void);
extern uint64 scheduler_claim(RuleClaim *worker, int64 id);
extern void scheduler_release(RuleClaim *worker, uint64 completed);

#endif /* PUSHIDX_RULE_SCHEDULER_H */
