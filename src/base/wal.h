/*
 * wal.h
 *	  Reading the server's own WAL.
 */
#ifndef PUSHIDX_BASE_WAL_H
#define PUSHIDX_BASE_WAL_H

#include "access/xact.h"
#include "access/xlogreader.h"

/* The callbacks for an XLogReader that never waits for WAL to be written; see wal_read(). */
extern XLogReaderRoutine wal_reader_routine;

extern XLogRecPtr wal_end(void);
extern XLogRecPtr wal_next_record(XLogRecPtr end);
extern void wal_read(XLogReaderState *reader);
extern bool wal_parse_commit(XLogReaderState *reader, TransactionId *xid,
							 xl_xact_parsed_commit *commit);

#endif /* PUSHIDX_BASE_WAL_H */
