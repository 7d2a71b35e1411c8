/*
 * coverage.c
 *	  Which tables a watch covers: the watched table, and its partitions at any level.
 */
#include "postgres.h"

#include "catalog/pg_class.h"
#include "catalog/pg_inherits.h"
#include "miscadmin.h"
#include "utils/lsyscache.h"

#include "base/compat.h"
#include "base/sysscan.h"
#include "live/watch/coverage.h"
#include "live/watch/mark.h"

/*
 * Returns a partition's parent, and InvalidOid for any other table.  Unlike get_partition_parent(),
 * this tolerates a table that has just been detached, since callers do not lock the ancestors.
 */
Oid
coverage_find_parent(Oid relid)
{
	Oid parent = InvalidOid;

	if (!get_rel_relispartition(relid))
		return InvalidOid;
	foreach_catalog_row(scan, sysscan_by_oid(InheritsRelationId, InheritsRelidSeqnoIndexId,
											 Anum_pg_inherits_inhrelid, relid, NULL))
		parent = ((Form_pg_inherits) GETSTRUCT(scan.tuple))->inhparent;
	return parent;
}

/* Is this table watched, or a partition at any level of a table that is? */
bool
coverage_includes(Oid relid)
{
	while (OidIsValid(relid) && !mark_has_watch(relid))
		relid = coverage_find_parent(relid);
	return OidIsValid(relid);
}

/* Returns the OIDs of a table's direct partitions. */
List *
coverage_list_partitions(Oid relid)
{
	check_stack_depth();
	CHECK_FOR_INTERRUPTS();
	if (get_rel_relkind(relid) != RELKIND_PARTITIONED_TABLE)
		return NIL;
	return find_inheritance_children_extended(relid, false, NoLock, NULL, NULL);
}

/* Append the covered tables of a partition tree.  "covered" says whether its root is covered. */
static List *
add_covered(List *relids, Oid relid, bool covered)
{
	if (covered)
		relids = lappend_oid(relids, relid);
	foreach_oid(partition, coverage_list_partitions(relid))
		relids = add_covered(relids, partition, covered || mark_has_watch(partition));
	return relids;
}

/* Returns the OIDs of the covered tables among a table and its partitions. */
List *
coverage_list_tables(Oid relid)
{
	return add_covered(NIL, relid, coverage_includes(relid));
}
