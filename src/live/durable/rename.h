/*
 * rename.h
 *	  Following the renames of columns that stored subscriptions name.
 *
 * They are logged rather than applied, so that DDL never holds a row that the applier needs.
 * Each takes a subscription id, which says what was made before it.
 */
#ifndef PUSHIDX_DURABLE_RENAME_H
#define PUSHIDX_DURABLE_RENAME_H

#include "nodes/pg_list.h"

/* A column of a watched table has been renamed. */
extern void rename_record(Oid relid, const char *from, const char *to);

/* Those after a subscription was made, in order.  "until" is lowered to the first one's id. */
extern List *rename_list_since(int64 subscription, int64 *until);
extern const char *rename_follow(List *renames, Oid relid, const char *name);

#endif /* PUSHIDX_DURABLE_RENAME_H */
