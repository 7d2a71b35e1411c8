/*
 * refresh.h
 *	  Bringing a rule's table up to date, for some keys or for all.
 *
 * The caller meets the conditions in statements.h.  A refresh writes only the differences, and
 * keeps rule->pairs equal to the number of rows in the table.
 */
#ifndef PUSHIDX_RULE_REFRESH_H
#define PUSHIDX_RULE_REFRESH_H

#include "rule/statements.h"
#include "shmem/database.h"

extern void refresh_keys(Rule *rule, RuleKeys keys);
extern void refresh_all(Rule *rule, RuleClaim *worker);
extern bool refresh_src_exceeds(const Rule *rule, int64 rows);

#endif /* PUSHIDX_RULE_REFRESH_H */
