/*
 * overlap.h
 *	  Arrays as sets: jaccard() and overlap().
 */
#ifndef PUSHIDX_PREDICATE_OVERLAP_H
#define PUSHIDX_PREDICATE_OVERLAP_H

#include "utils/array.h"

/* An array's distinct elements, without NULL, in some order. */
typedef struct ElementSet
{
	Oid type; /* bigint for all integers, and text for varchar */
	int count;
	Datum *values;
} ElementSet;

extern ElementSet overlap_read_set(ArrayType *array, Oid collation);

#endif /* PUSHIDX_PREDICATE_OVERLAP_H */
