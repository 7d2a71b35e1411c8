/*
 * selection.h
 *	  The nodes whose filter columns may pass a search's conditions.
 *
 * A selection holds every node whose row passes, and may hold others (see keys.h).  It calls no
 * operator on a row's values, so it cannot reveal those of a row that a policy hides.
 */
#ifndef PUSHIDX_INDEX_SELECTION_H
#define PUSHIDX_INDEX_SELECTION_H

#include "vector/index/columns.h"

/* Testing this many nodes' keys costs about as much as comparing one code. */
#define KEYS_PER_COMPARISON 256

/* The conditions of one search, all of which a node must pass. */
struct Selection
{
	SideIndex *side;
	List *tests;  /* NIL if all nodes are selected */
	bool nothing; /* is there a condition that no row can pass? */

	/* Set by selection_complete(). */
	uint64 *words; /* a bit for each slot; or NULL */
	uint32 nwords;
	int64 count; /* of the bits that are set */
};

extern void selection_compare(Selection *selection, const Comparison *comparison, Datum value,
							  bool isnull);
extern void selection_compare_any(Selection *selection, const Comparison *comparison,
								  const Datum *values, int count);
extern void selection_test_null(Selection *selection, int column, bool is_null);

extern bool selection_has(const Selection *selection, uint32 slot);
extern double selection_estimate_share(const Selection *selection);
extern int64 selection_complete(Selection *selection);
extern int selection_list(const Selection *selection, uint32 *next, uint32 *slots, int room);
extern void selection_walk(Selection *selection, uint32 from, SlotVisitor visit, void *arg);

#endif /* PUSHIDX_INDEX_SELECTION_H */
