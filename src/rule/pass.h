/*
 * pass.h
 *	  One pass over a rule: from its channel's events to its table, in the caller's transaction.
 */
#ifndef PUSHIDX_RULE_PASS_H
#define PUSHIDX_RULE_PASS_H

#include "rule/rule.h"
#include "shmem/database.h"

/* Lock it without waiting, and read its record again.  False if it is to be tried later. */
extern bool pass_lock(Rule **rule);

/* An error leaves the rule to be failed by the caller.  It does nothing if
 * function_cache_is_stale(). */
extern void pass_run(Rule *rule, RuleDesk *desk);

/* Once a pass has been undone by an error: raises a serialization failure if DDL may be why. */
extern void pass_reconsider(const Rule *rule);

#endif /* PUSHIDX_RULE_PASS_H */
