/*
 * candidate.h
 *	  Collecting the subscriptions that the guard index offers for a change.
 *
 * Adding candidates needs Database.lock.  Only the decoder may follow their pointers once the lock
 * is released; any other process must copy what they point to.
 */
#ifndef PUSHIDX_SUBSCRIPTION_CANDIDATE_H
#define PUSHIDX_SUBSCRIPTION_CANDIDATE_H

#include "live/filter/filter.h"
#include "live/subscription/binding.h"

/* A change has one or both of these versions of a row. */
typedef enum Version
{
	VERSION_OLD,
	VERSION_NEW
} Version;

#define NUM_VERSIONS (VERSION_NEW + 1)

/* A subscription whose filter may accept a changed row. */
typedef struct Candidate
{
	Subscription *sub;
	Binding *binding;			/* the bound value that it was found by, if any */
	bool accepts[NUM_VERSIONS]; /* set by candidate_evaluate() */
} Candidate;

/* The candidates of one change.  Start with all fields zero but "wanted". */
typedef struct Candidates
{
	bool (*wanted)(const Subscription *sub, const Binding *binding);
	List *questions;  /* searches that wait for candidates_add_from_trees() */
	Candidate *items; /* in the memory context of the first addition */
	int count;
	int capacity;
	int sources; /* more than one if a candidate may have been added twice */
} Candidates;

/*
 * Prefetch the subscription that a member of the guard index belongs to, since with many
 * subscriptions it is rarely in the CPU's cache.  Most subscriptions have only one member.  Then
 * the fields that routing reads lie just before that member in memory, and the subscription's
 * constants just after it.
 */
static pg_attribute_always_inline void
candidate_prefetch(const GuardMember *member)
{
	const char *start =
		(const char *) member - (offsetof(Subscription, members) - offsetof(Subscription, id));

	for (Size offset = 0; offset <= 128; offset += 64)
		__builtin_prefetch(start + offset);
}

extern void candidates_add_bucket(Candidates *candidates, const LiveTable *table, uint64 key);
extern void candidates_add_readings(Candidates *candidates, const LiveTable *table,
									dsa_pointer shape, const ShapeReading readings[NUM_VERSIONS]);
extern void candidates_add_shape(Candidates *candidates, const LiveTable *table, dsa_pointer shape);
extern void candidates_add_from_trees(Candidates *candidates, const LiveTable *table);
extern void candidates_make_unique(Candidates *candidates);
extern void candidate_evaluate(Candidate *candidate, Filter *filter, TupleTableSlot *const *rows);

#endif /* PUSHIDX_SUBSCRIPTION_CANDIDATE_H */
