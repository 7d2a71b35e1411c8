/*
 * cut.c
 *	  Making a snapshot that sees exactly the commits up to a position in the WAL.
 *
 * That position is called the cut.  No ordinary snapshot matches a cut, because transactions do not
 * become visible in the order of their commit records.
 *
 * But the decoder waits for each transaction to become visible before it routes it, and chooses the
 * cut between two transactions.  So a snapshot that is taken afterwards sees every commit up to the
 * cut, and any other transaction that it sees has its commit record between the cut and the present
 * end of the WAL.  We read that stretch of WAL, and list the transactions that commit there as
 * still running.  The rows that they deleted are still there, because the caller has held another
 * snapshot since before the cut.
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "miscadmin.h"
#include "storage/proc.h"
#include "utils/snapmgr.h"

#include "base/fault.h"
#include "base/wal.h"
#include "live/load/cut.h"
#include "live/sandbox/remote.h"

/* Tests set fault points that pause for this long, so that more commits follow the cut. */
#define SLOW_CUT_MICROSECONDS 20000

static void
append_xids(StringInfo list, const TransactionId *xids, int count)
{
	if (count > 0)
		appendBinaryStringInfo(list, (const char *) xids, count * sizeof(TransactionId));
}

/*
 * Append the XIDs of this database's transactions that commit between two positions in the WAL, and
 * the XIDs of their subtransactions.
 */
static void
append_commits(StringInfo xids, StringInfo subxids, XLogRecPtr from, XLogRecPtr until)
{
	XLogReaderState *reader = XLogReaderAllocate(wal_segment_size, NULL, &wal_reader_routine, NULL);

	if (reader == NULL)
		ereport(ERROR, (errcode(ERRCODE_OUT_OF_MEMORY), errmsg("out of memory")));
	PG_TRY();
	{
		for (XLogBeginRead(reader, wal_next_record(from)); reader->EndRecPtr < until;)
		{
			TransactionId xid;
			xl_xact_parsed_commit commit;

			CHECK_FOR_INTERRUPTS();
			wal_read(reader);
			if (!wal_parse_commit(reader, &xid, &commit) || commit.dbId != MyDatabaseId)
				continue;
			append_xids(xids, &xid, 1);
			append_xids(subxids, commit.subxacts, commit.nsubxacts);
		}
	}
	PG_FINALLY();
	{
		XLogReaderFree(reader); /* an abort would not close its file */
	}
	PG_END_TRY();
}

/*
 * Return a registered snapshot that sees the commits up to "cut" and no others.  The decoder must
 * have reached the cut.
 *
 * "before" is a snapshot that is still registered.  If it was taken before the WAL reached the cut,
 * this cannot fail.  Otherwise the result is NULL if "before" sees a commit after the cut, since
 * the rows that such a commit deleted may be gone.
 */
Snapshot
cut_snapshot(Snapshot before, XLogRecPtr cut)
{
	TransactionId own_xid = GetTopTransactionIdIfAny();
	SnapshotData snapshot;
	StringInfoData xids;
	StringInfoData subxids;
	Size first_hidden;

	if (fault_is_set("slow_cut") || fault_is_set("skip_cut"))
		pg_usleep(SLOW_CUT_MICROSECONDS);

	snapshot = *GetLatestSnapshot();
	initStringInfo(&xids);
	initStringInfo(&subxids);
	append_xids(&xids, snapshot.xip, snapshot.xcnt);
	append_xids(&subxids, snapshot.subxip, snapshot.subxcnt);
	first_hidden = xids.len / sizeof(TransactionId);
	if (!fault_is_set("skip_cut") && wal_end() > cut)
		append_commits(&xids, &subxids, cut, wal_end());
	for (Size i = first_hidden; i < xids.len / sizeof(TransactionId); i++)
		if (!XidInMVCCSnapshot(((TransactionId *) xids.data)[i], before))
			return NULL;

	/*
	 * The server leaves the reader's own transaction out of the list.  A sandbox worker that
	 * borrows the snapshot would then take that transaction for aborted, and set hint bits that
	 * undo its writes.  Marking the snapshot as overflowed has its subtransactions looked up in
	 * pg_subtrans.
	 */
	if (TransactionIdIsValid(own_xid))
	{
		append_xids(&xids, &own_xid, 1);
		snapshot.suboverflowed = true;
	}

	snapshot.xmin = before->xmin;
	snapshot.xip = (TransactionId *) xids.data;
	snapshot.xcnt = xids.len / sizeof(TransactionId);
	snapshot.subxip = (TransactionId *) subxids.data;
	snapshot.subxcnt = subxids.len / sizeof(TransactionId);

	/* Hide the reader's own writes too.  The decoder routes them when they commit. */
	snapshot.curcid = FirstCommandId;

	Assert(!snapshot.copied);
	return RegisterSnapshot(&snapshot);
}

/*
 * Make a cut's snapshot the snapshot of this REPEATABLE READ transaction, so that the statements of
 * VOLATILE functions use it too.  The transaction's own snapshot must have the same xmin, and the
 * cut's must stay registered for as long as statements run.
 *
 * RestoreTransactionSnapshot() cannot do this, since a cut may list more XIDs than it has room for.
 */
void
cut_adopt(Snapshot snapshot)
{
	Snapshot own = GetTransactionSnapshot();

	Assert(IsolationUsesXactSnapshot() && own->copied && own->xmin == snapshot->xmin);
	own->xmax = snapshot->xmax;
	own->xip = snapshot->xip;
	own->xcnt = snapshot->xcnt;
	own->subxip = snapshot->subxip;
	own->subxcnt = snapshot->subxcnt;
	own->suboverflowed = snapshot->suboverflowed;
}

/* Append a snapshot to a request for a sandbox worker. */
void
cut_put_snapshot(StringInfo request, Snapshot snapshot)
{
	Size size = EstimateSnapshotSpace(snapshot);
	char *bytes = palloc0(size);

	SerializeSnapshot(snapshot, bytes);
	remote_put(request, bytes, size);
}

/*
 * Read the reader's snapshot from a request, push it as the active snapshot, and return it.
 *
 * The worker's transaction snapshot takes over the reader's xmin, which keeps the rows from being
 * removed.  It gets none of the XIDs, since a cut can list more than a transaction snapshot has
 * room for.
 */
Snapshot
cut_get_snapshot(StringInfo request)
{
	Snapshot snapshot = RestoreSnapshot(remote_get(request, NULL));
	SnapshotData bounds = *snapshot;

	bounds.xcnt = 0;
	bounds.subxcnt = 0;
	RestoreTransactionSnapshot(&bounds, MyProc->lockGroupLeader);
	PushActiveSnapshot(snapshot);
	return snapshot;
}
