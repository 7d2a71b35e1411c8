/*
 * build.c
 *	  Building an index from its table: by fitting, or by adopting a saved state.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "vector/am/am.h"
#include "vector/am/drift.h"
#include "vector/am/gather.h"
#include "vector/am/refit_copies.h"
#include "vector/am/states.h"
#include "vector/index/progress.h"
#include "vector/refit/refit.h"

typedef struct Building
{
	SideIndex *side;
	Adoption *adoption; /* or NULL */
	MemoryContext context;
} Building;

/* Only the first vector shows whether the state suits the table. */
static void
begin_adoption(Building *building, int dims)
{
	MemoryContext caller = MemoryContextSwitchTo(building->context);
	Adoption *adoption = building->adoption;

	if (states_suit_dims(adoption, dims))
		adoption_begin(adoption, building->side);
	else
		building->adoption = NULL;
	states_close(adoption);
	MemoryContextSwitchTo(caller);
}

static bool
claim_vector(void *arg, ItemPointer tid, Vector vector)
{
	Building *building = arg;

	if (building->adoption != NULL && building->adoption->side == NULL)
		begin_adoption(building, vector.dims);
	return building->adoption != NULL && adoption_claim(building->adoption, tid, vector);
}

static void
finish(Building *building, Feed *feed)
{
	Adoption *adoption = building->adoption;

	if (adoption == NULL)
		feed_fit(feed, building->side);
	else
	{
		if (adoption->side == NULL)
			begin_adoption(building, (int) adoption->header.dims);
		adoption_finish(adoption, feed);
		store_refresh(&building->side->store);
		drift_notice(building->side, 0);
	}
	progress_enter_phase(PHASE_WRITING, 0);
	store_finish_build(&building->side->store);
}

IndexBuildResult *
build_index(Relation heap, Relation index, IndexInfo *info)
{
	IndexBuildResult *result = palloc(sizeof(IndexBuildResult));
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "pushidx build", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	Building building = {.context = context};
	Gathering gathering;
	uint64 seed;
	bool is_refit = refit_is_building(index, &seed);
	Meta meta = options_initial_meta(
		index, is_refit ? seed : seed_of_index(heap, index, info->ii_Concurrent));

	refit_copies_note(heap, index);
	meta.concurrent = info->ii_Concurrent;
	store_create(index, MAIN_FORKNUM, &meta);
	building.side = side_open(index, true);
	building.adoption = is_refit ? NULL : states_open(heap, index, &meta);

	gathering = (Gathering){heap, info, building.side,
							building.adoption != NULL ? claim_vector : NULL, &building};
	progress_enter_phase(PHASE_SCANNING, 0);
	gather_rows(&gathering);
	finish(&building, gathering.feed);
	gather_end(&gathering);

	*result = gathering.result;
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
	return result;
}

/* What an unlogged index is after a crash: empty, with the seed that it was built with. */
void
build_empty_index(Relation index)
{
	Meta meta = options_initial_meta(index, side_open(index, false)->space.seed);

	store_create(index, INIT_FORKNUM, &meta);
}
