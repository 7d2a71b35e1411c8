/*
 * stream.c
 *	  The decoder's reading of the WAL, commit by commit.
 *
 * The server's reorder buffer replays a transaction's changes into plugin.c when it is given the
 * commit record.  This file acts on that record twice: beforehand, to wait until the transaction is
 * visible, and afterwards, to have the router publish its events.  All of it runs in the decoder.
 *
 * Plain transactions are replayed by plugin.c itself.  The transaction in which they are routed
 * stays open from one to the next, but ends before any wait, and before any record for which the
 * server may use or replace a snapshot.
 */
#include "postgres.h"

#include "access/xlog_internal.h"
#include "miscadmin.h"
#include "replication/decode.h"
#include "storage/lock.h"
#include "storage/procarray.h"
#include "utils/timestamp.h"

#include "base/compat.h"
#include "base/fault.h"
#include "base/local.h"
#include "base/wal.h"
#include "live/decoder/compiled.h"
#include "live/decoder/query_cut.h"
#include "live/decoder/query_schedule.h"
#include "live/decoder/takeover.h"
#include "live/durable/recover.h"
#include "live/route/router.h"
#include "worker/plugin.h"
#include "worker/slot.h"
#include "worker/stream.h"

/* While catching up, let go of WAL each time this much has been read. */
#define ADVANCE_INTERVAL (16 * 1024 * 1024)

static LogicalDecodingContext *decoding;
static MemoryContext commit_context; /* reset after each commit */
static XLogRecPtr advanced_to;		 /* where the slot was last advanced */
static int64 commit_count;			 /* see stream_take_commit_count() */
static uint64 last_request;			 /* of the last housekeeping */

/*
 * Until "routing" is set, commits are not routed, and their command lists are only collected in
 * early_lists for router_start() to adopt.  A decoder that is resuming collects none.
 */
static bool routing;
static bool resuming;
static List *early_lists;

/* A snapshot of the catalog as of the last commit that was decoded. */
static Snapshot
catalog_snapshot(void)
{
	return compat_builder_snapshot(decoding->snapshot_builder);
}

/* The position after the last record that was read, for work that is done at this time. */
static CommitPosition
position_at(TimestampTz time)
{
	return (CommitPosition){.lsn = stream_position(), .time = time};
}

/* Wait until a transaction has ended.  It holds the lock on its XID until after it is visible. */
static void
wait_for_transaction(TransactionId xid)
{
	LOCKTAG tag;

	router_leave_catalog();

	/* Not XactLockTableWait(): it can consult pg_subtrans, which a slot does not retain. */
	SET_LOCKTAG_TRANSACTION(tag, xid);
	(void) LockAcquire(&tag, ShareLock, true, false);
	(void) LockRelease(&tag, ShareLock, true);
}

/*
 * Wait until a committed transaction is visible to other sessions.  A commit record is written
 * before that, and under synchronous replication long before.  Routing the commit early would tell
 * of a row that nobody can read yet, and would let a cut pass a commit that its snapshot cannot
 * see.
 *
 * A transaction that has changed the catalog is visible a moment before it has invalidated other
 * processes' caches, so it is always waited for.  So is a prepared transaction, which has no
 * backend whose XID could be looked up.
 */
static void
await_visibility(TransactionId xid, const xl_xact_parsed_commit *commit)
{
	if ((TransactionIdIsValid(commit->twophase_xid) || commit->nmsgs > 0 ||
		 BackendXidGetPid(xid) != 0) &&
		!fault_is_set("skip_gate"))
		wait_for_transaction(xid);
}

/* Add a command list to early_lists, unless it is NULL or there already. */
static void
adopt_later(CommandList *command_list)
{
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

	if (command_list != NULL && !resuming && command_list->adopted_at != MyStartTimestamp)
	{
		command_list->adopted_at = MyStartTimestamp;
		early_lists = lappend(early_lists, command_list);
	}
	MemoryContextSwitchTo(caller);
}

/* Keep the slot while there is a durable channel, or while one may yet be recovered. */
static void
keep_slot_if_needed(void)
{
	if (channel_count_durable() > 0)
		slot_keep(true);
	else if (recover_is_done())
		slot_keep(false);
}

