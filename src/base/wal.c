/*
 * wal.c
 *	  Reading the server's own WAL.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "access/xlog_internal.h"
#include "access/xlogutils.h"

#include "base/wal.h"

/*
 * The XLogReader's callback for reading a page.  The server's own callback sleeps and polls until
 * the WAL is there.  Our callers read only records that they know have been inserted, so this one
 * just flushes what is missing.
 */
static int
read_page(XLogReaderState *reader, XLogRecPtr page, int needed, XLogRecPtr record, char *buffer)
{
	TimeLineID timeline;
	XLogRecPtr flushed = GetFlushRecPtr(&timeline);
	WALReadError error;
	int count;

	if (flushed < page + needed)
	{
		XLogFlush(wal_end());
		flushed = GetFlushRecPtr(NULL);
		if (flushed < page + needed)
			elog(ERROR, "cannot read past the end of WAL at %X/%X", LSN_FORMAT_ARGS(flushed));
	}
	count = Min(flushed - page, XLOG_BLCKSZ);
	if (!WALRead(reader, buffer, page, count, timeline, &error))
		WALReadRaiseError(&error);
	return count;
}

XLogReaderRoutine wal_reader_routine = {
	.page_read = read_page,
	.segment_open = wal_segment_open,
	.segment_close = wal_segment_close,
};

/*
 * Returns the end of the last record inserted.  That is the insert position, except at the start of
 * a page, where the insert position lies past a page header that has not been written yet.
 */
XLogRecPtr
wal_end(void)
{
	XLogRecPtr insert = GetXLogInsertRecPtr();

	if (XLogSegmentOffset(insert, wal_segment_size) == SizeOfXLogLongPHD)
		return insert - SizeOfXLogLongPHD;
	if (insert % XLOG_BLCKSZ == SizeOfXLogShortPHD)
		return insert - SizeOfXLogShortPHD;
	return insert;
}

/* Returns where the next record begins, given the end of a record. */
XLogRecPtr
wal_next_record(XLogRecPtr end)
{
	if (XLogSegmentOffset(end, wal_segment_size) == 0)
		return end + SizeOfXLogLongPHD;
	return end % XLOG_BLCKSZ == 0 ? end + SizeOfXLogShortPHD : end;
}

/* Read the next record, which the caller knows to exist. */
void
wal_read(XLogReaderState *reader)
{
	char *problem = NULL;

	if (XLogReadRecord(reader, &problem) == NULL)
		ereport(ERROR, (errcode(ERRCODE_DATA_CORRUPTED),
						errmsg("could not read WAL at %X/%X", LSN_FORMAT_ARGS(reader->EndRecPtr)),
						problem != NULL ? errdetail_internal("%s", problem) : 0));
}

/*
 * If the record just read commits a transaction, prepared or not, set *xid and *commit and return
 * true.
 */
bool
wal_parse_commit(XLogReaderState *reader, TransactionId *xid, xl_xact_parsed_commit *commit)
{
	uint8 kind = XLogRecGetInfo(reader) & XLOG_XACT_OPMASK;

	if (XLogRecGetRmid(reader) != RM_XACT_ID ||
		(kind != XLOG_XACT_COMMIT && kind != XLOG_XACT_COMMIT_PREPARED))
		return false;
	ParseCommitRecord(XLogRecGetInfo(reader), (xl_xact_commit *) XLogRecGetData(reader), commit);
	*xid = kind == XLOG_XACT_COMMIT ? XLogRecGetXid(reader) : commit->twophase_xid;
	return true;
}
