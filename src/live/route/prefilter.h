/*
 * prefilter.h
 *	  Looking at several of a transaction's changes at once, before they are routed.
 *
 * Among a million subscriptions, each probe of the guard index waits for memory, and so does the
 * first look at what it finds.  The sieve has those waits overlap.  It also tells which changes
 * have no candidates, and need not be routed at all.  That holds until the transaction ends,
 * since no subscription or bound value becomes live within one.
 */
#ifndef PUSHIDX_ROUTE_PREFILTER_H
#define PUSHIDX_ROUTE_PREFILTER_H

#include "live/decoder/compiled.h"

#define MAX_RUN 32

/* Changes of one relation, under one layout.  No tuple has an external value. */
typedef struct Run
{
	int count;
	HeapTuple tuples[MAX_RUN][NUM_VERSIONS]; /* NULL for a version that there is not */
} Run;

/* Are all of the table's guards plain keys, and cheap enough to compute twice? */
extern bool prefilter_suits(const CompiledTable *table);

/*
 * If so: a bit for each change that may have candidates.  "attnums" says where each of the
 * table's columns is in these tuples.  Uses the table's row slots.
 */
extern uint32 prefilter_run(CompiledTable *table, const Run *run, TupleDesc desc,
							const AttrNumber *attnums);

#endif /* PUSHIDX_ROUTE_PREFILTER_H */
