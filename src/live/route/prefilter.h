/*
 * prefilter.h
 *	  Probing the guard index for several of a transaction's changes at once, before routing them.
 *
 * With a million subscriptions, each probe of the guard index misses the CPU's cache, and so does
 * the first look at what it finds.  The prefilter makes those misses overlap.  It also tells the
 * decoder which changes have no candidates, and need not be routed at all.  That answer holds for
 * the whole transaction, since no subscription or bound value becomes live within one.
 */
#ifndef PUSHIDX_ROUTE_PREFILTER_H
#define PUSHIDX_ROUTE_PREFILTER_H

#include "live/decoder/compiled.h"

/* A run's changes are the bits of a uint32. */
#define MAX_RUN 32

/*
 * A "run" is a series of consecutive changes to one relation, under one layout.  No tuple has an
 * external value.
 */
typedef struct Run
{
	int count;
	HeapTuple tuples[MAX_RUN][NUM_VERSIONS]; /* NULL for a version that does not exist */
} Run;

extern bool prefilter_suits(const CompiledTable *table);
extern uint32 prefilter_run(CompiledTable *table, const Run *run, TupleDesc desc,
							const AttrNumber *attnums);

#endif /* PUSHIDX_ROUTE_PREFILTER_H */
