/*
 * reads.h
 *	  Recording what an evaluation depends on: which rows of which tables, and what else.
 *
 * The executor is watched rather than the query's text, so views, policies and the bodies of
 * functions in any language are all seen through.
 */
#ifndef PUSHIDX_FILTER_READS_H
#define PUSHIDX_FILTER_READS_H

#include "nodes/bitmapset.h"
#include "nodes/pg_list.h"

#include "live/filter/calls.h"

/* No change to other rows or columns of this table or view can alter the result. */
typedef struct Read
{
	Oid relid;
	Oid role; /* whose privileges it was read with */
	Bitmapset *columns;
	bool whole_row;	  /* so that a column which is added counts too */
	List *conditions; /* a row that matters meets one of them */
	List *premises;	  /* that no other comes before it in a search path that it was found in */
} Read;

/* The text of the statements that we run ourselves, as against those of functions. */
#define SUBQUERY_TEXT "/* pushidx subquery */"

typedef struct Recording
{
	Oid author; /* the subscriber, if they wrote what is evaluated */

	List *reads;
	Calls calls;
	MemoryContext context;
} Recording;

extern void reads_init(void);

/* Run the body, adding to the recording in the current memory context. */
extern void reads_record(Recording *recording, void (*body)(void *arg), void *arg);

#endif /* PUSHIDX_FILTER_READS_H */
