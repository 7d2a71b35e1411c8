/*
 * reads.h
 *	  Recording what an evaluation depends on: which rows of which tables, and what else.
 *
 * The executor is watched rather than the query's text, so views, policies and the bodies of
 * functions in any language are all seen through.
 */
#ifndef PUSHIDX_READS_H
#define PUSHIDX_READS_H

#include "nodes/bitmapset.h"
#include "nodes/pg_list.h"

/* No change to other rows or columns of this table or view can alter the result. */
typedef struct Read
{
	Oid relid;
	Oid role; /* whose privileges it was read with */
	Bitmapset *columns;
	List *conditions; /* a row that matters meets one of them */
} Read;

typedef struct Recording
{
	Oid author; /* the subscriber, if they wrote what is evaluated */

	List *reads;
	bool used_clock;
	bool used_functions; /* users' own */
	Oid unrepeatable;	 /* a function whose result can change unnoticed */
	MemoryContext context;
} Recording;

extern void reads_init(void);

/* Run the body, adding to the recording in the current memory context. */
extern void reads_record(Recording *recording, void (*body)(void *arg), void *arg);

/* Add what a tree shows before it is evaluated, or inlined. */
extern void reads_inspect(Recording *recording, Node *tree);
extern bool reads_node_is_clock(Node *node);

#endif /* PUSHIDX_READS_H */
