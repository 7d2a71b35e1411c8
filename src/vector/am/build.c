/*
 * build.c
 *	  Building an index from its table: by fitting, or by adopting a saved state.
 */
#include "postgres.h"

#include "storage/lmgr.h"

#include "base/compat.h"
#include "base/local.h"
#include "vector/am/am.h"
#include "vector/am/build.h"
#include "vector/am/drift.h"
#include "vector/am/gather.h"
#include "vector/am/options.h"
#include "vector/am/refit_names.h"
#include "vector/am/states.h"
#include "vector/index/calibration.h"
#include "vector/index/progress.h"
#include "vector/math/hash.h"

/* One build. */
typedef struct Building
{
	SideIndex *side;
	Adoption *adoption;	   /* NULL if the build is to fit */
	MemoryContext context; /* lasts as long as the build */
} Building;

/*
 * Return the names of the table's valid, or invalid, pushidx indexes on which we hold
 * ShareUpdateExclusiveLock.
 */
static List *
list_locked(Relation heap, bool valid)
{
	List *indexes = NIL;

	foreach_oid(oid, am_list_indexes(RelationGetRelid(heap)))
	{
		Relation index = RelationIdGetRelation(oid);

		if (!RelationIsValid(index))
			continue;
		if (index->rd_index->indisvalid == valid &&
			CheckRelationLockedByMe(index, ShareUpdateExclusiveLock, false))
			indexes = lappend(indexes, pstrdup(RelationGetRelationName(index)));
		RelationClose(index);
	}
	return indexes;
}

/*
 * Return the name that an index being built concurrently will have in the end.  The default seed is
 * the hash of that name.
 *
 * REINDEX CONCURRENTLY builds a copy under another name, which may have lost the end of the
 * original's, and tells the access method nothing.  But it keeps each original and each copy
 * locked, and makes the copies in the order of the originals.
 */
static const char *
lasting_name(Relation heap, const char *name)
{
	List *originals = list_locked(heap, true);
	List *copies = list_locked(heap, false);
	ListCell *original;
	ListCell *copy;

	/* An invalid index is rebuilt only if it is asked for by name, and so alone. */
	if (originals == NIL && list_length(copies) == 2)
		return strcmp(linitial(copies), name) == 0 ? lsecond(copies) : linitial(copies);
	forboth(original, originals, copy, copies)
		if (strcmp(lfirst(copy), name) == 0)
			return lfirst(original);
	return name;
}

/*
 * Load the state into the index, or give it up if it is for vectors of another length.  The length
 * of the table's vectors, "dims", is not known until the first is read.
 */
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

/* A VectorClaim that stores a row in its place in the state, if it has one. */
static bool
claim_vector(void *arg, ItemPointer tid, Vector vector, const RowKeys *keys)
{
	Building *building = arg;

	if (building->adoption != NULL && building->adoption->side == NULL)
		begin_adoption(building, vector.dims);
	return building->adoption != NULL && adoption_claim(building->adoption, tid, vector, keys);
}

/* Fit the index to the input, or finish adopting the state; then write and log the pages. */
static void
finish(Building *building, BuildInput *input)
{
	Adoption *adoption = building->adoption;

	if (adoption == NULL)
		input_fit(input, building->side);
	else
	{
		if (adoption->side == NULL)
			begin_adoption(building, (int) adoption->header.dims);
		adoption_finish(adoption, input);
		store_refresh(&building->side->store);
		drift_note_change(building->side, 0);
	}
	calibration_measure(building->side);
	progress_enter_phase(PHASE_WRITING, 0);
	store_finish_build(&building->side->store);
}

/* ambuild.  A refit keeps the seed that the index had, and adopts no state. */
IndexBuildResult *
build_index(Relation heap, Relation index, IndexInfo *info)
{
	IndexBuildResult *result = palloc(sizeof(IndexBuildResult));
	MemoryContext context = CHILD_CONTEXT("pushidx build");
	MemoryContext caller = MemoryContextSwitchTo(context);
	Building building = {.context = context};
	Gathering gathering;
	const char *name = RelationGetRelationName(index);
	uint64 seed;
	bool is_refit = refit_is_building(index, &seed);
	Meta meta;

	keys_require_columns(index);
	if (!is_refit)
		seed = seed_from_text(info->ii_Concurrent ? lasting_name(heap, name) : name);
	meta = options_initial_meta(index, seed);
	refit_note_copy(heap, index);
	meta.concurrent = info->ii_Concurrent;
	store_create(index, MAIN_FORKNUM, &meta);
	building.side = side_open(index, true);
	building.adoption = is_refit ? NULL : states_open(heap, index, &meta);

	gathering = (Gathering){heap, info, building.side,
							building.adoption != NULL ? claim_vector : NULL, &building};
	progress_enter_phase(PHASE_SCANNING, 0);
	gather_rows(&gathering);
	finish(&building, gathering.input);
	gather_end(&gathering);

	*result = gathering.result;
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
	return result;
}

/*
 * ambuildempty: write the init fork, to which an unlogged index is reset after a crash.  It is
 * empty, but keeps the index's seed.
 */
void
build_empty_index(Relation index)
{
	Meta meta = options_initial_meta(index, side_open(index, false)->space.seed);

	store_create(index, INIT_FORKNUM, &meta);
}
