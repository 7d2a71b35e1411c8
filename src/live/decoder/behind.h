/*
 * behind.h
 *	  The decoder's record of the filters that are behind, for which it keeps the history.
 *
 * The history is kept for a stale filter that holds rows, from the transaction in which it became
 * stale.  For one that holds none it is kept from the cut of its run, unless it has been reset
 * since.  See live/catchup/README.
 */
#ifndef PUSHIDX_DECODER_BEHIND_H
#define PUSHIDX_DECODER_BEHIND_H

#include "live/query/batch.h"

/* These need Database.lock exclusively. */
extern void behind_update(LiveQuery *query);
extern void behind_fill_task(Task *task, LiveQuery *query, const Batch *batch);

extern void behind_reach(CommitPosition position);
extern void behind_begin(Subscription *sub);
extern void behind_admit_inert(LiveQuery *query);
extern bool behind_is_starting(const Subscription *sub);
extern bool behind_any_undoes(void);

extern void behind_note_outdating(LiveQuery *query, int64 position);
extern void behind_note_redefinition(LiveQuery *query);
extern void behind_set_put_off(LiveQuery *query, bool is_put_off);
extern void behind_advance(LiveQuery *query, int64 position);
extern LiveQuery *behind_oldest(void);

#endif /* PUSHIDX_DECODER_BEHIND_H */
