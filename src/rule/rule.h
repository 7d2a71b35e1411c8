/*
 * rule.h
 *	  A rule's record.
 *
 * Records are read as of now.  Whoever changes one holds RULE_LOCK on the rule's definition.
 */
#ifndef PUSHIDX_RULE_RULE_H
#define PUSHIDX_RULE_RULE_H

#include "datatype/timestamp.h"
#include "storage/lockdefs.h"

#include "base/sqlcall.h"

#define RULE_LOCK ShareUpdateExclusiveLock

typedef struct Rule
{
	int64 channel; /* its durable id; each rebuild_rule() brings a new one */
	char *name;
	Oid tbl;
	Oid definition; /* these three are invalid once they have been dropped */
	Oid src;
	Oid dst;
	int top_k; /* zero for none */
	bool approximate;
	int64 max_pairs;
	int depth; /* one more than that of the rules it reads */
	Datum subscriptions;
	int64 seq;	 /* of the last event that its table reflects; zero before the first */
	char *stamp; /* rule_health's, at its last rebuild */
	int64 pairs;
	TimestampTz rebuilt_at;
	char *last_error; /* NULL unless it has failed */
} Rule;

extern List *rule_list(void);
extern Rule *rule_find(int64 channel);
extern void rule_save(const Rule *rule);
extern void rule_erase(const Rule *rule);
extern void rule_drop_channel(const Rule *rule);

extern Oid rule_owner(const Rule *rule);
extern void rule_check_size(const Rule *rule, int64 pairs);

#endif /* PUSHIDX_RULE_RULE_H */
