/*
 * refresh.h
 *	  Putting a rule's table right, for some keys or for all.
 *
 * The caller is as statements.h says.  Both keep rule->pairs true, and write only differences.
 */
#ifndef PUSHIDX_RULE_REFRESH_H
#define PUSHIDX_RULE_REFRESH_H

#include "rule/statements.h"
#include "shmem/database.h"

/* The table may have too many pairs for a while; rule_check_size() is for the end. */
extern void refresh_keys(Rule *rule, RuleKeys keys);
extern void refresh_all(Rule *rule, RuleDesk *desk);

/* Does src have more rows than this? */
extern bool refresh_src_exceeds(const Rule *rule, int64 rows);

#endif /* PUSHIDX_RULE_REFRESH_H */
