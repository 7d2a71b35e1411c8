/*
 * fill.h
 *	  Filling a rule's empty table in bulk.
 */
#ifndef PUSHIDX_FILL_H
#define PUSHIDX_FILL_H

#include "base/database.h"
#include "rule/rule.h"

/*
 * The caller is as statements.h says, and src has about "rows" rows.  Returns false, having done
 * nothing, if the table has been given something that only INSERT would heed.
 */
extern bool fill_table(Rule *rule, RuleDesk *desk, int64 rows);

#endif /* PUSHIDX_FILL_H */
