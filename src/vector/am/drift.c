/*
 * drift.c
 *	  Telling when an index has drifted far enough to be refitted.
 */
#include "postgres.h"

#include "vector/am/am.h"
#include "vector/am/drift.h"
#include "vector/am/refit_shmem.h"

static bool
exceeds_limit(const SideIndex *side, int64 inserted)
{
	const Meta *meta = &side->store.meta;

	return (double) (inserted + meta->removed) > options_drift_limit(side->store.rel, meta->fitted);
}

/* The index's capacity spares a large one from being counted after every restart. */
static bool
may_exceed_limit(const SideIndex *side, GaugeReading reading)
{
	int64 most = side_drifting_inserts(side, side_most_vectors(side));

	return exceeds_limit(side, reading.inserted >= 0 ? Min(reading.inserted, most) : most);
}

void
drift_notice(SideIndex *side, int64 inserted)
{
	GaugeReading reading;

	if (!refit_board_exists() || RelationUsesLocalBuffers(side->store.rel))
		return;
	reading = gauge_read(side->store.rel, inserted);

	/* After a failure, the next attempt has its time already. */
	if (reading.failures == 0 && may_exceed_limit(side, reading))
		refit_demand();
}

bool
drift_may_be_due(SideIndex *side)
{
	return may_exceed_limit(side, gauge_read(side->store.rel, 0));
}

/* The caller keeps VACUUM out.  An insert meanwhile may be counted twice, but not missed. */
bool
drift_is_due(SideIndex *side)
{
	volatile int64 inserted = side_drifting_inserts(side, side_most_vectors(side));

	gauge_reset(side->store.rel);
	PG_TRY();
	{
		store_refresh(&side->store);
		if (inserted > 0)
			inserted = side_drifting_inserts(side, side_count_vectors(side));
	}
	PG_FINALLY();
	{
		(void) gauge_read(side->store.rel, inserted);
	}
	PG_END_TRY();
	return exceeds_limit(side, inserted);
}
