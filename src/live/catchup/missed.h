/*
 * missed.h
 *	  Sending the changes that a filter has missed while it was behind.
 *
 * This runs in a lane's worker, as the subscriber and within sandbox_run_inline().  "before" and
 * "after" are the filter's predicates at the two ends of what is sent.  They are the same pointer
 * if the predicate has not changed.
 */
#ifndef PUSHIDX_CATCHUP_MISSED_H
#define PUSHIDX_CATCHUP_MISSED_H

#include "live/load/load_plan.h"
#include "live/query/refresh.h"

typedef struct Missed Missed;

extern Missed *missed_begin(Refresh *refresh, const TableInfo *table);
extern bool missed_send_net_effect(Missed *missed, int64 from, int64 to, const LoadItem *before,
								   const LoadItem *after);
extern void missed_send_commits(Missed *missed, int64 from, int64 to, const LoadItem *before,
								const LoadItem *after);
extern HistoryPoint missed_send_stretch(Missed *missed, HistoryPoint from, HistoryPoint to,
										const LoadItem *item, TimestampTz deadline);
extern bool missed_has_settled(const Missed *missed, const TupleTableSlot *row);
extern bool missed_accepts(Missed *missed, const LoadItem *item, TupleTableSlot *row);

#endif /* PUSHIDX_CATCHUP_MISSED_H */
