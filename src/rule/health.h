/*
 * health.h
 *	  Checking that a rule can still be kept up to date.
 */
#ifndef PUSHIDX_RULE_HEALTH_H
#define PUSHIDX_RULE_HEALTH_H

#include "rule/rule.h"

extern char *health_check(const Rule *rule);
extern void health_fail(const char *reason) __attribute__((noreturn));

#endif /* PUSHIDX_RULE_HEALTH_H */
