/*
 * gather.h
 *	  Reading a table's rows into a build's input, with parallel workers if they would help.
 */
#ifndef PUSHIDX_AM_GATHER_H
#define PUSHIDX_AM_GATHER_H

#include "access/parallel.h"
#include "nodes/execnodes.h"

#include "vector/index/input.h"

/*
 * A callback that is offered each vector first, and returns true to keep the vector out of the
 * input.  A build that adopts a saved state uses it.
 */
typedef bool (*VectorClaim)(void *arg, ItemPointer tid, Vector vector, const RowKeys *keys);

/* One build's scan of its table. */
typedef struct Gathering
{
	/* From the caller. */
	Relation heap;
	IndexInfo *info;
	SideIndex *side;
	VectorClaim claim; /* or NULL; with a claim, no workers are used */
	void *claim_arg;

	BuildInput *input; /* this and the result are set by gather_rows() */
	IndexBuildResult result;
	MemoryContext row_context; /* reset after each row */
	ParallelContext *parallel; /* set while the input is in the workers' files */
} Gathering;

extern void gather_rows(Gathering *gathering);

extern void gather_end(Gathering *gathering);

#endif /* PUSHIDX_AM_GATHER_H */
