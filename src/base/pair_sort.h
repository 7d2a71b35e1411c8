/*
 * pair_sort.h
 *	  Sorting pairs of numbers, of which there are mostly a few and sometimes billions.
 *
 * Starting a tuplesort costs more than routing a small transaction.  So pairs are sorted in an
 * array, and move to a tuplesort only when they outgrow maintenance_work_mem.
 */
#ifndef PUSHIDX_BASE_PAIR_SORT_H
#define PUSHIDX_BASE_PAIR_SORT_H

#include "utils/tuplesort.h"

/* Pairs are ordered by "a", and then by "b". */
typedef struct Pair
{
	int64 a;
	int64 b;
} Pair;

/* A zeroed one is empty.  It lives in the memory context of its first pair, within a transaction.
 */
typedef struct PairSort
{
	Pair *pairs;
	Size count;
	Size capacity;
	Size next;
	Tuplesortstate *large;
	TupleTableSlot *slot;
} PairSort;

extern void pair_sort_add(PairSort *sort, Pair pair);

/* For pairs whose "a" is a hash: false if no two agree in it, which is quicker than to sort them.
 */
extern bool pair_sort_may_have_ties(const PairSort *sort);

extern void pair_sort_perform(PairSort *sort);

/* Fetch the next pair in order.  After the last, this ends the sort and returns false. */
extern bool pair_sort_next(PairSort *sort, Pair *pair);
extern void pair_sort_end(PairSort *sort);

#endif /* PUSHIDX_BASE_PAIR_SORT_H */
