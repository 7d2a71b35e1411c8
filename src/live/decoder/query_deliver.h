/*
 * query_deliver.h
 *	  Judging the runs of a batch, and putting their events in the channels' queues.
 */
#ifndef PUSHIDX_DECODER_QUERY_DELIVER_H
#define PUSHIDX_DECODER_QUERY_DELIVER_H

#include "live/query/batch.h"

extern void query_judge(Batch *batch);
extern void query_deliver(Batch *batch, CommitPosition commit_pos);

#endif /* PUSHIDX_DECODER_QUERY_DELIVER_H */
