/*
 * timer.h
 *	  Working out the next moment at which the clock can change a query's result.
 *
 * That is possible if the query reads the clock in only two ways:
 *
 * - a "step", such as current_date, which has one value for a long while and may stand anywhere;
 * - a "threshold", such as now() - '1 hour', which advances with the clock and is compared by an
 *   inequality with a constant or with the columns of one table.
 *
 * These functions run when the query's statement ends, with its snapshot and its locks.
 */
#ifndef PUSHIDX_NARROW_TIMER_H
#define PUSHIDX_NARROW_TIMER_H

#include "datatype/timestamp.h"
#include "executor/execdesc.h"

/* Returns a condition, on range table entry 1, for the rows of this table that could matter. */
typedef Expr *(*TimerRows)(Oid relid, void *arg);

extern TimestampTz timer_next_moment(QueryDesc *query, Query *parsed, TimerRows rows, void *arg);
extern Node *timer_relax(QueryDesc *query, Node *clause, TimestampTz until);

#endif /* PUSHIDX_NARROW_TIMER_H */
