/*
 * gather.h
 *	  Reading a table's rows into a build's feed, with parallel workers if they would help.
 */
#ifndef PUSHIDX_AM_GATHER_H
#define PUSHIDX_AM_GATHER_H

#include "access/parallel.h"
#include "nodes/execnodes.h"

#include "vector/index/input.h"

/* Is offered each vector before the feed is, and says whether it has taken it. */
typedef bool (*VectorClaim)(void *arg, ItemPointer tid, Vector vector);

typedef struct Gathering
{
	/* From the caller. */
	Relation heap;
	IndexInfo *info;
	SideIndex *side;
	VectorClaim claim; /* or NULL; one takes no workers */
	void *claim_arg;

	BuildInput *input;
	IndexBuildResult result;
	MemoryContext row_context; /* reset after each row */
	ParallelContext *parallel; /* if the feed is in the workers' files */
} Gathering;

extern void gather_rows(Gathering *gathering);

/* Once the feed has ended.  Until then the process may be in parallel mode. */
extern void gather_end(Gathering *gathering);

#endif /* PUSHIDX_AM_GATHER_H */
