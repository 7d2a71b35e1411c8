/*
 * scan_open.c
 *	  Opening an index for a search, so that the search misses no row that its snapshot sees.
 *
 * This needs care on a standby, because the primary cannot wait for the standby's transactions when
 * it rebuilds an index.  A concurrent build leaves out rows that are dead, and an index that is
 * being dropped stops getting new rows.  A search that would miss rows in either way reads the file
 * that a refit has replaced, if that is still there, and otherwise fails.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/xlog.h"
#include "optimizer/plancat.h"
#include "storage/predicate.h"
#include "utils/snapmgr.h"

#include "base/compat.h"
#include "base/relfile.h"
#include "vector/am/am.h"
#include "vector/am/scan_open.h"

static get_relation_info_hook_type next_get_relation_info;

/*
 * Does pg_index show that the snapshot may miss rows?  It may if it is older than the concurrent
 * build that made the index valid, or if it sees that the index no longer gets inserts.
 */
static bool
flags_forbid(const SideIndex *side, Snapshot snapshot)
{
	Relation index = side->store.rel;

	/* Is the index's last change of state one that the snapshot does not see? */
	if (XidInMVCCSnapshot(HeapTupleHeaderGetXmin(index->rd_indextuple->t_data), snapshot))
		return index->rd_index->indisvalid && side->store.meta.concurrent;
	return !index->rd_index->indisready;
}

/*
 * Open the file that the index has under the snapshot, or return NULL if that file is gone.
 *
 * The number of a refit's file is the OID of its stand-in, and after the exchange that stand-in
 * holds the file that was replaced.  The snapshot can also be ahead of the relcache, as replay
 * shows a commit before it sends the invalidations.
 */
static SideIndex *
open_for_snapshot(Relation index, Snapshot snapshot)
{
	SideIndex *side = side_open(index, false);
	Oid known;

	if (!side->store.meta.concurrent ||
		(known = relfile_as_of(RelationGetRelid(index), snapshot)) == side->store.file)
		return side;
	if (OidIsValid(known) && relfile_try_retain(known) &&
		(relfile_as_of(RelationGetRelid(index), NULL) == known ||
		 relfile_as_of(side->store.file, NULL) == known))
		return side_open_file(index, known, false);
	return NULL;
}

/*
 * Open the index for a search under this snapshot.  On a standby, this raises a serialization
 * failure if no file has all the snapshot's rows.
 *
 * Any insert may change what a search finds, so under SERIALIZABLE a search locks the whole index.
 * It does so before it reads the metapage, and an inserter looks for such locks after it has
 * written.  So either the search can meet the new row, or the inserter meets the lock.
 */
SideIndex *
scan_open_side(Relation index, Snapshot snapshot)
{
	SideIndex *side;

	PredicateLockRelation(index, snapshot);
	if (!IsMVCCSnapshot(snapshot) || !snapshot->takenDuringRecovery)
		return side_open(index, false);
	side = open_for_snapshot(index, snapshot);
	if (side == NULL || flags_forbid(side, snapshot))
		ereport(ERROR, (errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
						errmsg("index \"%s\" was rebuilt on the primary during this transaction",
							   RelationGetRelationName(index)),
						errhint("Run the transaction again.")));
	return side;
}

/*
 * get_relation_info_hook: on a standby, keep the files of a table's pushidx indexes from being
 * dropped in this transaction.  The planner measures an index's file, and may do so again before it
 * has received a refit's invalidations.
 */
static void
retain_planned_files(PlannerInfo *root, Oid relation, bool inherited, RelOptInfo *rel)
{
	foreach_ptr(const IndexOptInfo, info, RecoveryInProgress() ? rel->indexlist : NIL)
	{
		if (am_owns_index(info->indexoid))
		{
			Relation index = index_open(info->indexoid, AccessShareLock);

			if (index->rd_rel->relkind == RELKIND_INDEX)
				(void) relfile_current(index);
			index_close(index, NoLock);
		}
	}
	if (next_get_relation_info != NULL)
		next_get_relation_info(root, relation, inherited, rel);
}

/* Install the hook, when the library is loaded. */
void
scan_open_init(void)
{
	next_get_relation_info = get_relation_info_hook;
	get_relation_info_hook = retain_planned_files;
}
