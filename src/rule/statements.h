/*
 * statements.h
 *	  Running the SQL statements that keep a rule's table up to date.
 *
 * pushidx_internal.rule_statements() writes them.  The caller is a rule worker that is connected to
 * SPI, has locked the rule's tables, and acts as the rule's owner.  Each statement takes a snapshot
 * of its own.  Texts and plans are kept between passes, until the catalogs change or the tables may
 * have grown.
 */
#ifndef PUSHIDX_RULE_STATEMENTS_H
#define PUSHIDX_RULE_STATEMENTS_H

#include "tcop/dest.h"
#include "utils/portal.h"

#include "rule/rule.h"

/* The statements, in the order in which rule_statements() returns them. */
typedef enum RuleStatement
{
	REFRESH_SRC,	/* update src rows' pairs; gives their count, and the net change */
	REFRESH_DST,	/* the same for the dst rows, in a rule with no top_k */
	LIST_AFFECTED,	/* with top_k: the src rows, and those whose pairs the dst rows may change */
	LIST_SRC,		/* every src row */
	LIST_PAIRS,		/* every pair that the table should have */
	REMOVE_ORPHANS, /* remove the pairs whose src row is gone */
	COUNT_SRC,
	COUNT_PAIRS,
	INDEX_PAIRS, /* create the table's index on dst, unless it exists */
	PREMISES	 /* not a statement; see statements_premises() */
} RuleStatement;

#define NUM_STATEMENTS (PREMISES + 1)

/* The keys of changed rows, as Lists of the json values in their events. */
typedef struct RuleKeys
{
	List *src;
	List *dst;
} RuleKeys;

extern void statements_expire(void);
extern void statements_forget(const Rule *rule);
extern const char *statements_premises(const Rule *rule);
extern void statement_run(const Rule *rule, RuleStatement statement, RuleKeys keys, int64 limit);
extern Portal statement_open(const Rule *rule, RuleStatement statement, RuleKeys keys);
extern void statement_send(const Rule *rule, RuleStatement statement, DestReceiver *receiver);

#endif /* PUSHIDX_RULE_STATEMENTS_H */
