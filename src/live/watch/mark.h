/*
 * mark.h
 *	  The triggers that record a table's watch, and the replica identity that it had before.
 *
 * What pg_dump is to carry with a table must hang on the table, so each of these facts is a
 * trigger, called a mark.  A mark is known by its function, whatever its name and whether or not
 * it is enabled.  It fires only on TRUNCATE, and then does nothing.
 *
 * These functions read the present catalogs at any isolation level.  None waits for a lock, except
 * those that add and remove marks.
 */
#ifndef PUSHIDX_WATCH_MARK_H
#define PUSHIDX_WATCH_MARK_H

#include "nodes/pg_list.h"

typedef enum MarkKind
{
	MARK_WATCH,
	MARK_IDENTITY
} MarkKind;

typedef struct ReplicaIdentity
{
	char kind;	 /* as in pg_class.relreplident */
	char *index; /* the index's name, for that kind */
} ReplicaIdentity;

typedef struct Mark
{
	MarkKind kind;
	Oid trigger;
	Oid relid;
	ReplicaIdentity identity; /* what a MARK_IDENTITY has saved */
} Mark;

/* Both return NULL if there is no such mark. */
extern Mark *mark_find(Oid relid, MarkKind kind);
extern Mark *mark_of_trigger(Oid trigger);

/* The OIDs of the tables that have a MARK_WATCH, up to a limit. */
extern List *mark_list_watched(int limit);

/* Adding a mark keeps no reader or writer of the table waiting. */
extern void mark_add_watch(Oid relid);
extern void mark_add_identity(Oid relid, ReplicaIdentity identity);

/* Returns whether there was one. */
extern bool mark_remove(Oid relid, MarkKind kind);

/*
 * CREATE TRIGGER has just written this trigger.  Returns its mark, if it is one, or raises an error
 * if the user may not make it.
 */
extern Mark *mark_admit(Oid trigger);

/* Raises an error unless the current user may add and remove this table's marks. */
extern void mark_require_owner(Oid relid);

#endif /* PUSHIDX_WATCH_MARK_H */
