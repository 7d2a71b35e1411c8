/*
 * input.h
 *	  A build's vectors, in an order that depends on nothing but the seed and their contents.
 *
 * The vectors are sorted by their hashes, so any prefix is a random sample, and equal vectors are
 * neighbours.  The vectors of rows that are dead to new transactions come last.
 *
 * A build adds all rows, and then calls input_fit() or input_insert().  A method's build() reads
 * the vectors with input_rewind() and input_next().  The amount of memory affects how fast a build
 * is, but never the index that results.
 */
#ifndef PUSHIDX_INDEX_INPUT_H
#define PUSHIDX_INDEX_INPUT_H

#include "utils/tuplesort.h"
#include "utils/tuplestore.h"

#include "vector/index/node.h"

/*
 * How a build divides maintenance_work_mem, in sixteenths.  The method gets the rest after the sort
 * and the sample (BuildInput.sample), and uses it for fitting or for pages that it keeps in memory.
 * Adopting a state takes no sample.
 */
#define INPUT_SORT_SHARE 4
#define INPUT_SAMPLE_SHARE 1
#define METHOD_SHARE (16 - INPUT_SORT_SHARE - INPUT_SAMPLE_SHARE)
#define ADOPTION_SHARE (16 - INPUT_SORT_SHARE)

/* The hashes of live rows are spread evenly below this. */
#define INPUT_HASH_RANGE (UINT64CONST(1) << 62)

/* What has been added to an input. */
typedef struct InputCounts
{
	int dims;	   /* zero until the first vector */
	int64 vectors; /* excluding the odd rows */
	int64 live;	   /* vectors of rows that new transactions can see */
	int64 zeroes;  /* zero vectors, under cosine */
	int64 nulls;
} InputCounts;

/* The rows of one build, or of one process's part of it. */
struct BuildInput
{
	Tuplesortstate *sort;
	Tuplestorestate *sample; /* the first vectors, to be read again */
	bool sampling;			 /* are vectors that are read being added to the sample? */
	TupleTableSlot *in;
	TupleTableSlot *out;
	InputCounts counts;
	uint64 hash;  /* of the vector last read */
	RowKeys keys; /* of that vector's row */
	int workers;  /* parallel workers that the method may launch */
};

extern BuildInput *input_begin(SortCoordinate coordinate, int sharers);
extern void input_add(BuildInput *input, const SideIndex *side, ItemPointer tid, Vector vector,
					  const RowKeys *keys, bool live);
extern void input_add_null(BuildInput *input, ItemPointer tid);

extern InputCounts input_hand_over(BuildInput *part);
extern void input_take_over(BuildInput *input, InputCounts part);

extern void input_fit(BuildInput *input, SideIndex *side);
extern void input_insert(BuildInput *input, SideIndex *side);

extern void input_rewind(BuildInput *input, bool is_last);
extern const float *input_next(BuildInput *input, ItemPointer tid);

#endif /* PUSHIDX_INDEX_INPUT_H */
