/*
 * advice.h
 *	  Which indexes a rule's upkeep needs, and whether they are there.
 */
#ifndef PUSHIDX_RULE_ADVICE_H
#define PUSHIDX_RULE_ADVICE_H

#include "rule/definition.h"
#include "rule/rule.h"

/* Raise a NOTICE for each side that a change to the other would have to scan. */
extern void advice_give(const Rule *rule, const Definition *definition);

#endif /* PUSHIDX_RULE_ADVICE_H */
