/*
 * candidates.h
 *	  The rows that a ranking has yet to return, as a queue with the lowest lower bound first.
 *
 * If the rows are about equally far from the query, none can be returned until all have been found.
 * So those that do not fit in work_mem wait in a temporary file.
 */
#ifndef PUSHIDX_AM_CANDIDATES_H
#define PUSHIDX_AM_CANDIDATES_H

#include "lib/pairingheap.h"

#include "vector/search/search.h"

/* A row that the search has found and that has not been returned yet. */
typedef struct Candidate
{
	pairingheap_node node;
	Neighbor neighbor;
	bool accepted;			 /* is it known to be visible and to pass the filter? */
	ItemPointerData version; /* of the row that is visible, once it is accepted */
} Candidate;

typedef struct Candidates Candidates;

extern Candidates *candidates_begin(MemoryContext context);
extern void candidates_add(Candidates *queue, Candidate *candidate);
extern const Candidate *candidates_first(const Candidates *queue);
extern Candidate *candidates_take(Candidates *queue);
extern void candidates_end(Candidates *queue);

#endif /* PUSHIDX_AM_CANDIDATES_H */
