/*
 * guard.h
 *	  Choosing what a subscription is indexed under.
 *
 * A guard is a condition that holds wherever the filter does, and that the guard
 * index can look up.  It may accept too much, never too little.
 */
#ifndef PUSHIDX_GUARD_H
#define PUSHIDX_GUARD_H

#include "filter/template.h"
#include "guard/shape.h"

/* The bucket that every change probes. */
#define GUARD_SCAN_KEY 0

typedef struct Guard
{
	List *shapes;	   /* the Shapes that its keys have */
	int nkeys;		   /* none for "never", and for a guard on bound values */
	uint64 *keys;	   /* distinct */
	uint64 bound_base; /* a bound value's key is this plus its share */
	char *text;
} Guard;

/*
 * The tree is the template's, folded, before its constants were lifted.  Without
 * "use_expressions", only plain columns are considered.
 */
extern Guard *guard_choose(Node *tree, const Template *template, const TableInfo *table,
						   bool use_expressions);

static inline bool
guard_is_scan(const Guard *guard)
{
	return guard->nkeys > 0 && guard->shapes == NIL;
}

#endif /* PUSHIDX_GUARD_H */
