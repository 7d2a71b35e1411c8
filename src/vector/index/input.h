/*
 * input.h
 *	  A build's vectors, in an order that depends on nothing but the seed and their contents.
 *
 * The order is that of their hashes, so any prefix is a random sample, and equal vectors are
 * neighbours.  Those of rows that are dead to new transactions come last.
 *
 * Memory decides how fast a build is, and never what it builds.
 */
#ifndef PUSHIDX_INDEX_INPUT_H
#define PUSHIDX_INDEX_INPUT_H

#include "utils/tuplesort.h"
#include "utils/tuplestore.h"

#include "vector/index/node.h"

/*
 * In sixteenths of maintenance_work_mem.  A method has the rest, to fit in or for its image; and
 * adopting a state takes no sample.
 */
#define INPUT_SORT_SHARE 4
#define INPUT_SAMPLE_SHARE 1
#define METHOD_SHARE (16 - INPUT_SORT_SHARE - INPUT_SAMPLE_SHARE)
#define ADOPTION_SHARE (16 - INPUT_SORT_SHARE)

/* The hashes of live rows are spread evenly below this. */
#define INPUT_HASH_RANGE (UINT64CONST(1) << 62)

/* What a feed has counted. */
typedef struct InputCounts
{
	int dims;
	int64 vectors;
	int64 live;
	int64 zeroes;
	int64 nulls;
} InputCounts;

struct BuildInput
{
	Tuplesortstate *sort;
	Tuplestorestate *sample; /* the first vectors, to be read again */
	bool sampling;			 /* are more being added to it? */
	TupleTableSlot *in;
	TupleTableSlot *out;
	InputCounts counts;
	uint64 hash; /* of the vector last read */
	int workers; /* that the method may launch */
};

/* So many feeds share the memory.  The coordinate is NULL unless the sort is a parallel one. */
extern BuildInput *input_begin(SortCoordinate coordinate, int sharers);
extern void input_add(BuildInput *input, const SideIndex *side, ItemPointer tid, Vector vector,
					  bool live);
extern void input_add_null(BuildInput *input, ItemPointer tid);

/* End one process's part of a parallel sort, and count that part in the leader's feed. */
extern InputCounts input_hand_over(BuildInput *part);
extern void input_take_over(BuildInput *input, InputCounts part);

/* End the feed: fit an empty index to all that was added, or insert it into one that is fitted. */
extern void input_fit(BuildInput *input, SideIndex *side);
extern void input_insert(BuildInput *input, SideIndex *side);

/*
 * For the methods.  A vector lasts until the next call.  All that is read before the last
 * rewind has to be stored, so it should be no more than a sample.
 */
extern void input_rewind(BuildInput *input, bool is_last);
extern const float *input_next(BuildInput *input, ItemPointer tid);

#endif /* PUSHIDX_INDEX_INPUT_H */
