/*
 * load_plan.h
 *	  What the decoder tells a reader to load, as of a cut.
 *
 * An order is self-contained, because its subscriptions may change or end while the
 * reader works.
 */
#ifndef PUSHIDX_LOAD_LOAD_PLAN_H
#define PUSHIDX_LOAD_LOAD_PLAN_H

#include "live/subscription/subscription.h"

/* Packed values of the bind_on column. */
typedef struct ValueList
{
	const char *values;
	int count;
} ValueList;

/* Rows for some subscriptions that ask for exactly the same. */
typedef struct LoadItem
{
	const Template *template;
	uint64 digest; /* of the template, at the cut */
	const char *constants;
	int nids;
	int64 *ids;			/* ascending */
	ValueList entering; /* with bind_on, only these values' rows are added */
	ValueList leaving;
} LoadItem;

/* For the decoder, with Database.lock held.  The order of the subscriptions is lost. */
extern SharedBytes load_plan_write(List *subs, uint64 (*digest_of)(const Subscription *sub));

/* The OrderItems, table by table.  They point into the parcel. */
extern List *load_plan_read(SharedBytes order);

#endif /* PUSHIDX_LOAD_LOAD_PLAN_H */
