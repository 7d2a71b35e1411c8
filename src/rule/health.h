/*
 * health.h
 *	  Whether a rule can go on, as the view pushidx.rule_health has it.
 */
#ifndef PUSHIDX_RULE_HEALTH_H
#define PUSHIDX_RULE_HEALTH_H

#include "rule/rule.h"

/* Returns its stamp, or raises its problem as an error.  The caller is connected to SPI. */
extern char *health_check(const Rule *rule);

/* Raise the error that fails a rule. */
extern void health_fail(const char *reason) __attribute__((noreturn));

#endif /* PUSHIDX_RULE_HEALTH_H */
