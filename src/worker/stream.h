/*
 * stream.h
 *	  The decoder's way through the WAL, commit by commit.
 */
#ifndef PUSHIDX_STREAM_H
#define PUSHIDX_STREAM_H

#include "access/xlogdefs.h"

/* Make the slot, which waits for open transactions, and start the router. */
extern void stream_start(void);

/* Route every record that begins before this point, which must have been inserted. */
extern void stream_route(XLogRecPtr until);

/* The end of the last record that was read. */
extern XLogRecPtr stream_position(void);

extern void stream_advance_slot(void);

#endif /* PUSHIDX_STREAM_H */
