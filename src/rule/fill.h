/*
 * fill.h
 *	  Filling a rule's empty table in bulk.
 */
#ifndef PUSHIDX_RULE_FILL_H
#define PUSHIDX_RULE_FILL_H

#include "rule/rule.h"
#include "shmem/database.h"

/*
 * The caller is as statements.h says, and src has about "rows" rows.  Returns false, having done
 * nothing, if the table has been given something that only INSERT would heed.
 */
extern bool fill_table(Rule *rule, RuleDesk *desk, int64 rows);

#endif /* PUSHIDX_RULE_FILL_H */
