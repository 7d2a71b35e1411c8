/*
 * undo.h
 *	  Letting statements see their tables as they were at an earlier position of the history.
 *
 * This runs in a lane's worker, under the snapshot of a cut.  No snapshot of an earlier commit can
 * be had, but the history has the changes between that commit and the cut.
 */
#ifndef PUSHIDX_CATCHUP_UNDO_H
#define PUSHIDX_CATCHUP_UNDO_H

#include "live/query/refresh.h"

typedef struct Undo Undo;

/* How a call of undo_run() has gone.  After either of the last two, its results are of no use. */
typedef enum UndoOutcome
{
	UNDO_DONE,
	UNDO_BYPASSED, /* a statement has read a changed table with a plan that was not made for this */
	UNDO_IMPOSSIBLE /* the changes to some table are not all known, or are too many */
} UndoOutcome;

extern Undo *undo_begin(const Refresh *refresh);
extern UndoOutcome undo_run(Undo *undo, int64 position, void (*body)(void *arg), void *arg);

#endif /* PUSHIDX_CATCHUP_UNDO_H */
