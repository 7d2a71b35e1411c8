/*
 * stream.h
 *	  The decoder's reading of the WAL, commit by commit.
 */
#ifndef PUSHIDX_WORKER_STREAM_H
#define PUSHIDX_WORKER_STREAM_H

#include "access/xlogdefs.h"
#include "datatype/timestamp.h"

extern void stream_start(void);
extern void stream_route(XLogRecPtr until);
extern XLogRecPtr stream_position(void);
extern int64 stream_take_commit_count(void);
extern void stream_advance_slot(void);
extern void stream_serve_queries(void);
extern void stream_do_housekeeping(uint64 request, TimestampTz now);

#endif /* PUSHIDX_WORKER_STREAM_H */
