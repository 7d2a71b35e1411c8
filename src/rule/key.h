/*
 * key.h
 *	  The keys of a rule's two tables.
 */
#ifndef PUSHIDX_RULE_KEY_H
#define PUSHIDX_RULE_KEY_H

#include "nodes/pg_list.h"

extern List *key_columns(Oid relid);

#endif /* PUSHIDX_RULE_KEY_H */
