/*
 * stream.h
 *	  The decoder's way through the WAL, commit by commit.
 */
#ifndef PUSHIDX_WORKER_STREAM_H
#define PUSHIDX_WORKER_STREAM_H

#include "access/xlogdefs.h"
#include "datatype/timestamp.h"

/* Start the router, on the slot that was kept or on a new one, which waits for transactions. */
extern void stream_start(void);

/* Route every record that begins before this point, which must have been inserted. */
extern void stream_route(XLogRecPtr until);

/* The end of the last record that was read. */
extern XLogRecPtr stream_position(void);

/* How many of this database's commits have been read since the last call. */
extern int64 stream_take_commit_count(void);

extern void stream_advance_slot(void);
extern void stream_do_housekeeping(uint64 request, TimestampTz now);

#endif /* PUSHIDX_WORKER_STREAM_H */
