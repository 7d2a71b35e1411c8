/*
 * guard.h
 *	  Choosing what a subscription is indexed under.
 *
 * A guard is a condition that holds wherever the filter does, and that the guard
 * index can look up.  It may accept too much, never too little.
 */
#ifndef PUSHIDX_GUARD_GUARD_H
#define PUSHIDX_GUARD_GUARD_H

#include "live/filter/template.h"
#include "live/guard/term.h"

/* The bucket that every change probes. */
#define GUARD_SCAN_KEY 0

/* One place in the guard index. */
typedef struct GuardKey
{
	uint64 key;
	const Term *nested; /* what is tested under the key, or NULL if nothing is */
	int shape;			/* its position among the guard's */
} GuardKey;

typedef struct Guard
{
	List *shapes;	   /* the Shapes that its keys have */
	int nkeys;		   /* none for "never", and for a guard on bound values */
	GuardKey *keys;	   /* those that are not nested are distinct */
	List *endpoints;   /* of its ranges on ladders */
	uint64 bound_base; /* a bound value's key is this plus its share */
	char *text;
} Guard;

/*
 * The tree is the template's, folded, before its constants were lifted.  Without
 * "use_rations", each AND goes by one clause on a column, so the guard index is sure to admit it.
 *
 * Call it without Database.lock.  Its endpoints then need order_map_locate(), soon before the guard
 * is indexed: what others index in between can make a range on a ladder wider than it need be.
 */
extern Guard *guard_choose(Node *tree, const Template *template, const TableInfo *table,
						   bool use_rations);

static inline bool
guard_is_scan(const Guard *guard)
{
	return guard->nkeys > 0 && guard->shapes == NIL;
}

#endif /* PUSHIDX_GUARD_GUARD_H */
