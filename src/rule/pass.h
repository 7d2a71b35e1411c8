/*
 * pass.h
 *	  One pass over a rule: from its channel's events to its table, in the caller's transaction.
 */
#ifndef PUSHIDX_RULE_PASS_H
#define PUSHIDX_RULE_PASS_H

#include "rule/rule.h"
#include "shmem/database.h"

extern bool pass_lock(Rule **rule);
extern void pass_run(Rule *rule, RuleClaim *worker);
extern void pass_reconsider(const Rule *rule);

#endif /* PUSHIDX_RULE_PASS_H */
