/*
 * verdict.h
 *	  Working out for how long a filter's predicate is right, when it was resolved from the clock.
 *
 * A row's "verdict" is whether the policy and the filter accept it.  The predicate has the time of
 * its cut in the place of the clock.  It gives the right verdict on the table's present rows until
 * a moment that is found here, and likewise on a row that is written meanwhile, unless that row
 * meets a Read that is made here.  ../catchup/README argues that this is right and reveals no
 * hidden row.
 */
#ifndef PUSHIDX_NARROW_VERDICT_H
#define PUSHIDX_NARROW_VERDICT_H

#include "datatype/timestamp.h"

#include "live/filter/reads.h"
#include "live/filter/table.h"

/* A policy and a filter, in which all is folded but their own readings of the clock. */
typedef struct Verdicts
{
	const TableInfo *table;
	Node *policy; /* NULL if there is none */
	Node *filter;
	Node *resolved_policy; /* as it is in the predicate */
} Verdicts;

extern Read *verdict_watch(const Verdicts *verdicts, TimestampTz *due_at);

#endif /* PUSHIDX_NARROW_VERDICT_H */
