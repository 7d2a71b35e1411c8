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
 * These functions run when the query's statement ends, with its snapshot and its locks.  verdict.c
 * also applies them to a filter, for which there is no QueryDesc.
 */
#ifndef PUSHIDX_NARROW_TIMER_H
#define PUSHIDX_NARROW_TIMER_H

#include "datatype/timestamp.h"
#include "executor/execdesc.h"

/* However close together its rows' times are, the clock causes a run at most this often. */
#define TIMER_MIN_WAIT (USECS_PER_SEC / 2)

/* Where the next moment is not known, what reads the clock is run this often. */
#define TIMER_TICK (USECS_PER_SEC * 95 / 100)

/* A threshold that is compared with the rows of a table, which is range table entry 1. */
typedef struct Crossing
{
	Oid relid;
	Node *row;		   /* what the threshold is compared with */
	Node *time;		   /* the same, cast to the threshold's type */
	Oid type;		   /* that type, which is timestamp or timestamptz */
	Timestamp present; /* the threshold's value now */
} Crossing;

/* The arguments of timer_next_moment(). */
typedef struct TimerSearch
{
	QueryDesc *query; /* supplies the parameters; NULL if there are none */
	Query *parsed;	  /* rewritten */

	/* Returns a condition for the rows that could matter, or NULL to give up. */
	Expr *(*rows)(const Crossing *crossing, void *arg);
	void *arg;
	Node *barrier;	/* unless NULL, nothing that can leak is applied to rows that fail this */
	int64 row_wait; /* a row's moment is put off until this many microseconds from now */
} TimerSearch;

extern TimestampTz timer_next_moment(const TimerSearch *asked);
extern Node *timer_constant(Oid type, Timestamp time);
extern Node *timer_at(Node *tree, Node *time);
extern Node *timer_relax(QueryDesc *query, Node *clause, TimestampTz until);

#endif /* PUSHIDX_NARROW_TIMER_H */
