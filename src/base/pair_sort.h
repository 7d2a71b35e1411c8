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

/*
 * A sort in progress; a zeroed struct is an empty one.  Its memory comes from the context that was
 * current when the first pair was added.  It must end within its transaction.
 */
typedef struct PairSort
{
	Pair *pairs; /* the array; NULL once the pairs have moved to the tuplesort */
	Size count;
	Size capacity;
	Size next;			   /* the index of the next pair to return from the array */
	Tuplesortstate *large; /* NULL while the array is enough */
	TupleTableSlot *slot;  /* passes pairs to and from the tuplesort */
} PairSort;

extern void pair_sort_add(PairSort *sort, Pair pair);
extern bool pair_sort_may_have_ties(const PairSort *sort);
extern void pair_sort_perform(PairSort *sort);
extern bool pair_sort_next(PairSort *sort, Pair *pair);
extern void pair_sort_end(PairSort *sort);

#endif /* PUSHIDX_BASE_PAIR_SORT_H */
