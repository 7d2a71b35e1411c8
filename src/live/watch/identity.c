/*
 * identity.c
 *	  Giving watched tables REPLICA IDENTITY FULL, and putting back the identity that they had.
 *
 * This runs in the session that calls watch() or unwatch(), or that runs DDL.  identity_claim() and
 * identity_release() lock each table before they look at its marks and its partitions.  So if two
 * transactions work on one partition tree, the second sees what the first has done.
 */
#include "postgres.h"

#include "access/relation.h"
#include "access/xact.h"
#include "commands/event_trigger.h"
#include "commands/tablecmds.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/lsyscache.h"

#include "base/compat.h"
#include "base/sqlcall.h"
#include "live/watch/coverage.h"
#include "live/watch/identity.h"
#include "live/watch/mark.h"
#include "live/watch/publication.h"

/*
 * Open and lock a table.  Returns NULL if it has been dropped, or is a foreign table, which has no
 * replica identity.
 */
static Relation
open_for_identity(Oid relid, LOCKMODE mode)
{
	Relation rel = try_relation_open(relid, mode);

	if (rel == NULL || rel->rd_rel->relkind != RELKIND_FOREIGN_TABLE)
		return rel;
	relation_close(rel, mode);
	return NULL;
}

/* Returns the replica identity that a table has now. */
static ReplicaIdentity
get_identity(Relation rel)
{
	char kind = rel->rd_rel->relreplident;
	char *index = NULL;

	foreach_oid(candidate, kind == REPLICA_IDENTITY_INDEX ? RelationGetIndexList(rel) : NIL)
		if (get_index_isreplident(candidate))
			index = get_rel_name(candidate);
	return (ReplicaIdentity){kind, index};
}

/*
 * Run ALTER TABLE ...  REPLICA IDENTITY.  This acts as the table's owner, since a partition need
 * not belong to the owner of its parent.
 */
static void
set_identity(Relation rel, ReplicaIdentity identity)
{
	ReplicaIdentityStmt *definition = makeNode(ReplicaIdentityStmt);
	AlterTableCmd *command = makeNode(AlterTableCmd);
	Oid user;
	int context;

	Assert(CheckRelationLockedByMe(rel, AccessExclusiveLock, false));
	definition->identity_type = identity.kind;
	definition->name = identity.index;
	command->subtype = AT_ReplicaIdentity;
	command->def = (Node *) definition;

	/* If event triggers are collecting commands, they have no ALTER TABLE to add this one to. */
	EventTriggerInhibitCommandCollection();
	GetUserIdAndSecContext(&user, &context);
	SetUserIdAndSecContext(rel->rd_rel->relowner, context | SECURITY_LOCAL_USERID_CHANGE);
	AlterTableInternal(RelationGetRelid(rel), list_make1(command), false);
	SetUserIdAndSecContext(user, context);
	EventTriggerUndoInhibitCommandCollection();
	CommandCounterIncrement();
}

/*
 * Record a table's present replica identity in a mark, unless it is the default.  The caller holds
 * an AccessExclusiveLock on the table.
 */
static void
save_identity(Relation rel)
{
	Oid relid = RelationGetRelid(rel);
	ReplicaIdentity identity = get_identity(rel);

	(void) mark_remove(relid, MARK_IDENTITY);
	if (identity.kind != REPLICA_IDENTITY_DEFAULT)
		mark_add_identity(relid, identity);
	if (identity.kind == REPLICA_IDENTITY_INDEX)
		(void) OidFunctionCall1(sql_function("check_subscription"), ObjectIdGetDatum(relid));
}

/*
 * Give a table and its partitions REPLICA IDENTITY FULL, and save the identities that they had.
 * Returns whether any identity has changed.
 *
 * "was_covered" says that a watch covered the table before this call.  Each table gets an
 * AccessExclusiveLock, or only an AccessShareLock if it was covered already and still has REPLICA
 * IDENTITY FULL.
 */
bool
identity_claim(Oid relid, bool was_covered)
{
	Relation rel = open_for_identity(relid, was_covered ? AccessShareLock : AccessExclusiveLock);
	bool changed;

	if (rel == NULL)
		return false;
	was_covered |= mark_has_watch(relid);
	changed = rel->rd_rel->relreplident != REPLICA_IDENTITY_FULL;
	if (changed)
		LockRelationOid(relid, AccessExclusiveLock);
	if (changed || !was_covered)
		save_identity(rel);
	if (changed)
		set_identity(rel, (ReplicaIdentity){REPLICA_IDENTITY_FULL});
	relation_close(rel, NoLock);

	foreach_oid(partition, coverage_list_partitions(relid))
		changed |= identity_claim(partition, was_covered);
	return changed;
}

