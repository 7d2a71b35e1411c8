/*
 * build.c
 *	  Building an index from its table: by fitting, or by adopting a saved state.
 */
#include "postgres.h"

#include "access/tableam.h"
#include "nodes/execnodes.h"
#include "utils/memutils.h"

#include "am/am.h"
#include "am/drift.h"
#include "am/refit.h"
#include "am/states.h"
#include "side/progress.h"

typedef struct Building
{
	SideIndex *side;
	Feed *feed;
	Adoption *adoption; /* or NULL */
	MemoryContext context;
	MemoryContext row_context;
	double rows;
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

static void
add_vector(Building *building, ItemPointer tid, Vector vector, bool live)
{
	if (building->adoption != NULL && building->adoption->side == NULL)
		begin_adoption(building, vector.dims);
	if (building->adoption == NULL || !adoption_claim(building->adoption, tid, vector))
		feed_add(building->feed, building->side, tid, vector, live);
}

static void
add_row(Relation index, ItemPointer tid, Datum *values, bool *isnull, bool live, void *arg)
{
	Building *building = arg;
	MemoryContext caller = MemoryContextSwitchTo(building->row_context);

	if (isnull[0])
		side_insert(building->side, tid, NULL);
	else
		add_vector(building, tid, side_read_vector(building->side, values[0]), live);
	building->rows++;
	MemoryContextSwitchTo(caller);
	MemoryContextReset(building->row_context);
}

static void
finish(Building *building)
{
	Adoption *adoption = building->adoption;

	if (adoption == NULL)
		feed_fit(building->feed, building->side);
	else
	{
		if (adoption->side == NULL)
			begin_adoption(building, (int) adoption->header.dims);
		adoption_finish(adoption, building->feed);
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
	uint64 seed;
	Oid replaces = InvalidOid;
	bool is_refit = refit_is_building(index, &seed, &replaces);
	Meta meta = options_initial_meta(
		index, is_refit ? seed : seed_of_index(heap, index, info->ii_Concurrent));

	meta.replaces = replaces;
	meta.concurrent = info->ii_Concurrent;
	store_create(index, MAIN_FORKNUM, &meta);
	building.side = side_open(index, true);
	building.adoption = is_refit ? NULL : states_open(heap, index, &meta);
	building.feed = feed_begin();
	building.row_context =
		AllocSetContextCreate(context, "pushidx build row", ALLOCSET_DEFAULT_SIZES);

	/* The scan leaves expression states of its own in "info", which outlives us. */
	MemoryContextSwitchTo(caller);
	result->heap_tuples =
		table_index_build_scan(heap, index, info, true, true, add_row, &building, NULL);
	result->index_tuples = building.rows;

	MemoryContextSwitchTo(context);
	finish(&building);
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
