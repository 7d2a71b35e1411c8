/*
 * publication.c
 *	  Keeping a watch and a publication from making a table's UPDATE and DELETE fail.
 *
 * A transaction that changes a table and one that changes a publication cannot see each other, so
 * each checks again when it is about to commit.  A lock then makes one of them wait for the other's
 * commit.  Nobody waits for a table while holding that lock, so migrations do not deadlock on it.
 */
#include "postgres.h"

#include <limits.h>

#include "access/relation.h"
#include "catalog/pg_publication.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/memutils.h"

#include "base/compat.h"
#include "live/watch/identity.h"
#include "live/watch/mark.h"
#include "live/watch/publication.h"

/* What this transaction must check again.  The list is in TopTransactionContext. */
static struct
{
	List *relids;
	bool all_watched;
	bool changed_table;
	bool changed_publication;
} pending;

/* This asks what the executor does before each UPDATE and DELETE. */
bool
publication_allows_writes(Relation rel)
{
	PublicationDesc desc;

	RelationBuildPublicationDesc(rel, &desc);
	if (!desc.rf_valid_for_update || !desc.rf_valid_for_delete ||
		!compat_publications_allow_writes(rel))
		return false;
	return !(desc.pubactions.pubupdate || desc.pubactions.pubdelete) ||
		   rel->rd_rel->relkind == RELKIND_PARTITIONED_TABLE ||
		   rel->rd_rel->relreplident == REPLICA_IDENTITY_FULL ||
		   OidIsValid(RelationGetReplicaIndex(rel));
}

void
publication_check(Relation rel)
{
	if (rel->rd_rel->relreplident == REPLICA_IDENTITY_FULL && !publication_allows_writes(rel))
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
						errmsg("a publication leaves out columns of table \"%s\"",
							   RelationGetRelationName(rel)),
						errdetail("A watch gives it REPLICA IDENTITY FULL, and then UPDATE and "
								  "DELETE on it would fail."),
						errhint("Publish it with no column list and with any generated columns, "
								"publish only its inserts, or do not watch it.")));
}

static List *
sort_distinct(List *relids)
{
	list_sort(relids, list_oid_cmp);
	list_deduplicate_oid(relids);
	return relids;
}

/* The covered tables among these and their partitions, each once. */
static List *
list_covered(const List *relids)
{
	List *covered = NIL;
	ListCell *cell;

	foreach(cell, sort_distinct(list_copy(relids)))
		covered = list_concat(covered, identity_list_covered(lfirst_oid(cell)));
	return sort_distinct(covered);
}

/* Check the tables that can be opened at once.  Returns one of the others, if there are any. */
static Oid
check_without_waiting(const List *relids)
{
	Oid locked = InvalidOid;
	ListCell *cell;

	foreach(cell, relids)
	{
		Oid relid = lfirst_oid(cell);
		Relation rel;

		CHECK_FOR_INTERRUPTS();
		if (!ConditionalLockRelationOid(relid, AccessShareLock))
		{
			locked = relid;
			continue;
		}
		if ((rel = try_relation_open(relid, NoLock)) != NULL)
		{
			publication_check(rel);
			relation_close(rel, NoLock);
		}
		UnlockRelationOid(relid, AccessShareLock);
	}
	return locked;
}

static void
remember(const List *relids)
{
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);

	pending.relids = list_concat(pending.relids, relids);
	MemoryContextSwitchTo(caller);
}

/* Whoever goes on to watch one of the other tables must wait for our lock on it. */
void
publication_follow_tables(List *relids)
{
	List *covered = list_covered(relids);

	if (covered == NIL)
		return;
	(void) check_without_waiting(covered);
	remember(relids);
	pending.changed_table = true;
}

void
publication_follow_members(List *relids)
{
	if (relids == NIL)
		return;
	(void) check_without_waiting(list_covered(relids));
	remember(relids);
	pending.changed_publication = true;
}

void
publication_follow_all(void)
{
	(void) check_without_waiting(list_covered(mark_list_watched(INT_MAX)));
	pending.all_watched = pending.changed_publication = true;
}

/* The modes of the two sides conflict with each other, and neither with itself. */
static LOCKMODE
choose_lock_mode(void)
{
	if (!pending.changed_publication)
		return pending.changed_table ? ShareLock : NoLock;
	return pending.changed_table ? ShareRowExclusiveLock : RowExclusiveLock;
}

void
publication_check_again(void)
{
	LOCKMODE mode = choose_lock_mode();

	while (mode != NoLock)
	{
		List *watched;
		Oid locked;

		LockDatabaseObject(PublicationRelationId, InvalidOid, 0, mode);
		watched = pending.all_watched ? mark_list_watched(INT_MAX) : NIL;
		locked = check_without_waiting(list_covered(list_concat(watched, pending.relids)));
		if (!OidIsValid(locked))
			return;
		UnlockDatabaseObject(PublicationRelationId, InvalidOid, 0, mode);
		LockRelationOid(locked, AccessShareLock);
		UnlockRelationOid(locked, AccessShareLock);
	}
}

void
publication_forget(void)
{
	memset(&pending, 0, sizeof(pending));
}
