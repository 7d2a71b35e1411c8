/*
 * plugin.c
 *	  The logical decoding output plugin, which writes no output but journals each change.
 *
 * The server replays a change under the catalog of the time when the change was written.  But the
 * change takes effect at its commit, and during a long transaction a function may have been
 * replaced or an enum's label renamed, with the subscriptions reset and loaded again.  So changes
 * are collected in a journal (live/route/journal.h), which is routed under the catalog as of the
 * commit.  The callbacks run only in the decoder.
 *
 * For each transaction that it replays, the server starts and aborts one of its own, which costs
 * more than routing a row.  It must be ready for subtransactions, TOASTed values, speculative
 * inserts, changes on disk and a catalog that changes on the way.  A "plain" transaction needs none
 * of that: it is a list of rows in memory, and the catalog is the same for all of them as at its
 * commit.  So the decoder walks that list itself, and one transaction serves a whole series of
 * plain ones.  Any other commit ends the series, so nothing that is cached for the length of a
 * transaction outlasts a change to the catalog.  Plain transactions do not count in
 * pg_stat_replication_slots.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "miscadmin.h"
#include "replication/logical.h"
#include "replication/origin.h"
#include "utils/snapmgr.h"

#include "base/compat.h"
#include "live/route/change.h"
#include "live/route/journal.h"
#include "live/route/net_effect.h"
#include "worker/plugin.h"

extern PGDLLEXPORT void _PG_output_plugin_init(OutputPluginCallbacks *callbacks);

static bool permitted;

/* The transaction that is being replayed; see plugin_expect_commit(). */
static CommitPosition commit;
static bool commit_ran_ddl;

/* Allow this process to use the plugin.  Only the decoder calls this. */
void
plugin_permit(void)
{
	permitted = true;
}

/* Say which commit the next changes belong to.  Until the first call, no change is routed. */
void
plugin_expect_commit(CommitPosition commit_pos, bool ran_ddl)
{
	commit = commit_pos;
	commit_ran_ddl = ran_ddl;
}

static EventCause
cause_of(const ReorderBufferChange *change)
{
	if (change->action == REORDER_BUFFER_CHANGE_INSERT)
		return CAUSE_INSERT;
	return change->action == REORDER_BUFFER_CHANGE_UPDATE ? CAUSE_UPDATE : CAUSE_DELETE;
}

/*
 * True if the server keeps the change's tuples until on_commit() has routed them, so that they need
 * no copy.  The server frees the tuples of a spilled transaction as it goes, and likewise
 * reassembled TOAST values.  It frees the row of an INSERT ...  ON CONFLICT at once, and the plugin
 * cannot tell such an insert from any other.  A transaction that ran DDL is routed only after
 * on_commit().
 */
static bool
stays_in_place(ReorderBufferChange *change)
{
	HeapTuple new = compat_new_tuple(change);

	return !commit_ran_ddl && !rbtxn_is_serialized(change->txn) &&
		   change->action != REORDER_BUFFER_CHANGE_INSERT &&
		   (new == NULL || !HeapTupleHasExternal(new));
}

/*
 * Journal a change to a table that has subscriptions, or if a version of the row is missing, note a
 * gap: a change that no row event will report.  The tuples are copied unless they stay in place.
 */
static void
journal_change(Relation rel, ReorderBufferChange *change, bool in_place)
{
	Leaf *leaf = leaf_find(rel, commit_ran_ddl);
	EventCause cause = cause_of(change);
	HeapTuple old = compat_old_tuple(change);
	HeapTuple new = compat_new_tuple(change);
	bool has_old = old != NULL && rel->rd_rel->relreplident == REPLICA_IDENTITY_FULL;

	if (leaf == NULL)
		return;
	if ((cause != CAUSE_INSERT && !has_old) || (cause != CAUSE_DELETE && new == NULL))
	{
		/* Only the transaction's own DDL can have taken away such a table's replica identity. */
		leaf->incomplete = commit_ran_ddl;
		change_leave_gap(leaf, CAUSE_SCHEMA);
	}
	else if (in_place)
		journal_append(leaf, cause, old, new);
	else
		journal_append_copy(leaf, RelationGetDescr(rel), cause, old, new);
}

static void
on_change(LogicalDecodingContext *decoding, ReorderBufferTXN *txn, Relation rel,
		  ReorderBufferChange *change)
{
	journal_change(rel, change, stays_in_place(change));
}

/* Note a gap for each truncated table that has subscriptions. */
static void
on_truncate(LogicalDecodingContext *decoding, ReorderBufferTXN *txn, int nrelations,
			Relation relations[], ReorderBufferChange *change)
{
	/* TRUNCATE always counts as DDL, unless the transaction is one that is not routed. */
	for (int i = 0; commit_ran_ddl && i < nrelations; i++)
	{
		Leaf *leaf = leaf_truncate(relations[i]);

		if (leaf != NULL)
			change_leave_gap(leaf, CAUSE_TRUNCATE);
	}
}

/*
 * Skip the rows that the channel writer and the loader store.  They are many, and of no interest.
 */
static bool
is_own_work(LogicalDecodingContext *decoding, RepOriginId origin)
{
	return origin == DoNotReplicateId;
}

/* The server requires this callback. */
static void
on_begin(LogicalDecodingContext *decoding, ReorderBufferTXN *txn)
{
}

/*
 * Route the journal.  Doing that here, in the transaction that the server has begun for the replay,
 * saves starting another.  After DDL, router_commit() routes the journal instead.
 */
static void
on_commit(LogicalDecodingContext *decoding, ReorderBufferTXN *txn, XLogRecPtr lsn)
{
	if (commit_ran_ddl || journal_end() == 0)
		return;
	SetupHistoricSnapshot(compat_builder_snapshot(decoding->snapshot_builder), NULL);
	net_effect_route(commit);
}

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
plugin_find_plain(LogicalDecodingContext *decoding, TransactionId xid,
				  const xl_xact_parsed_commit *record)
{
	dlist_iter iter;

	if (record->dbId != MyDatabaseId || record->nmsgs > 0 || record->nsubxacts > 0 ||
		TransactionIdIsValid(record->twophase_xid) ||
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
 * Journal and route a plain transaction, as the callbacks would.  This needs a transaction, and the
 * catalog as of the commit.  The server would skip the rows of TOAST tables and the like; here they
 * are dropped for having no leaf.
 */
void
plugin_replay_plain(ReorderBufferTXN *txn)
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
		journal_change(rel, change, true);
		last = change;
	}
	if (rel != NULL)
		RelationClose(rel);
	if (journal_end() > 0)
		net_effect_route(commit);
}

/* Called by the server when a process starts decoding with this plugin. */
void
_PG_output_plugin_init(OutputPluginCallbacks *callbacks)
{
	/*
	 * pg_upgrade is let in.  It only recreates a migrated slot and decodes nothing, and it does so
	 * at a stage where an error would ruin the upgrade.
	 */
	if (!permitted && !IsBinaryUpgrade)
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
						errmsg("the pushidx output plugin is for its own decoder only"),
						errhint("Use pushidx.subscribe() and pushidx.receive().")));
	callbacks->begin_cb = on_begin;
	callbacks->change_cb = on_change;
	callbacks->truncate_cb = on_truncate;
	callbacks->commit_cb = on_commit;
	callbacks->filter_by_origin_cb = is_own_work;
}
