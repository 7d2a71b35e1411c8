/*
 * publication.c
 *	  Keeping a watch and a publication from together making a table's UPDATE and DELETE fail.
 *
 * This runs in the session that does the DDL.  A transaction that changes a table and one that
 * changes a publication cannot see each other's work, so each checks again just before it commits.
 * For that check it takes a lock that makes the later of the two wait for the other's commit.  No
 * process waits for a table while it holds that lock, so migrations do not deadlock on it.
 */
#include "postgres.h"

#include <limits.h>

#include "access/relation.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/memutils.h"

#include "base/compat.h"
#include "live/watch/coverage.h"
#include "live/watch/mark.h"
#include "live/watch/publication.h"

/* What this transaction must check again.  The list is in TopTransactionContext. */
static struct
{
	List *relids;		/* these tables and their partitions */
	bool all_watched;	/* and every watched table */
	bool changed_table; /* these two decide the mode of the lock */
	bool changed_publication;
} pending;

/* Do a table's publications allow UPDATE and DELETE?  The executor makes the same test. */
bool
publication_allows_writes(Relation rel)
{
	PublicationDesc desc;

	RelationBuildPublicationDesc(rel, &desc);
	if (!desc.rf_valid_for_update || !desc.rf_valid_for_delete || !compat_publishes_identity(&desc))
		return false;
	return !(desc.pubactions.pubupdate || desc.pubactions.pubdelete) ||
		   rel->rd_rel->relkind == RELKIND_PARTITIONED_TABLE ||
		   rel->rd_rel->relreplident == REPLICA_IDENTITY_FULL ||
		   OidIsValid(RelationGetReplicaIndex(rel));
}

/* Raise an error if the table has REPLICA IDENTITY FULL, and its publications make writes fail. */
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

/* Returns the covered tables among these and their partitions, without duplicates. */
static List *
list_covered(const List *relids)
{
	List *covered = NIL;

	foreach_oid(relid, sort_distinct(list_copy(relids)))
		covered = list_concat(covered, coverage_list_tables(relid));
	return sort_distinct(covered);
}

/*
 * Check each of the tables that can be locked without waiting.  Returns one of the others, or
 * InvalidOid if all were checked.
 */
static Oid
check_without_waiting(const List *relids)
{
	Oid locked = InvalidOid;

	foreach_oid(relid, relids)
	{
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

/* Add tables to those that publication_check_again() checks. */
static void
remember(const List *relids)
{
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);

	pending.relids = list_concat(pending.relids, relids);
	MemoryContextSwitchTo(caller);
}

/*
 * Check tables that have just been altered or watched, and remember them for the check before the
 * commit.  If no watch covers any of them or their partitions, nothing need be remembered: a later
 * watch() must wait for our lock, and then checks for itself.
 */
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

/* Check and remember tables that have just been added to a publication. */
void
publication_follow_members(List *relids)
{
	if (relids == NIL)
		return;
	(void) check_without_waiting(list_covered(relids));
	remember(relids);
	pending.changed_publication = true;
}

/*
 * Check every watched table, now and before the commit, because a publication has changed in a way
 * that may affect any table.
 */
void
publication_follow_all(void)
{
	(void) check_without_waiting(list_covered(mark_list_watched(INT_MAX)));
	pending.all_watched = pending.changed_publication = true;
}

/*
 * Returns the lock mode for the check before the commit, or NoLock if there is nothing to check.
 * The mode for changing tables conflicts with the mode for changing publications, and neither
 * conflicts with itself.
 */
static LOCKMODE
choose_lock_mode(void)
{
	if (!pending.changed_publication)
		return pending.changed_table ? ShareLock : NoLock;
	return pending.changed_table ? ShareRowExclusiveLock : RowExclusiveLock;
}

/*
 * Check the remembered tables again, just before a commit or PREPARE TRANSACTION, under the lock
 * that this file's top describes.  That lock is kept until the transaction ends.  If another
 * transaction has locked one of the tables, release our lock, wait for the table, and start over.
 */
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

/* Forget the remembered tables, when the transaction has ended or has been prepared. */
void
publication_forget(void)
{
	memset(&pending, 0, sizeof(pending));
}
