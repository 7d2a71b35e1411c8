/*
 * query_record.h
 *	  Telling a durable channel's writer what it must store about a query besides its events.
 *
 * These do nothing for a channel that is not durable.
 */
#ifndef PUSHIDX_DECODER_QUERY_RECORD_H
#define PUSHIDX_DECODER_QUERY_RECORD_H

#include "live/query/batch.h"

extern void query_record_loading(const Task *task, const Removal *gone, CommitPosition commit_pos);
extern void query_record_names(const Task *task, CommitPosition commit_pos);

#endif /* PUSHIDX_DECODER_QUERY_RECORD_H */
