/*
 * row_key.h
 *	  Choosing the columns by which events name a table's rows.
 *
 * A table's "key" is its primary key.  Without one, it is the columns of a plain unique index: one
 * that is valid, is not deferrable, has no expression or predicate, and is on NOT NULL columns.
 *
 * Clients keep their rows by the key, so among several such indexes the choice must outlast a new
 * index, a REINDEX and a dump.  watch() therefore records the key's columns as the arguments of
 * the watch's trigger (see live/watch/mark.h), and those are preferred for as long as they have
 * such an index.  Otherwise the index with the fewest columns is taken, and among those the one
 * whose columns come first in the table.
 *
 * These functions lock no user's table, and work under a historic snapshot.
 */
#ifndef PUSHIDX_CATALOG_ROW_KEY_H
#define PUSHIDX_CATALOG_ROW_KEY_H

#include "nodes/pg_list.h"

/* The name of the function whose trigger records a watch. */
#define WATCH_FUNCTION "mark_watch"

/* A unique index that has no expression or predicate. */
typedef struct RowKey
{
	Oid index; /* invalid if the table has no key */
	bool is_primary;
	Oid deferrable_in; /* the table or partition in which it is deferrable, if there is one */
	List *columns;	   /* attnums, in the index's order for a primary key and otherwise ascending */
} RowKey;

extern RowKey row_key_find(Oid relid);
extern List *row_key_recorded_names(Oid relid);

#endif /* PUSHIDX_CATALOG_ROW_KEY_H */
