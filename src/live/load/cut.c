/*
 * cut.c
 *	  A snapshot that sees exactly the commits up to a point in the WAL.
 *
 * No ordinary snapshot does, since transactions become visible in another order than
 * their commit records.  But one taken now sees all up to the cut, thanks to the
 * decoder's gate, and whatever else it sees has its commit record between the cut and
 * the present end of WAL.  So we read that stretch and list those transactions as still
 * running.  The snapshot from before the cut has kept the rows they deleted.
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "miscadmin.h"
#include "utils/snapmgr.h"

#include "base/fault.h"
#include "base/wal.h"
#include "live/load/cut.h"

#define SLOW_CUT_MICROSECONDS 20000

static void
append_xids(StringInfo list, const TransactionId *xids, int count)
{
	if (count > 0)
		appendBinaryStringInfo(list, (const char *) xids, count * sizeof(TransactionId));
}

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
		XLogReaderFree(reader); /* closes a file that nothing else would */
	}
	PG_END_TRY();
}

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
	 * The server leaves the reader's own transaction out.  A worker that borrows the snapshot would
	 * take it for aborted, and set hint bits that undo its writes.  Marking the snapshot as
	 * overflowed has its subtransactions looked up in pg_subtrans.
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

	/* The reader's own transaction has not committed either. */
	snapshot.curcid = FirstCommandId;

	Assert(!snapshot.copied);
	return RegisterSnapshot(&snapshot);
}
