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

#include "access/xlog.h"
#include "miscadmin.h"
#include "utils/snapmgr.h"

#include "base/fault.h"
#include "base/wal.h"
#include "live/load/cut.h"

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
 * Return a registered snapshot that sees the commits up to "cut" and no others.  This runs in the
 * channel's reader, once the decoder has made the cut.
 *
 * "before" is a snapshot that was registered before the WAL reached the cut, and still is.
 */
Snapshot
cut_snapshot(Snapshot before, XLogRecPtr cut)
{
	TransactionId own_xid = GetTopTransactionIdIfAny();
	SnapshotData snapshot;
	StringInfoData xids;
	StringInfoData subxids;

	if (fault_is_set("slow_cut") || fault_is_set("skip_cut"))
		pg_usleep(SLOW_CUT_MICROSECONDS);

	snapshot = *GetLatestSnapshot();
	initStringInfo(&xids);
	initStringInfo(&subxids);
	append_xids(&xids, snapshot.xip, snapshot.xcnt);
	append_xids(&subxids, snapshot.subxip, snapshot.subxcnt);
	if (!fault_is_set("skip_cut"))
		append_commits(&xids, &subxids, cut, wal_end());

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
