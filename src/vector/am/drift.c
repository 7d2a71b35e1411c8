/*
 * drift.c
 *	  Telling when an index has drifted far enough to be refitted.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/tableam.h"
#include "utils/snapmgr.h"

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

/* Was this version of a row made by an UPDATE?  Only a heap can tell. */
static bool
is_updated(Relation heap, ItemPointer tid)
{
	HeapTupleData tuple = {.t_self = *tid};
	Buffer buffer;
	bool updated;

	if (heap->rd_tableam != GetHeapamTableAmRoutine() ||
		!heap_fetch(heap, SnapshotAny, &tuple, &buffer, false))
		return false;
	updated = (tuple.t_data->t_infomask & HEAP_UPDATED) != 0;
	ReleaseBuffer(buffer);
	return updated;
}

/*
 * Is the vector that has just been inserted that of the row's previous version?  "unchanged" is the
 * executor's hint that the UPDATE set none of the index's columns.  That overlooks what triggers
 * do, a row's entry into a partial index, and a column that is set to the value it had.  In those
 * cases, an updated row counts if the index already holds an equal vector.
 */
static bool
is_renewal(SideIndex *side, Relation heap, ItemPointer tid, bool unchanged)
{
	if (unchanged && (heap->trigdesc == NULL || !heap->trigdesc->trig_update_before_row) &&
		heap_attisnull(side->store.rel->rd_indextuple, Anum_pg_index_indpred, NULL))
		return true;
	return side->method->has_twin != NULL && side->last_written != NO_SLOT &&
		   is_updated(heap, tid) && side->method->has_twin(side, side->last_written);
}

/* Count the vector that has just been inserted for a row, as drift or as a renewal. */
void
drift_note_insert(SideIndex *side, Relation heap, ItemPointer tid, bool unchanged)
{
	if (is_renewal(side, heap, tid, unchanged))
		side_count_renewal(side);
	else
		drift_note_change(side, 1);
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
