/*
 * insert.c
 *	  The length of an index's vectors, which is fixed for as long as it holds any.
 *
 * An index that VACUUM has emptied keeps its layout, centroids and pages, since the next vector
 * usually has the same length.  One of another length restarts the store.  Writers share
 * LOCK_INDEX_LENGTH to keep that from happening under them.  Readers need no lock: they go on with
 * the old pages, and no row in the new ones is visible to them.
 */
#include "postgres.h"

#include "base/fault.h"
#include "vector/index/census.h"
#include "vector/index/insert.h"
#include "vector/index/node.h"

/* False if the index has no vector to compare one of this length with.  A mismatch is an error. */
bool
side_can_compare(SideIndex *side, int dims)
{
	if (dims != side->space.dims && side->space.dims > 0 && side_has_vectors(side))
		vector_require_dims(dims, side->space.dims);
	return dims == side->space.dims;
}

static void
require_indexable(Vector vector)
{
	if (vector.dims > MAX_VECTOR_DIMS)
		ereport(ERROR,
				(errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				 errmsg("an indexed vector cannot have more than %d dimensions", MAX_VECTOR_DIMS),
				 errhint("Index an expression that gives a shorter one.")));
	vector_require_finite(vector);
}

/* A vector that fits the index as it is laid out, or an error. */
Vector
side_read_vector(const SideIndex *side, Datum datum)
{
	Vector vector = vector_read(datum, side->format);

	if (side->space.dims > 0)
		vector_require_dims(vector.dims, side->space.dims);
	require_indexable(vector);
	return vector;
}

/* A vector to insert or to search for, which may have any length if the index holds none. */
Vector
side_read_any_length(SideIndex *side, Datum datum)
{
	Vector vector = vector_read(datum, side->format);

	(void) side_can_compare(side, vector.dims);
	require_indexable(vector);
	return vector;
}

/* With nothing else to go by, the first vector is a better centre than the origin. */
static void
centre_on(SideIndex *side, Vector vector)
{
	float *centre =
		memcpy(palloc(vector.dims * sizeof(float)), vector.values, vector.dims * sizeof(float));
	double norm = sqrt(distance_dot(centre, centre, vector.dims));

	for (int i = 0; i < vector.dims && side->space.metric == METRIC_COSINE && norm > 0; i++)
		centre[i] = (float) (centre[i] / norm);
	side_fix_space(side, vector.dims, centre);
}

void
side_add_odd_row(SideIndex *side, ItemPointer tid, OddKind kind)
{
	Store *store = &side->store;
	OddRow row = {.kind = kind, .tid = *tid};
	uint32 slot;
	PageEdit edit;

	while (!store_claim(store, AREA_ODD_ROWS, &slot, &edit))
		store_reserve(store, AREA_ODD_ROWS, (uint64) store->areas[AREA_ODD_ROWS].capacity + 1);
	store_commit_slot(store, AREA_ODD_ROWS, slot, edit, &row);
}

/* The vector is NULL for SQL's NULL. */
void
side_insert(SideIndex *side, ItemPointer tid, const Vector *vector)
{
	Entry *entry;

	if (vector != NULL && side->space.dims == 0)
		centre_on(side, *vector);
	if (vector == NULL || side_is_odd(side, *vector))
	{
		side_add_odd_row(side, tid, vector == NULL ? ODD_NULL : ODD_ZERO);
		return;
	}
	entry = entry_make(side);
	entry_fill(side, entry, tid, vector->values);
	side->method->insert(side, entry, vector->values);
}

SideIndex *
side_begin_writing(Relation index, Oid file)
{
	store_lock(file, LOCK_INDEX_LENGTH, 0, ShareLock);
	return side_open_file(index, file, false);
}

void
side_end_writing(SideIndex *side)
{
	store_unlock(side->store.file, LOCK_INDEX_LENGTH, 0, ShareLock);
}

/* Another writer may add a vector, or restart the store, before we have it to ourselves. */
static void
change_length(Relation index, Oid file, int dims)
{
	SideIndex *side;

	store_lock(file, LOCK_INDEX_LENGTH, 0, ExclusiveLock);
	side = side_open_file(index, file, false);
	if (side->space.dims > 0 && !side_can_compare(side, dims))
	{
		store_restart(&side->store);
		fault_point("index_restart");
	}
	store_unlock(file, LOCK_INDEX_LENGTH, 0, ExclusiveLock);
}

/* Insert a row into one file of the index, and return that file's side index. */
SideIndex *
side_add_row(Relation index, Oid file, ItemPointer tid, Datum datum, bool isnull)
{
	SideIndex *side = side_begin_writing(index, file);
	Vector vector = isnull ? (Vector){0} : side_read_any_length(side, datum);

	while (!isnull && side->space.dims > 0 && side->space.dims != vector.dims)
	{
		side_end_writing(side);
		change_length(index, file, vector.dims);
		side = side_begin_writing(index, file);
	}
	side_insert(side, tid, isnull ? NULL : &vector);
	side_end_writing(side);
	return side;
}
