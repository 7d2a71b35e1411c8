/*
 * identity.c
 *	  Giving watched tables REPLICA IDENTITY FULL, and putting back what they had.
 *
 * Claiming and releasing lock each table before they look at its marks and its partitions.  So of
 * two transactions that meet in one tree, the second sees what the first has done.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/relation.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/pg_inherits.h"
#include "commands/event_trigger.h"
#include "commands/tablecmds.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "base/sqlcall.h"
#include "live/watch/identity.h"
#include "live/watch/mark.h"
#include "live/watch/publication.h"

static bool
is_watched(Oid relid)
{
	return mark_find(relid, MARK_WATCH) != NULL;
}

/*
 * Here a partition counts until its concurrent detach has finished.  Unlike get_partition_parent(),
 * this allows for an ancestor that is detached meanwhile, since those are not locked.
 */
Oid
identity_find_parent(Oid relid)
{
	Oid parent = InvalidOid;
	Relation catalog;
	ScanKeyData key;
	SysScanDesc scan;
	HeapTuple tuple;

	if (!get_rel_relispartition(relid))
		return InvalidOid;
	catalog = table_open(InheritsRelationId, AccessShareLock);
	ScanKeyInit(&key, Anum_pg_inherits_inhrelid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(relid));
	scan = systable_beginscan(catalog, InheritsRelidSeqnoIndexId, true, NULL, 1, &key);
	if (HeapTupleIsValid(tuple = systable_getnext(scan)))
		parent = ((Form_pg_inherits) GETSTRUCT(tuple))->inhparent;
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return parent;
}

bool
identity_is_covered(Oid relid)
{
	while (OidIsValid(relid) && !is_watched(relid))
		relid = identity_find_parent(relid);
	return OidIsValid(relid);
}

static List *
list_partitions(Oid relid)
{
	check_stack_depth();
	CHECK_FOR_INTERRUPTS();
	if (get_rel_relkind(relid) != RELKIND_PARTITIONED_TABLE)
		return NIL;
	return find_inheritance_children_extended(relid, false, NoLock, NULL, NULL);
}

static List *
add_covered(List *relids, Oid relid, bool covered)
{
	ListCell *cell;

	if (covered)
		relids = lappend_oid(relids, relid);
	foreach(cell, list_partitions(relid))
		relids = add_covered(relids, lfirst_oid(cell), covered || is_watched(lfirst_oid(cell)));
	return relids;
}

List *
identity_list_covered(Oid relid)
{
	return add_covered(NIL, relid, identity_is_covered(relid));
}

/* NULL for a table that has been dropped, and for a foreign one, which has no replica identity. */
static Relation
open_member(Oid relid, LOCKMODE mode)
{
	Relation rel = try_relation_open(relid, mode);

	if (rel == NULL || rel->rd_rel->relkind != RELKIND_FOREIGN_TABLE)
		return rel;
	relation_close(rel, mode);
	return NULL;
}

static ReplicaIdentity
get_identity(Relation rel)
{
	char kind = rel->rd_rel->relreplident;
	char *index = NULL;
	ListCell *cell;

	foreach(cell, kind == REPLICA_IDENTITY_INDEX ? RelationGetIndexList(rel) : NIL)
		if (get_index_isreplident(lfirst_oid(cell)))
			index = get_rel_name(lfirst_oid(cell));
	return (ReplicaIdentity){kind, index};
}

/* This acts as the table's owner, since a partition need not belong to the owner of its parent. */
static void
set_identity(Relation rel, ReplicaIdentity identity)
{
	ReplicaIdentityStmt *definition = makeNode(ReplicaIdentityStmt);
	AlterTableCmd *command = makeNode(AlterTableCmd);
	Oid user;
	int context;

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

/* A table that is covered and has its identity already is locked no more than by a reader. */
bool
identity_claim(Oid relid, bool was_covered)
{
	Relation rel = open_member(relid, was_covered ? AccessShareLock : AccessExclusiveLock);
	bool changed;
	ListCell *cell;

	if (rel == NULL)
		return false;
	was_covered |= is_watched(relid);
	changed = rel->rd_rel->relreplident != REPLICA_IDENTITY_FULL;
	if (changed)
		LockRelationOid(relid, AccessExclusiveLock);
	if (changed || !was_covered)
		save_identity(rel);
	if (changed)
		set_identity(rel, (ReplicaIdentity){REPLICA_IDENTITY_FULL});
	relation_close(rel, NoLock);

	foreach(cell, list_partitions(relid))
		changed |= identity_claim(lfirst_oid(cell), was_covered);
	return changed;
}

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

/* The saved index may have been dropped since, and then the default is the nearest thing. */
static ReplicaIdentity
find_saved(Relation rel, List *dropped)
{
	const Mark *mark = mark_find(RelationGetRelid(rel), MARK_IDENTITY);
	ListCell *cell;

	foreach(cell, dropped)
	{
		const Mark *other = lfirst(cell);

		if (other->kind == MARK_IDENTITY && other->relid == RelationGetRelid(rel))
			mark = other;
	}
	if (mark != NULL && (mark->identity.kind == REPLICA_IDENTITY_FULL ||
						 mark->identity.kind == REPLICA_IDENTITY_NOTHING ||
						 (mark->identity.kind == REPLICA_IDENTITY_INDEX &&
						  index_can_be_identity(rel, mark->identity.index))))
		return mark->identity;
	return (ReplicaIdentity){REPLICA_IDENTITY_DEFAULT};
}

/* A publication that was made during the watch may have come to rely on the whole old row. */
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

/* A table whose owner has set another identity during the watch keeps that. */
static void
release_tree(Oid relid, List *dropped)
{
	Relation rel = open_member(relid, AccessExclusiveLock);
	ListCell *cell;

	if (rel == NULL)
		return;
	if (!is_watched(relid))
	{
		ReplicaIdentity saved = find_saved(rel, dropped);

		if (rel->rd_rel->relreplident == REPLICA_IDENTITY_FULL &&
			saved.kind != REPLICA_IDENTITY_FULL)
			put_back(rel, saved);
		(void) mark_remove(relid, MARK_IDENTITY);
		foreach(cell, list_partitions(relid))
			release_tree(lfirst_oid(cell), dropped);
	}
	relation_close(rel, NoLock);
}

void
identity_release(Oid relid, List *dropped)
{
	if (!identity_is_covered(relid))
		release_tree(relid, dropped);
}
