/*
 * plugin.c
 *	  The logical decoding output plugin, which writes no output but journals each change.
 *
 * The server replays a change under the catalog of the time when the change was written.  But the
 * change takes effect at its commit, and during a long transaction a function may have been
 * replaced or an enum's label renamed, with the subscriptions reset and loaded again.  So changes
 * are collected in a journal (live/route/journal.h), which is routed under the catalog as of the
 * commit.  The callbacks run only in the decoder.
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
void
plugin_journal(Relation rel, ReorderBufferChange *change, bool in_place)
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
	plugin_journal(rel, change, stays_in_place(change));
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
