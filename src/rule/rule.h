/*
 * rule.h
 *	  A rule's record, which is a row of pushidx.rule_records.
 *
 * Records are read as they are now, whatever the transaction's snapshot.  Whoever changes one holds
 * RULE_LOCK on the rule's definition view.
 */
#ifndef PUSHIDX_RULE_RULE_H
#define PUSHIDX_RULE_RULE_H

#include "datatype/timestamp.h"
#include "storage/lockdefs.h"

#include "base/sqlcall.h"

#define RULE_LOCK ShareUpdateExclusiveLock

/* A local copy of a record. */
typedef struct Rule
{
	int64 channel; /* its channel's durable id; rebuild_rule() changes it */
	char *name;
	Oid tbl;		/* the table of pairs */
	Oid definition; /* the view; this, src and dst are invalid once dropped */
	Oid src;
	Oid dst;
	int top_k; /* zero for none */
	bool approximate;
	int64 max_pairs;
	int depth;				/* 1 + the greatest depth of a rule whose table it reads */
	Datum subscriptions;	/* their ids, as a bigint[] */
	int64 seq;				/* of the last event that its table reflects; zero before the first */
	char *digest;			/* as of the last rebuild, or NULL; see health.c */
	int64 pairs;			/* the number of rows in its table */
	TimestampTz rebuilt_at; /* zero before the first build */
	char *last_error;		/* NULL unless it has failed */
} Rule;

extern List *rule_list(void);
extern Rule *rule_find(int64 channel);
extern void rule_save(const Rule *rule);
extern void rule_erase(const Rule *rule);
extern void rule_drop_channel(const Rule *rule);

extern Oid rule_owner(const Rule *rule);
extern void rule_check_size(const Rule *rule, int64 pairs);

#endif /* PUSHIDX_RULE_RULE_H */