/* One of a table's indexes has been renamed.  If the saved identity names it, update the mark. */
void
identity_rename_index(Oid relid, const char *from, char *to)
{
	const Mark *mark = mark_find(relid, MARK_IDENTITY);

	if (mark == NULL || mark->identity.index == NULL || strcmp(mark->identity.index, from) != 0)
		return;

	/* The table may be unwatched while we wait. */
	LockRelationOid(relid, AccessExclusiveLock);
	if (mark_remove(relid, MARK_IDENTITY))
		mark_add_identity(relid, (ReplicaIdentity){REPLICA_IDENTITY_INDEX, to});
}

/* Does the table have an index of this name that REPLICA IDENTITY USING INDEX would accept? */
static bool
index_can_be_identity(Relation rel, const char *name)
{
	Oid oid = name != NULL ? get_relname_relid(name, RelationGetNamespace(rel)) : InvalidOid;
	Relation index;
	bool fit;

	if (!list_member_oid(RelationGetIndexList(rel), oid))
		return false;
	index = relation_open(oid, AccessShareLock);
	fit = index->rd_index->indisunique && index->rd_index->indimmediate &&
		  RelationGetIndexExpressions(index) == NIL && RelationGetIndexPredicate(index) == NIL;
	for (int i = 0; fit && i < index->rd_index->indnkeyatts; i++)
	{
		AttrNumber attnum = index->rd_index->indkey.values[i];

		fit = attnum > 0 && TupleDescAttr(RelationGetDescr(rel), attnum - 1)->attnotnull;
	}
	relation_close(index, NoLock);
	return fit;
}

/*
 * Returns the identity to put back on a table.  The mark that saves the identity is either on the
 * table or in "dropped", the Marks that this statement has dropped.  If the saved index has been
 * dropped or is no longer suitable, the result is the default identity.
 */
static ReplicaIdentity
find_saved(Relation rel, List *dropped)
{
	const Mark *mark = mark_find(RelationGetRelid(rel), MARK_IDENTITY);

	foreach_ptr(const Mark, other, dropped)
		if (other->kind == MARK_IDENTITY && other->relid == RelationGetRelid(rel))
			mark = other;
	if (mark != NULL && (mark->identity.kind == REPLICA_IDENTITY_FULL ||
						 mark->identity.kind == REPLICA_IDENTITY_NOTHING ||
						 (mark->identity.kind == REPLICA_IDENTITY_INDEX &&
						  index_can_be_identity(rel, mark->identity.index))))
		return mark->identity;
	return (ReplicaIdentity){REPLICA_IDENTITY_DEFAULT};
}

/*
 * Give a table its saved identity, unless that would make its UPDATE and DELETE fail: a publication
 * that was made during the watch may rely on REPLICA IDENTITY FULL.
 */
static void
put_back(Relation rel, ReplicaIdentity saved)
{
	bool was_writable = publication_allows_writes(rel);

	set_identity(rel, saved);
	if (!was_writable || publication_allows_writes(rel))
		return;
	set_identity(rel, (ReplicaIdentity){REPLICA_IDENTITY_FULL});
	ereport(NOTICE,
			(errmsg("table \"%s\" keeps REPLICA IDENTITY FULL", RelationGetRelationName(rel)),
			 errdetail("With its former identity, a publication would make UPDATE and DELETE on "
					   "it fail.")));
}

/*
 * Put back the identities of a table and its partitions, other than those under a watch of their
 * own.  A table whose owner has set another identity during the watch keeps that one.
 */
static void
release_tree(Oid relid, List *dropped)
{
	Relation rel = open_for_identity(relid, AccessExclusiveLock);

	if (rel == NULL)
		return;
	if (!mark_has_watch(relid))
	{
		ReplicaIdentity saved = find_saved(rel, dropped);

		if (rel->rd_rel->relreplident == REPLICA_IDENTITY_FULL &&
			saved.kind != REPLICA_IDENTITY_FULL)
			put_back(rel, saved);
		(void) mark_remove(relid, MARK_IDENTITY);
		foreach_oid(partition, coverage_list_partitions(relid))
			release_tree(partition, dropped);
	}
	relation_close(rel, NoLock);
}

/*
 * A covered table has lost its watch or its parent.  Put the identities back, under an
 * AccessExclusiveLock, unless another watch still covers the table.  "dropped" lists the Marks that
 * the same statement has dropped, as DROP EXTENSION does.
 */
void
identity_release(Oid relid, List *dropped)
{
	if (!coverage_includes(relid))
		release_tree(relid, dropped);
}
