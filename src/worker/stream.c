/*
 * stream.c
 *	  The decoder's way through the WAL, commit by commit.
 *
 * The server's reorder buffer replays a transaction's changes when it is given the commit
 * record.  We look at that record first, to wait until the transaction is visible, and
 * again afterwards, to publish its events.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "miscadmin.h"
#include "replication/decode.h"
#include "storage/lmgr.h"
#include "storage/procarray.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "base/compat.h"
#include "base/fault.h"
#include "base/wal.h"
#include "live/decoder/takeover.h"
#include "live/durable/recover.h"
#include "live/route/router.h"
#include "worker/plugin.h"
#include "worker/slot.h"
#include "worker/stream.h"

/* While catching up, let go of WAL each time this much has been read. */
#define ADVANCE_INTERVAL (16 * 1024 * 1024)

static LogicalDecodingContext *decoding;
static MemoryContext commit_context;
static XLogRecPtr advanced_to;
static int64 commit_count; /* in this database */

/* Until the router has started, commits only add to the batches that it will adopt. */
static bool routing;
static bool resuming; /* then it has none to adopt */
static List *early_lists;

/* A transaction's lock on its own XID outlasts the moment when it becomes visible. */
static void
wait_for_transaction(TransactionId xid)
{
	LOCKTAG tag;

	/* Not XactLockTableWait(): it can consult pg_subtrans, which a slot does not retain. */
	SET_LOCKTAG_TRANSACTION(tag, xid);
	(void) LockAcquire(&tag, ShareLock, true, false);
	(void) LockRelease(&tag, ShareLock, true);
}

/*
 * The visibility gate.  A commit record is written before its transaction is visible, and
 * under synchronous replication long before.  Routing it early would tell of a row that
 * nobody can read yet, and would let a cut pass a commit that its snapshot cannot see.
 *
 * One that has changed the catalog is visible a moment before it has told others' caches.
 */
static void
pass_gate(TransactionId xid, const xl_xact_parsed_commit *commit)
{
	if ((TransactionIdIsValid(commit->twophase_xid) || commit->nmsgs > 0 ||
		 BackendXidGetPid(xid) != 0) &&
		!fault_is_set("skip_gate"))
		wait_for_transaction(xid);
}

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

static void
keep_slot_if_needed(void)
{
	if (channel_count_durable() > 0)
		slot_keep(true);
	else if (recover_is_done())
		slot_keep(false);
}

/* "later" is an XID that was yet to be assigned after this one. */
static FullTransactionId
widen_xid(TransactionId xid, FullTransactionId later)
{
	return FullTransactionIdFromU64(U64FromFullTransactionId(later) -
									(uint32) (XidFromFullTransactionId(later) - xid));
}

/* "before" is the end of the previous record, which a page header can part from this one. */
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
		pass_gate(xid, commit);
		command_list = command_list_find(xid);
		commit_count++;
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
	router_reach(compat_builder_snapshot(decoding->snapshot_builder),
				 (CommitPosition){.lsn = before, .time = commit_pos.time});

	MemoryContextSwitchTo(decoding->context);
	plugin_expect_commit(commit_pos, ran_ddl);
	LogicalDecodingProcessRecord(decoding, reader);
	MemoryContextSwitchTo(commit_context);

	/* Another database's commit can matter too: it may have changed a role. */
	router_commit(compat_builder_snapshot(decoding->snapshot_builder), commit_pos, command_list,
				  ran_ddl);
	MemoryContextReset(commit_context);
}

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

		/* Reading and decoding allocate lasting buffers as they go. */
		MemoryContextSwitchTo(decoding->context);
		wal_read(reader);
		if (wal_parse_commit(reader, &xid, &commit))
			process_commit(xid, &commit, before, next_xid);
		else
			LogicalDecodingProcessRecord(decoding, reader);

		pg_atomic_write_u64(&database->routed_lsn, reader->EndRecPtr);
		if (routing && reader->EndRecPtr - advanced_to >= (XLogRecPtr) ADVANCE_INTERVAL)
			stream_advance_slot();
	}
	MemoryContextSwitchTo(caller);
}

XLogRecPtr
stream_position(void)
{
	return decoding->reader->EndRecPtr;
}

int64
stream_take_commit_count(void)
{
	int64 count = commit_count;

	commit_count = 0;
	return count;
}

void
stream_advance_slot(void)
{
	advanced_to = stream_position();
	slot_advance(advanced_to);
}

void
stream_do_housekeeping(uint64 request, TimestampTz now)
{
	keep_slot_if_needed();
	router_do_housekeeping(compat_builder_snapshot(decoding->snapshot_builder), request,
						   (CommitPosition){.lsn = stream_position(), .time = now});
}

/* Where the last decoder stopped, or after a restart the applier; if the slot reaches there. */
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

static void
resume(XLogRecPtr point)
{
	resuming = true;
	decoding = slot_resume();
	stream_route(point);
	MemoryContextSwitchTo(commit_context);
	router_resume(compat_builder_snapshot(decoding->snapshot_builder),
				  (CommitPosition){.lsn = stream_position(), .time = GetCurrentTimestamp()});
}

static void
start_afresh(void)
{
	ListCell *cell;

	database_give_up_resuming();
	decoding = slot_create();

	/*
	 * We shall never read the commit of some batches that are filed by now.  Those still
	 * there when their transaction is over have committed, before the present end of WAL.
	 */
	foreach(cell, command_list_xids())
	{
		wait_for_transaction(lfirst_oid(cell));
		adopt_later(command_list_find(lfirst_oid(cell)));
	}
	stream_route(wal_end());

	MemoryContextSwitchTo(commit_context);
	keep_slot_if_needed();
	router_start(compat_builder_snapshot(decoding->snapshot_builder),
				 (CommitPosition){.lsn = stream_position(), .time = GetCurrentTimestamp()},
				 early_lists);
	list_free(early_lists);
}

void
stream_start(void)
{
	XLogRecPtr point = find_resume_point();

	MemoryContextSwitchTo(TopMemoryContext);
	commit_context =
		AllocSetContextCreate(TopMemoryContext, "pushidx commit", ALLOCSET_DEFAULT_SIZES);
	plugin_permit();
	if (XLogRecPtrIsInvalid(point))
		start_afresh();
	else
		resume(point);
	routing = true;
}
