/*
 * bisect.h
 *	  Finding a column's value in a long constant array by binary search.
 *
 * The executor evaluates "column = ANY (array)" by trying each element.  It can hash only an array
 * that never changes, and each subscription of a template has its own.  So before a row is
 * evaluated, a long array is replaced with an array of one element that gives the same result.
 */
#ifndef PUSHIDX_LOOKUP_BISECT_H
#define PUSHIDX_LOOKUP_BISECT_H

#include "executor/tuptable.h"
#include "nodes/params.h"

extern uint32 bisect_find_sorted(Node *tree);
extern List *bisect_prepare(Node *lifted, uint32 mask);
extern void bisect_shorten(List *searches, ParamExecData *constants, TupleTableSlot *row,
						   MemoryContext context);

#endif /* PUSHIDX_LOOKUP_BISECT_H */
