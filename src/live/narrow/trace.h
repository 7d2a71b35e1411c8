/*
 * trace.h
 *	  Noting, while a statement runs, how far its nodes are read and which rows they return.
 *
 * A trace lives in the statement's own memory, and so ends with the statement.
 */
#ifndef PUSHIDX_NARROW_TRACE_H
#define PUSHIDX_NARROW_TRACE_H

#include "executor/execdesc.h"

#include "live/narrow/values.h"

/* What one node has done, over all its scans. */
typedef struct NodeTrace
{
	ExecProcNodeMtd next; /* the node's own method */
	bool finished;		  /* has it ever reported the end of its rows? */
	TupleTableSlot *last; /* what its last call returned, which is still valid; or NULL */

	bool has_rows;			 /* does "rows" have all that it has returned? */
	List *rows;				 /* MinimalTuples, with NULL in the columns that nothing uses */
	Bitmapset *columns;		 /* those that are used */
	TupleTableSlot *scratch; /* for forming the rows */

	List *params;		/* for the top of a correlated subplan, its parParam */
	List *param_values; /* the Values that each of those has had */

	Values *probes; /* for the top of a hashed subplan, the values looked up in it */

	/* For a scan in order of distance, or of a float8 that falls with it. */
	Expr *distance; /* that expression of the table's row */
	ExprState *distance_state;
	bool descending;
	bool nulls_first;
	double farthest; /* the last in that order of the values returned */
	bool met_null;
} NodeTrace;

extern void trace_start(QueryDesc *query);
extern NodeTrace *trace_find(const PlanState *state);
extern List *trace_join_clauses(const Join *join);
extern PlanState *trace_row_source(PlanState *state);

#endif /* PUSHIDX_NARROW_TRACE_H */
