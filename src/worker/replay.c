/*
 * replay.c
 *	  Replaying plain transactions without the server's help.
 *
 * For each transaction that it replays, the server starts and aborts one of its own, which costs
 * more than routing a row.  It must be ready for subtransactions, TOASTed values, speculative
 * inserts, changes on disk and a catalog that changes on the way.  A "plain" transaction has none
 *of those: it is a list of rows in memory, and the catalog is the same for all of them as at its
 * commit.  So the decoder walks that list itself, and one transaction serves a whole series of
 *plain ones.  They do not count in pg_stat_replication_slots.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "miscadmin.h"
#include "replication/origin.h"

#include "base/compat.h"
#include "worker/plugin.h"
#include "worker/replay.h"

/*
 * True if a transaction consists of whole rows in memory.  If another has changed the catalog
 * meanwhile, the server has put a new snapshot among its changes.
 */
static bool
has_only_rows(ReorderBufferTXN *txn)
{
	dlist_iter iter;

	if (rbtxn_has_catalog_changes(txn) || rbtxn_is_serialized(txn) || txn->nsubtxns > 0)
		return false;
	dlist_foreach(iter, &txn->changes)
	{
		ReorderBufferChange *change = dlist_container(ReorderBufferChange, node, iter.cur);
		HeapTuple new;

		if (change->action != REORDER_BUFFER_CHANGE_INSERT &&
			change->action != REORDER_BUFFER_CHANGE_UPDATE &&
			change->action != REORDER_BUFFER_CHANGE_DELETE)
			return false;
		if ((new = compat_new_tuple(change)) != NULL && HeapTupleHasExternal(new))
			return false;
	}
	return true;
}

/*
 * Return the transaction whose commit record has just been read, if it is plain and the server
 * would replay it.  Otherwise return NULL.
 */
ReorderBufferTXN *
replay_find_plain(LogicalDecodingContext *decoding, TransactionId xid,
				  const xl_xact_parsed_commit *commit)
{
	dlist_iter iter;

	if (commit->dbId != MyDatabaseId || commit->nmsgs > 0 || commit->nsubxacts > 0 ||
		TransactionIdIsValid(commit->twophase_xid) ||
		XLogRecGetOrigin(decoding->reader) == DoNotReplicateId ||
		SnapBuildXactNeedsSkip(decoding->snapshot_builder, decoding->reader->ReadRecPtr))
		return NULL;

	/* Most transactions are short, and so among the last to have begun. */
	dlist_reverse_foreach(iter, &decoding->reorder->toplevel_by_lsn)
	{
		ReorderBufferTXN *txn = dlist_container(ReorderBufferTXN, node, iter.cur);

		if (txn->xid == xid)
			return has_only_rows(txn) ? txn : NULL;
	}
	return NULL;
}

static Relation
open_changed(const ReorderBufferChange *change)
{
	Oid relid = compat_changed_relid(change);
	Relation rel = OidIsValid(relid) ? RelationIdGetRelation(relid) : NULL;

	if (rel == NULL)
		elog(ERROR, "could not open the relation of the change at %X/%X",
			 LSN_FORMAT_ARGS(change->lsn));
	return rel;
}

/*
 * Journal the changes of a plain transaction, which must outlast the journal.  This needs
 * router_enter_catalog().
 */
void
replay_plain(ReorderBufferTXN *txn)
{
	ReorderBufferChange *last = NULL;
	Relation rel = NULL;
	dlist_iter iter;

	dlist_foreach(iter, &txn->changes)
	{
		ReorderBufferChange *change = dlist_container(ReorderBufferChange, node, iter.cur);

		CHECK_FOR_INTERRUPTS();
		if (last == NULL || !compat_same_file(change, last))
		{
			if (rel != NULL)
				RelationClose(rel);
			rel = open_changed(change);
		}
		plugin_journal(rel, change, true);
		last = change;
	}
	if (rel != NULL)
		RelationClose(rel);
}
