/*
 * rename.h
 *	  Following the renames of columns that stored subscriptions name.
 *
 * Renames are logged in durable_renames, and the subscriptions' rows are left alone, so that DDL
 * never locks a row that the channel writer needs.  Each rename takes its id from the same series
 * as subscriptions do, so it applies to exactly the subscriptions with lower ids.
 */
#ifndef PUSHIDX_DURABLE_RENAME_H
#define PUSHIDX_DURABLE_RENAME_H

#include "nodes/pg_list.h"

extern void rename_record(Oid relid, const char *from, const char *to);
extern List *rename_list_since(int64 subscription, int64 *until);
extern const char *rename_follow(List *renames, Oid relid, const char *name);

#endif /* PUSHIDX_DURABLE_RENAME_H */
