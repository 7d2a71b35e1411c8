/*
 * drift.h
 *	  Telling when an index has drifted far enough to be refitted.
 *
 * To know the drift exactly, one must count the index's nodes.  Writers use an upper bound instead,
 * the insert counter of refit_shmem.h, and request a refit worker once that bound passes the limit.
 * If the library is not preloaded there are no workers, and writers do nothing.
 */
#ifndef PUSHIDX_AM_DRIFT_H
#define PUSHIDX_AM_DRIFT_H

#include "vector/index/side_index.h"

extern void drift_note_change(SideIndex *side, int64 inserted);
extern bool drift_may_be_due(SideIndex *side);
extern bool drift_is_due(SideIndex *side);

#endif /* PUSHIDX_AM_DRIFT_H */
