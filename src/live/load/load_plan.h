/*
 * load_plan.h
 *	  The list of queries that the decoder gives a reader to run as of a cut.
 *
 * A load plan is flat, and is kept in shared memory.  It has its own copy of all that the queries
 * need, because its subscriptions may change or end while the reader works.
 */
#ifndef PUSHIDX_LOAD_LOAD_PLAN_H
#define PUSHIDX_LOAD_LOAD_PLAN_H

#include "live/subscription/binding.h"

/* Packed values of the bind_on column. */
typedef struct ValueList
{
	const char *values;
	int count;
} ValueList;

/*
 * One query, and the subscriptions that get its rows because they have the same template and
 * constants.
 */
typedef struct LoadItem
{
	const Template *template;
	uint64 digest;		   /* template_digest() at the cut; for a load, plus the storage's */
	const char *constants; /* packed */
	Size constants_size;
	int nids;
	int64 *ids;			/* of the subscriptions, ascending */
	ValueList entering; /* with bind_on: the values whose rows are added */
	ValueList leaving;	/* with bind_on: the values whose rows are removed */
	ValueList held;		/* with bind_on, for a stale filter: the values that it accepts now */

	/* A stale feed's "held" values are all that it has had while behind, with when it had each. */
	const BoundSpan *spans;
} LoadItem;

extern SharedBytes load_plan_write(List *subs, uint64 (*digest_of)(const Subscription *sub));
extern List *load_plan_read(SharedBytes plan);

#endif /* PUSHIDX_LOAD_LOAD_PLAN_H */
