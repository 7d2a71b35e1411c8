/*
 * history.h
 *	  Keeping the changes that the decoder routes while a worker is behind it, and replaying them.
 *
 * A stale filter is sent its table's changes from the history when it catches up.  And a run's new
 * dependencies and predicates have not seen the commits since its cut.  Replaying those changes
 * against them tells whether it must run again, which it otherwise would after any change to their
 * tables.  A change that is not kept sets CompiledTable.unkept_at.
 */
#ifndef PUSHIDX_ROUTE_HISTORY_H
#define PUSHIDX_ROUTE_HISTORY_H

#include "live/query/batch.h"

extern void history_keep_journal(CommitPosition commit_pos);
extern void history_replay(const Batch *batch);
extern void history_trim(void);

#endif /* PUSHIDX_ROUTE_HISTORY_H */
