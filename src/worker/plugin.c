/*
 * plugin.c
 *	  The output plugin: it writes no output, but hands each change to the router.
 *
 * The server replays a change under the catalog of the time when it was written.  But it
 * takes effect at its commit, and a long transaction may meanwhile have seen a function
 * replaced or an enum's label renamed, with the subscriptions reset and loaded anew.  So
 * we route under other transactions' catalog changes as of the commit, and the
 * transaction's own as of the change.  Its locks have kept others from altering the table.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "replication/origin.h"
#include "replication/output_plugin.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "base/compat.h"
#include "live/change.h"
#include "live/router.h"
#include "live/watch.h"
#include "worker/plugin.h"

extern PGDLLEXPORT void _PG_output_plugin_init(OutputPluginCallbacks *callbacks);

/* Changes that have been sifted, and are yet to be replayed. */
typedef struct Sifted
{
	int next;
	int count;
	uint32 wanted; /* a bit for each */
	const ReorderBufferChange *changes[MAX_RUN];
} Sifted;

static bool permitted;
static Sifted sifted;
static Moment commit;
static SnapshotData others; /* the catalog just before the commit; only its XIDs count */
static uint32 others_capacity;

void
plugin_permit(void)
{
	permitted = true;
}

void
plugin_expect_commit(LogicalDecodingContext *decoding, Moment moment)
{
	Snapshot catalog = compat_builder_snapshot(decoding->snapshot_builder);

	/* The builder frees its snapshot if this transaction has changed the catalog. */
	if (catalog->xcnt >= others_capacity)
	{
		if (others.xip != NULL)
			pfree(others.xip);
		others_capacity = catalog->xcnt * 2 + 1;
		others.xip = MemoryContextAlloc(TopMemoryContext, others_capacity * sizeof(TransactionId));
	}
	memcpy(others.xip, catalog->xip, catalog->xcnt * sizeof(TransactionId));
	others.xcnt = catalog->xcnt;
	others.xmin = catalog->xmin;
	others.xmax = catalog->xmax;
	commit = moment;
	sifted.next = sifted.count = 0;
}

static EventCause
cause_of(const ReorderBufferChange *change)
{
	if (change->action == REORDER_BUFFER_CHANGE_INSERT)
		return CAUSE_INSERT;
	return change->action == REORDER_BUFFER_CHANGE_UPDATE ? CAUSE_UPDATE : CAUSE_DELETE;
}

static bool
is_plain(HeapTuple tuple, bool expected)
{
	return expected ? tuple != NULL && !HeapTupleHasExternal(tuple) : tuple == NULL;
}

static bool
extend_run(Run *run, ReorderBufferChange *change, const ReorderBufferChange *first)
{
	HeapTuple *tuples = run->tuples[run->count];

	if ((change->action != REORDER_BUFFER_CHANGE_INSERT &&
		 change->action != REORDER_BUFFER_CHANGE_UPDATE &&
		 change->action != REORDER_BUFFER_CHANGE_DELETE) ||
		!compat_same_relation(change, first))
		return false;
	tuples[VERSION_OLD] = compat_old_tuple(change);
	tuples[VERSION_NEW] = compat_new_tuple(change);
	if (!is_plain(tuples[VERSION_OLD], cause_of(change) != CAUSE_INSERT) ||
		!is_plain(tuples[VERSION_NEW], cause_of(change) != CAUSE_DELETE))
		return false;
	sifted.changes[run->count++] = change;
	return true;
}

/*
 * Sift this change with those that follow it in its (sub)transaction's list.
 *
 * The list of one that was spilled is freed in pieces, so its links cannot be trusted.  One that
 * has changed the catalog may have altered the table in between, in a subtransaction.  The row of
 * an INSERT ... ON CONFLICT has been unlinked, but still leads to its confirmation, where we stop.
 */
static void
sift_ahead(ReorderBufferTXN *top, Leaf *leaf, Relation rel, ReorderBufferChange *first)
{
	dlist_head *list = &first->txn->changes;
	ReorderBufferChange *change = first;
	Run run;

	if (rbtxn_is_serialized(first->txn) || rbtxn_has_catalog_changes(top) ||
		!dlist_has_next(list, &first->node) || !change_can_sift(leaf))
		return;
	run.count = 0;
	while (extend_run(&run, change, first) && run.count < MAX_RUN &&
		   dlist_has_next(list, &change->node))
		change = dlist_container(ReorderBufferChange, node, change->node.next);

	sifted.next = 0;
	sifted.count = run.count > 1 ? run.count : 0;
	if (sifted.count > 0)
		sifted.wanted = change_sift(leaf, rel, &run);
}

/* A subtransaction's changes can come between those of a run. */
static bool
is_sifted_out(const ReorderBufferChange *change)
{
	return sifted.next < sifted.count && sifted.changes[sifted.next] == change &&
		   (sifted.wanted & (uint32) 1 << sifted.next++) == 0;
}

/* Until the caller sets the snapshot that this returns up again. */
static Snapshot
see_catalog_at_commit(ReorderBufferTXN *txn, Snapshot at_commit)
{
	Snapshot at_change = GetCatalogSnapshot(InvalidOid);

	*at_commit = others;
	at_commit->snapshot_type = at_change->snapshot_type;
	at_commit->subxip = at_change->subxip;
	at_commit->subxcnt = at_change->subxcnt;
	at_commit->curcid = at_change->curcid;
	SetupHistoricSnapshot(at_commit, txn->tuplecid_hash);
	return at_change;
}

static void
on_change(LogicalDecodingContext *decoding, ReorderBufferTXN *txn, Relation rel,
		  ReorderBufferChange *change)
{
	bool may_sift = sifted.next == sifted.count;
	Snapshot at_change;
	SnapshotData at_commit;
	Leaf *leaf;

	if (is_sifted_out(change))
		return;
	if ((leaf = change_find_leaf(RelationGetRelid(rel))) == NULL)
	{
		router_watches_changed |= watch_is_list(rel);
		return;
	}

	at_change = see_catalog_at_commit(txn, &at_commit);
	if (may_sift)
		sift_ahead(txn, leaf, rel, change);
	if (!may_sift || !is_sifted_out(change))
		change_route(leaf, rel, cause_of(change), compat_old_tuple(change),
					 compat_new_tuple(change), commit);
	SetupHistoricSnapshot(at_change, txn->tuplecid_hash);
}

static void
on_truncate(LogicalDecodingContext *decoding, ReorderBufferTXN *txn, int nrelations,
			Relation relations[], ReorderBufferChange *change)
{
	for (int i = 0; i < nrelations; i++)
	{
		Leaf *leaf = change_find_leaf(RelationGetRelid(relations[i]));

		if (leaf != NULL)
			change_truncate(leaf);
	}
}

/* The applier's rows are of no interest, and there are many. */
static bool
is_own_work(LogicalDecodingContext *decoding, RepOriginId origin)
{
	return origin == DoNotReplicateId;
}

/* The server demands these two, but stream.c sees more commits than they would. */
static void
on_begin(LogicalDecodingContext *decoding, ReorderBufferTXN *txn)
{
}

static void
on_commit(LogicalDecodingContext *decoding, ReorderBufferTXN *txn, XLogRecPtr lsn)
{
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
