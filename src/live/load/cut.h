/*
 * cut.h
 *	  Making a snapshot that sees exactly the commits up to a position in the WAL.
 */
#ifndef PUSHIDX_LOAD_CUT_H
#define PUSHIDX_LOAD_CUT_H

#include "access/xlogdefs.h"
#include "lib/stringinfo.h"
#include "utils/snapshot.h"

extern Snapshot cut_snapshot(Snapshot before, XLogRecPtr cut);
extern void cut_adopt(Snapshot snapshot);
extern void cut_put_snapshot(StringInfo request, Snapshot snapshot);
extern Snapshot cut_get_snapshot(StringInfo request);

#endif /* PUSHIDX_LOAD_CUT_H */
