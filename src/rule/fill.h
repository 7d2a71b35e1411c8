/*
 * fill.h
 *	  Filling a rule's empty table in bulk.  The caller meets the conditions in statements.h.
 */
#ifndef PUSHIDX_RULE_FILL_H
#define PUSHIDX_RULE_FILL_H

#include "rule/rule.h"
#include "shmem/database.h"

extern bool fill_table(Rule *rule, RuleClaim *worker, int64 rows);

#endif /* PUSHIDX_RULE_FILL_H */
