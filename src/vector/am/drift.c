/*
 * drift.c
 *	  Telling when an index has drifted far enough to be refitted.
 */
#include "postgres.h"

#include "vector/am/drift.h"
#include "vector/am/options.h"
#include "vector/am/refit_shmem.h"
#include "vector/index/census.h"

/* True if this many inserts, with the removals since the last fit, exceed the index's limit. */
static bool
exceeds_limit(const SideIndex *side, int64 inserted)
{
	const Meta *meta = &side->store.meta;

	return (double) (inserted + side_drifting_removals(side)) >
		   options_drift_limit(side->store.rel, meta->fitted);
}

/*
 * Like exceeds_limit(), but using an upper bound on the inserts, so that the nodes need not be
 * counted.  The insert counter is one bound, and the index's capacity gives another.  The second
 * spares a large index from being counted after every server restart, when the counters are lost.
 */
static bool
may_exceed_limit(const SideIndex *side, InsertCount reading)
{
	int64 most = side_drifting_inserts(side, side_most_vectors(side));

	return exceeds_limit(side, reading.inserted >= 0 ? Min(reading.inserted, most) : most);
}

/*
 * Count inserted vectors, and request a refit worker if the index may be due.  Writers call this,
 * and after removing vectors they pass zero.
 */
void
drift_note_change(SideIndex *side, int64 inserted)
{
	InsertCount reading;

	if (!refit_shmem_exists() || RelationUsesLocalBuffers(side->store.rel))
		return;
	reading = insert_counter_add(side->store.rel, inserted);

	/* After a failure, the next attempt has been scheduled already. */
	if (reading.failures == 0 && may_exceed_limit(side, reading))
		refit_request();
}

/* The refit worker's cheap test: false if the index is certainly not due. */
bool
drift_may_be_due(SideIndex *side)
{
	return may_exceed_limit(side, insert_counter_add(side->store.rel, 0));
}

/*
 * The refit worker's exact test, which counts the nodes and sets the insert counter from the
 * result.  The caller's lock keeps VACUUM out.  A concurrent insert may be counted twice, but is
 * never missed.  If counting fails, the counter is set from the index's capacity.
 */
bool
drift_is_due(SideIndex *side)
{
	volatile int64 inserted = side_drifting_inserts(side, side_most_vectors(side));

	insert_counter_reset(side->store.rel);
	PG_TRY();
	{
		store_refresh(&side->store);
		if (inserted > 0)
			inserted = side_drifting_inserts(side, side_count_vectors(side));
	}
	PG_FINALLY();
	{
		(void) insert_counter_add(side->store.rel, inserted);
	}
	PG_END_TRY();
	return exceeds_limit(side, inserted);
}
