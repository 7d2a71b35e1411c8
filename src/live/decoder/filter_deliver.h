/*
 * filter_deliver.h
 *	  What the decoder does for a filter's task, beyond what it does for a query's.
 *
 * live/decoder/query_deliver.c calls the first, and later either the second or the last two.
 */
#ifndef PUSHIDX_DECODER_FILTER_DELIVER_H
#define PUSHIDX_DECODER_FILTER_DELIVER_H

#include "live/query/batch.h"

extern void filter_judge(const Batch *batch, Task *task);
extern void filter_take_back(const Task *task);
extern void filter_record(const Batch *batch, const Task *task, CommitPosition position);
extern void filter_accept(const Batch *batch, const Task *task);

#endif /* PUSHIDX_DECODER_FILTER_DELIVER_H */
