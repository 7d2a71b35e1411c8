/*
 * refresh.h
 *	  Doing one task of a batch: running its query, and working out the events and what follows.
 */
#ifndef PUSHIDX_QUERY_REFRESH_H
#define PUSHIDX_QUERY_REFRESH_H

#include "live/query/batch.h"

extern bool refresh_suits_process(const Task *task);
extern void refresh_task(const Batch *batch, Task *task);
extern List *refresh_merge_settings(List *names, List *more);

#endif /* PUSHIDX_QUERY_REFRESH_H */
