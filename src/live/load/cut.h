/*
 * cut.h
 *	  A snapshot that sees exactly the commits up to a point in the WAL.
 */
#ifndef PUSHIDX_LOAD_CUT_H
#define PUSHIDX_LOAD_CUT_H

#include "access/xlogdefs.h"
#include "utils/snapshot.h"

/*
 * "before" is a registered snapshot, taken before the WAL reached the cut, and the
 * decoder has seen every commit up to the cut become visible.  The result is registered.
 */
extern Snapshot cut_snapshot(Snapshot before, XLogRecPtr cut);

#endif /* PUSHIDX_LOAD_CUT_H */
