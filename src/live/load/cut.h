/*
 * cut.h
 *	  Making a snapshot that sees exactly the commits up to a position in the WAL.
 */
#ifndef PUSHIDX_LOAD_CUT_H
#define PUSHIDX_LOAD_CUT_H

#include "access/xlogdefs.h"
#include "utils/snapshot.h"

extern Snapshot cut_snapshot(Snapshot before, XLogRecPtr cut);

#endif /* PUSHIDX_LOAD_CUT_H */
