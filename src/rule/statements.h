/*
 * statements.h
 *	  Running the statements of a rule's upkeep, which pushidx.rule_statements() writes.
 *
 * The caller is connected to SPI, has locked the rule's tables, and is its owner.  Text and plans
 * are kept between passes, until the catalogs change or the tables may have grown.
 */
#ifndef PUSHIDX_RULE_STATEMENTS_H
#define PUSHIDX_RULE_STATEMENTS_H

#include "tcop/dest.h"
#include "utils/portal.h"

#include "rule/rule.h"

typedef enum RuleStatement
{
	REFRESH_SRC,	/* put the src rows' pairs right; gives how many they have, and the gain */
	REFRESH_DST,	/* the same for the dst rows, in a rule with no top_k */
	LIST_AFFECTED,	/* with top_k: the src rows, and those whose pairs the dst rows may change */
	LIST_SRC,		/* every src row */
	LIST_PAIRS,		/* every pair, as the table should have it */
	REMOVE_ORPHANS, /* remove the pairs whose src row is gone */
	COUNT_SRC,
	COUNT_PAIRS,
	INDEX_PAIRS, /* index them by dst, unless they are */
	PREMISES	 /* not a statement; see statements_premises() */
} RuleStatement;

#define NUM_STATEMENTS (PREMISES + 1)

/* Lists of keys, as the json Datums of events. */
typedef struct RuleKeys
{
	List *src;
	List *dst;
} RuleKeys;

/* Forget those that may be out of date.  A pass calls this before it checks the rule's health. */
extern void statements_expire(void);
extern void statements_forget(const Rule *rule);

/* A text that changes with whatever they assume and their tables' locks do not hold still. */
extern const char *statements_premises(const Rule *rule);

/* Each has a snapshot of its own.  The first leaves its result to SPI. */
extern void statement_run(const Rule *rule, RuleStatement statement, RuleKeys keys, int64 limit);
extern Portal statement_open(const Rule *rule, RuleStatement statement, RuleKeys keys);

/* For one that takes neither keys nor a limit. */
extern void statement_send(const Rule *rule, RuleStatement statement, DestReceiver *receiver);

#endif /* PUSHIDX_RULE_STATEMENTS_H */
