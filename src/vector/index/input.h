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

#include "vector/index/side_index.h"

/*
 * In sixteenths of maintenance_work_mem.  A method has the rest, to fit in or for its image; and
 * adopting a state takes no sample.
 */
#define FEED_SORT_SHARE 4
#define FEED_SAMPLE_SHARE 1
#define METHOD_SHARE (16 - FEED_SORT_SHARE - FEED_SAMPLE_SHARE)
#define ADOPTION_SHARE (16 - FEED_SORT_SHARE)

/* The hashes of live rows are spread evenly below this. */
#define FEED_HASH_RANGE (UINT64CONST(1) << 62)

struct Feed
{
	Tuplesortstate *sort;
	Tuplestorestate *sample; /* the first vectors, to be read again */
	bool sampling;			 /* are more being added to it? */
	TupleTableSlot *in;
	TupleTableSlot *out;
	int dims;
	int64 count;
	int64 live;
	int64 zeroes; /* under cosine; these and the NULLs are not in the count */
	int64 nulls;
	uint64 hash; /* of the vector last read */
	int workers; /* that the method may launch */
};

/* What a feed has counted. */
typedef struct FeedTally
{
	int dims;
	int64 count;
	int64 live;
	int64 zeroes;
	int64 nulls;
} FeedTally;

/* So many feeds share the memory.  The coordinate is NULL unless the sort is a parallel one. */
extern Feed *feed_begin(SortCoordinate coordinate, int sharers);
extern void feed_add(Feed *feed, const SideIndex *side, ItemPointer tid, Vector vector, bool live);
extern void feed_add_null(Feed *feed, ItemPointer tid);

/* End one process's part of a parallel sort, and count that part in the leader's feed. */
extern FeedTally feed_hand_over(Feed *part);
extern void feed_take_over(Feed *feed, FeedTally part);

/* End the feed: fit an empty index to all that was added, or insert it into one that is fitted. */
extern void feed_fit(Feed *feed, SideIndex *side);
extern void feed_insert(Feed *feed, SideIndex *side);

/*
 * For the methods.  A vector lasts until the next call.  All that is read before the last
 * rewind has to be stored, so it should be no more than a sample.
 */
extern void feed_rewind(Feed *feed, bool is_last);
extern const float *feed_next(Feed *feed, ItemPointer tid);

#endif /* PUSHIDX_INDEX_INPUT_H */