/*
 * Convert an XID to a FullTransactionId.  "later" is any full XID that comes after it, whether or
 * not "later" has been assigned yet.
 */
static FullTransactionId
widen_xid(TransactionId xid, FullTransactionId later)
{
	return FullTransactionIdFromU64(U64FromFullTransactionId(later) -
									(uint32) (XidFromFullTransactionId(later) - xid));
}

/* Replay the transaction whose commit record has just been read, and route it unless it ran DDL. */
static void
replay_commit(TransactionId xid, const xl_xact_parsed_commit *commit, CommitPosition commit_pos,
			  bool ran_ddl)
{
	ReorderBufferTXN *txn = plugin_find_plain(decoding, xid, commit);

	plugin_expect_commit(commit_pos, ran_ddl);
	if (txn != NULL)
	{
		router_enter_catalog(catalog_snapshot());
		plugin_replay_plain(txn);
		ReorderBufferForget(decoding->reorder, xid, decoding->reader->ReadRecPtr);
	}
	else
		router_leave_catalog();

	MemoryContextSwitchTo(decoding->context);
	LogicalDecodingProcessRecord(decoding, decoding->reader);
	MemoryContextSwitchTo(commit_context);
}

/*
 * Replay and route the commit record that has just been read, which may be any database's.
 * "before" is the end of the previous record; a page header can lie between that and the start of
 * this one.
 */
static void
process_commit(TransactionId xid, const xl_xact_parsed_commit *commit, XLogRecPtr before,
			   FullTransactionId next_xid)
{
	XLogReaderState *reader = decoding->reader;
	CommitPosition commit_pos = {reader->EndRecPtr, widen_xid(xid, next_xid), commit->xact_time};
	CommandList *command_list = NULL;
	bool ran_ddl = commit->dbId == MyDatabaseId && commit->nmsgs > 0;

	if (commit->dbId == MyDatabaseId)
	{
		await_visibility(xid, commit);
		command_list = command_list_find(xid);
		commit_count++;
		compiled_commit_at = database->cuts;
	}
	if (!routing)
	{
		adopt_later(command_list);
		LogicalDecodingProcessRecord(decoding, reader);
		return;
	}

	MemoryContextSwitchTo(commit_context);
	if (command_list != NULL)
		keep_slot_if_needed();
	router_reach(catalog_snapshot(), (CommitPosition){.lsn = before, .time = commit_pos.time});
	replay_commit(xid, commit, commit_pos, ran_ddl);

	/* Another database's commit can matter too: it may have changed a role. */
	router_commit(catalog_snapshot(), commit_pos, command_list, ran_ddl);
	MemoryContextReset(commit_context);
}

/* Decode the record that has just been read, which is no commit. */
static void
process_record(void)
{
	RmgrId rmid = XLogRecGetRmid(decoding->reader);

	if (rmid != RM_HEAP_ID && rmid != RM_HEAP2_ID && GetRmgr(rmid).rm_decode != NULL)
		router_leave_catalog();
	LogicalDecodingProcessRecord(decoding, decoding->reader);
}

/* Read and route every record that begins before this LSN.  The WAL must reach that far. */
void
stream_route(XLogRecPtr until)
{
	XLogReaderState *reader = decoding->reader;
	MemoryContext caller = CurrentMemoryContext;
	FullTransactionId next_xid;

	if (reader->EndRecPtr >= until)
		return;
	next_xid = ReadNextFullTransactionId();
	while (reader->EndRecPtr < until)
	{
		TransactionId xid;
		xl_xact_parsed_commit commit;
		XLogRecPtr before = reader->EndRecPtr;

		CHECK_FOR_INTERRUPTS();

		/* Reading and decoding allocate buffers that must outlive the caller's context. */
		MemoryContextSwitchTo(decoding->context);
		wal_read(reader);
		if (wal_parse_commit(reader, &xid, &commit))
			process_commit(xid, &commit, before, next_xid);
		else
			process_record();

		pg_atomic_write_u64(&database->routed_lsn, reader->EndRecPtr);
		if (routing && reader->EndRecPtr - advanced_to >= (XLogRecPtr) ADVANCE_INTERVAL)
			stream_advance_slot();
	}
	router_leave_catalog();
	MemoryContextSwitchTo(caller);
}

