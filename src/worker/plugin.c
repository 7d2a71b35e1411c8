/*
 * plugin.c
 *	  The output plugin: it writes no output, but journals each change.
 *
 * The server replays a change under the catalog of the time when it was written.  But it takes
 * effect at its commit, and a long transaction may meanwhile have seen a function replaced or an
 * enum's label renamed, with the subscriptions reset and loaded anew.  So the journal is routed
 * under the catalog as of the commit.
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
static CommitPosition commit;
static bool commit_ran_ddl;

void
plugin_permit(void)
{
	permitted = true;
}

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
 * Does the server keep the change's tuples until on_commit() has routed them?  It frees those of a
 * transaction that it has spilled as it goes, and likewise reassembled values.  It frees the row of
 * an INSERT ... ON CONFLICT at once, and nothing tells that from another insert.
 */
static bool
stays_in_place(ReorderBufferChange *change, HeapTuple new)
{
	return !commit_ran_ddl && !rbtxn_is_serialized(change->txn) &&
		   change->action != REORDER_BUFFER_CHANGE_INSERT &&
		   (new == NULL || !HeapTupleHasExternal(new));
}

static void
on_change(LogicalDecodingContext *decoding, ReorderBufferTXN *txn, Relation rel,
		  ReorderBufferChange *change)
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
		/* Only the transaction's own DDL can have taken the identity from a routed table. */
		leaf->incomplete = commit_ran_ddl;
		change_leave_gap(leaf, CAUSE_SCHEMA);
	}
	else if (stays_in_place(change, new))
		journal_append(leaf, cause, old, new);
	else
		journal_append_copy(leaf, RelationGetDescr(rel), cause, old, new);
}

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

/* The applier's rows are of no interest, and there are many. */
static bool
is_own_work(LogicalDecodingContext *decoding, RepOriginId origin)
{
	return origin == DoNotReplicateId;
}

/* The server demands this callback. */
static void
on_begin(LogicalDecodingContext *decoding, ReorderBufferTXN *txn)
{
}

/* Routing here, in the transaction that the server has begun for the replay, spares us another. */
static void
on_commit(LogicalDecodingContext *decoding, ReorderBufferTXN *txn, XLogRecPtr lsn)
{
	if (commit_ran_ddl || journal_end() == 0)
		return;
	SetupHistoricSnapshot(compat_builder_snapshot(decoding->snapshot_builder), NULL);
	net_effect_route(commit);
}

void
_PG_output_plugin_init(OutputPluginCallbacks *callbacks)
{
	/* pg_upgrade makes a migrated slot anew, which decodes nothing, when it is too late to fail. */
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
