/*
 * demand.h
 *	  Carrying down a finished plan what each node's rows must meet to affect the result.
 */
#ifndef PUSHIDX_NARROW_DEMAND_H
#define PUSHIDX_NARROW_DEMAND_H

#include "executor/execdesc.h"

/* One scan of a table, and the clauses that each of its rows must pass to matter. */
typedef struct ScanDemand
{
	Scan *scan;
	bool in_subplan;
	bool is_shut;	  /* is it beneath a one-time filter that was not found true? */
	bool is_in_order; /* is a row tested by "own" alone, and in that order? */
	List *own;		  /* the scan's own clauses, with known values in place of Params */
	List *derived;	  /* from windows, joins and a partial index, in the same terms */
} ScanDemand;

extern List *demand_find(QueryDesc *query, const Query *parsed, bool hides_rows);

#endif /* PUSHIDX_NARROW_DEMAND_H */