/* The end of the last record that was read. */
XLogRecPtr
stream_position(void)
{
	return decoding->reader->EndRecPtr;
}

/* How many of this database's commits have been read since the last call. */
int64
stream_take_commit_count(void)
{
	int64 count = commit_count;

	commit_count = 0;
	return count;
}

/* Let go of the WAL that has been read, as far as durable channels allow. */
void
stream_advance_slot(void)
{
	router_leave_catalog();
	advanced_to = stream_position();
	slot_advance(advanced_to);
}

/*
 * Have the router do its housekeeping at the present position.  All the WAL that was written before
 * this request and this time must have been routed.
 */
void
stream_do_housekeeping(uint64 request, TimestampTz now)
{
	keep_slot_if_needed();
	last_request = request;
	router_do_housekeeping(catalog_snapshot(), request, position_at(now));
}

/* Deliver the queries that have been run, and have those run that are due, if there are any. */
void
stream_serve_queries(void)
{
	Batch *done[NUM_LANES];
	TimestampTz now;
	bool any = false;

	for (Lane lane = 0; lane < NUM_LANES; lane++)
	{
		if ((done[lane] = batch_if_done(lane)) != NULL)
			stream_route(done[lane]->ran_until);
		any |= done[lane] != NULL || query_cut_is_wanted(lane);
	}
	now = GetCurrentTimestamp();
	if (any || query_next_timer() <= now)
		router_serve_queries(catalog_snapshot(), done, last_request, position_at(now));
}

/*
 * Return the LSN from which to route, or an invalid one if every subscription must be reset.  It is
 * where the last decoder stopped, or after a restart of the server what the channel writer had
 * stored, provided that the slot reaches back there.  A channel that was recovered late can make it
 * earlier.
 */
static XLogRecPtr
find_resume_point(void)
{
	XLogRecPtr earliest = slot_resumable_from(MyDatabaseId);
	XLogRecPtr point = pg_atomic_read_u64(&database->published_lsn);

	if (XLogRecPtrIsInvalid(point))
		point = pg_atomic_read_u64(&database->stored_lsn);
	if (database->needs_reset || XLogRecPtrIsInvalid(earliest) || point < earliest)
		point = InvalidXLogRecPtr;
	return takeover_rewind(point, earliest);
}

/* Read the kept slot up to the given point without routing, and start the router there. */
static void
resume(XLogRecPtr point)
{
	resuming = true;
	decoding = slot_resume();
	stream_route(point);
	MemoryContextSwitchTo(commit_context);
	router_resume(catalog_snapshot(), position_at(GetCurrentTimestamp()));
}

/* Make a new slot, and start the router at the end of WAL.  Earlier changes are not routed. */
static void
start_afresh(void)
{
	database_give_up_resuming();
	decoding = slot_create();

	/*
	 * Some command lists that are filed by now have their commit before the slot's start, so we
	 * shall never read it.  If a list is still filed when its transaction is over, that transaction
	 * has committed, and its commit lies before the end of WAL that we read next.
	 */
	foreach_oid(xid, command_list_xids())
	{
		wait_for_transaction(xid);
		adopt_later(command_list_find(xid));
	}
	stream_route(wal_end());

	MemoryContextSwitchTo(commit_context);
	keep_slot_if_needed();
	router_start(catalog_snapshot(), position_at(GetCurrentTimestamp()), early_lists);
	list_free(early_lists);
}

/* Start routing, from the slot that was kept if possible, and otherwise from a new one. */
void
stream_start(void)
{
	XLogRecPtr point = find_resume_point();

	AssertDecoder();
	MemoryContextSwitchTo(TopMemoryContext);
	commit_context = TOP_CONTEXT("pushidx commit");
	plugin_permit();
	if (XLogRecPtrIsInvalid(point))
		start_afresh();
	else
		resume(point);
	routing = true;
}
