/*
 * vouch.c
 *	  Telling the decoder which of a transaction's changes to tables' storage have kept their rows.
 */
#include "postgres.h"

#include "access/relation.h"
#include "access/tableam.h"
#include "catalog/namespace.h"
#include "catalog/pg_am.h"
#include "miscadmin.h"
#include "storage/bufmgr.h"
#include "storage/lmgr.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "base/compat.h"
#include "base/sysscan.h"
#include "live/ddl/vouch.h"
#include "live/filter/table.h"
#include "live/subscription/command.h"
#include "live/subscription/registry.h"
#include "live/watch/coverage.h"

/* A larger partition is taken to have rows, since it is locked while we look for one. */
#define MAX_EMPTY_BLOCKS 1024

/* Can a decoder be interested in this table?  If so, commands may be added. */
static bool
is_followed(Oid relid)
{
	if (!shmem_is_preloaded() || IsBinaryUpgrade || database_find(MyDatabaseId) == NULL ||
		!coverage_includes(relid))
		return false;
	registry_attach();
	return true;
}

/* Return the number of a table's file if all changes to it are decoded, and otherwise zero. */
static Oid
logged_file(Form_pg_class table)
{
	return table->relkind == RELKIND_RELATION && table->relam == HEAP_TABLE_AM_OID &&
				   table->relpersistence == RELPERSISTENCE_PERMANENT
			   ? table->relfilenode
			   : InvalidOid;
}

/*
 * If this statement gives a table a new file, does that have the same rows as the old one, but for
 * the columns that the statement has altered?  The statement may be NULL.
 */
bool
vouch_statement_copies(const Node *statement)
{
	return statement != NULL &&
		   (IsA(statement, AlterTableStmt) || IsA(statement, VacuumStmt) ||
			IsA(statement, ClusterStmt) || IsA(statement, AlterTableMoveAllStmt));
}

/*
 * Such a statement has just updated a table's row of pg_class, and has not made that visible yet.
 * If the table has a new file, say so.  "altered" has the columns that the statement has altered in
 * any way, and whose values it may have computed anew.
 */
void
vouch_for_copy(Oid relid, const Bitmapset *altered)
{
	HeapTuple old = SearchSysCacheCopy1(RELOID, ObjectIdGetDatum(relid));
	Oid from = HeapTupleIsValid(old) ? logged_file((Form_pg_class) GETSTRUCT(old)) : InvalidOid;
	Oid to = InvalidOid;

	if (!OidIsValid(from))
		return;
	foreach_catalog_row(scan, sysscan_by_oid(RelationRelationId, ClassOidIndexId, Anum_pg_class_oid,
											 relid, SnapshotSelf))
		to = logged_file((Form_pg_class) GETSTRUCT(scan.tuple));
	if (!OidIsValid(to) || to == from || !is_followed(relid))
		return;
	command_list_add(COMMAND_COPIED, relid, command_pack_files(from, to));
	foreach_column(attnum, altered)
		command_list_add(COMMAND_RECOMPUTED, relid, attnum);
}

/*
 * Return a table's file if the table has no row, and no other transaction can add one before ours
 * ends.  Otherwise return zero.  The server holds a stronger lock already, or is about to take one,
 * except at the start of a concurrent detach.
 */
static Oid
file_if_empty(Oid relid)
{
	Relation rel;
	Oid file;

	if (!ConditionalLockRelationOid(relid, ShareLock) ||
		(rel = try_relation_open(relid, NoLock)) == NULL)
		return InvalidOid;
	file = logged_file(rel->rd_rel);
	if (OidIsValid(file) && RelationGetNumberOfBlocks(rel) > MAX_EMPTY_BLOCKS)
		file = InvalidOid;
	if (OidIsValid(file))
	{
		TableScanDesc scan = table_beginscan(rel, SnapshotSelf, 0, NULL);
		TupleTableSlot *slot = table_slot_create(rel, NULL);

		if (table_scan_getnextslot(scan, ForwardScanDirection, slot))
			file = InvalidOid;
		ExecDropSingleTupleTableSlot(slot);
		table_endscan(scan);
	}
	relation_close(rel, NoLock);
	return file;
}

/* Add a COMMAND_MOVED for each table of a partition tree that can hold rows. */
static void
add_moves(Oid relid)
{
	if (get_rel_relkind(relid) != RELKIND_PARTITIONED_TABLE)
		command_list_add(COMMAND_MOVED, relid, file_if_empty(relid));
	foreach_oid(partition, coverage_list_partitions(relid))
		add_moves(partition);
}

/*
 * A table is joining or leaving its parent.  Say whether it is empty.  This must be done at once,
 * since an event trigger could delete its rows before the statement ends.
 */
void
vouch_for_move(Oid partition, Oid parent)
{
	if (get_rel_relkind(parent) == RELKIND_PARTITIONED_TABLE && is_followed(parent))
		add_moves(partition);
}

/*
 * A transaction is about to commit within this statement, which may be NULL.  If that is DETACH
 * PARTITION CONCURRENTLY, the partition leaves its parent with this commit, and no hook is told.
 */
void
vouch_for_concurrent_detach(const Node *statement)
{
	foreach_node(AlterTableCmd, command,
				 statement != NULL && IsA(statement, AlterTableStmt)
					 ? ((const AlterTableStmt *) statement)->cmds
					 : NIL)
	{
		Oid relid;

		if (command->subtype != AT_DetachPartition)
			continue;
		relid = RangeVarGetRelid(castNode(PartitionCmd, command->def)->name, NoLock, true);
		vouch_for_move(relid, coverage_find_parent(relid));
	}
}
