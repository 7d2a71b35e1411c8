/*
 * advice.h
 *	  Telling a rule's creator which indexes the rule needs.
 */
#ifndef PUSHIDX_RULE_ADVICE_H
#define PUSHIDX_RULE_ADVICE_H

#include "rule/definition.h"
#include "rule/rule.h"

extern void advice_give(const Rule *rule, const Definition *definition);

#endif /* PUSHIDX_RULE_ADVICE_H */
