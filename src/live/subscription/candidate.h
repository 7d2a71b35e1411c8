/*
 * candidate.h
 *	  Collecting the subscriptions that the guard index offers for a change.
 *
 * Adding needs Database.lock.  Only the decoder may use the pointers after that.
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

typedef struct Candidate
{
	Subscription *sub;
	Binding *binding; /* the bound value that it was found by, if any */
	bool accepts[NUM_VERSIONS];
} Candidate;

typedef struct Candidates
{
	bool (*wanted)(const Subscription *sub, const Binding *binding);
	List *questions;  /* that wait for candidates_add_from_trees() */
	Candidate *items; /* in the memory context of the first addition */
	int count;
	int capacity;
	int sources; /* more than one if anyone may have been added twice */
} Candidates;

/*
 * Among many subscriptions, each is out of the CPU's cache.  Most have one member, with their
 * fields just before it and their constants just after; ask for all of that at once.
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

/* This must follow the last readings, whose nests it searches all at once. */
extern void candidates_add_from_trees(Candidates *candidates, const LiveTable *table);
extern void candidates_make_unique(Candidates *candidates);

/* Run the exact filter on each version that there is, and set "accepts". */
extern void candidate_evaluate(Candidate *candidate, Filter *filter, TupleTableSlot *const *rows);

#endif /* PUSHIDX_SUBSCRIPTION_CANDIDATE_H */
