/*
 * mark.h
 *	  The triggers that record a table's watch, and the replica identity that it had before.
 *
 * pg_dump dumps a table's triggers with the table, so each of these two facts is stored as a
 * trigger, called a mark.  A mark is recognised by its function, whatever its name and whether or
 * not it is enabled.  It fires only on TRUNCATE, and then does nothing.
 *
 * These functions read the present catalogs at any isolation level, and need a transaction.  Only
 * those that add and remove marks wait for a lock on the table.
 */
#ifndef PUSHIDX_WATCH_MARK_H
#define PUSHIDX_WATCH_MARK_H

#include "nodes/pg_list.h"

typedef enum MarkKind
{
	MARK_WATCH,	  /* the table is watched; see live/catalog/row_key.h for its arguments */
	MARK_IDENTITY /* saves the replica identity that the table had before */
} MarkKind;

/* A table's REPLICA IDENTITY setting. */
typedef struct ReplicaIdentity
{
	char kind;	 /* as in pg_class.relreplident */
	char *index; /* the index's name, for REPLICA_IDENTITY_INDEX */
} ReplicaIdentity;

/* A mark, as read from its row of pg_trigger. */
typedef struct Mark
{
	MarkKind kind;
	Oid trigger;
	Oid relid;
	ReplicaIdentity identity; /* what a MARK_IDENTITY has saved */
	int16 trigger_type;		  /* pg_trigger.tgtype */
} Mark;

extern Mark *mark_find(Oid relid, MarkKind kind);
extern bool mark_has_watch(Oid relid);
extern Mark *mark_of_trigger(Oid trigger);
extern List *mark_list_watched(int limit);
extern void mark_add_watch(Oid relid);
extern void mark_record_key(Oid relid, List *columns);
extern void mark_rename_column(Oid relid, const char *from, char *to);
extern void mark_add_identity(Oid relid, ReplicaIdentity identity);
extern bool mark_remove(Oid relid, MarkKind kind);
extern Mark *mark_admit(Oid trigger);
extern void mark_require_owner(Oid relid);

#endif /* PUSHIDX_WATCH_MARK_H */
