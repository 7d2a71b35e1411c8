/*
 * probe_search.h
 *	  Finding the subscriptions that a row would reach, outside the decoder.
 */
#ifndef PUSHIDX_API_PROBE_SEARCH_H
#define PUSHIDX_API_PROBE_SEARCH_H

#include "live/subscription/candidate.h"

/* One call of candidates() or matches().  A version of the row that was not given is NULL. */
typedef struct Probe
{
	const TableInfo *table;				  /* locked */
	HeapTupleHeader tuples[NUM_VERSIONS]; /* the arguments */
	TupleTableSlot *rows[NUM_VERSIONS];	  /* the same, deformed */
	StringInfo deferred;				  /* in a backend: collects the ids left to the worker */
	const int64 *only;					  /* in the worker: those ids, ascending; else NULL */
	int nonly;
} Probe;

extern void probe_search(Probe *probe, bool exact, StringInfo ids);

#endif /* PUSHIDX_API_PROBE_SEARCH_H */
