/*
 * query_log.h
 *	  The decoder's log of the rows that have left and entered a counter since its last cut.
 *
 * While LiveQuery.logging is set, the log has every change that the query's dependencies have
 * matched since that cut.  The order of the changes does not matter.  None of this needs a lock.
 */
#ifndef PUSHIDX_DECODER_QUERY_LOG_H
#define PUSHIDX_DECODER_QUERY_LOG_H

#include "executor/tuptable.h"

#include "live/query/batch.h"

extern void query_log_row(LiveQuery *query, int version, const TupleTableSlot *row,
						  const Bitmapset *columns);
extern void query_log_stop(LiveQuery *query);
extern void query_log_hand_over(LiveQuery *query, Task *task);
extern void query_log_take_back(LiveQuery *query, const Task *task);

#endif /* PUSHIDX_DECODER_QUERY_LOG_H */
