/*
 * insert.c
 *	  Adding a row to a side index, and the length that its vectors must have.
 */
#include "postgres.h"

#include "base/fault.h"
#include "vector/index/calibration.h"
#include "vector/index/census.h"
#include "vector/index/insert.h"
#include "vector/index/node.h"

/*
 * Is the index laid out for vectors of this length?  If the index holds vectors of another length,
 * this raises an error.  So false means that the index has no vector to compare with.
 */
bool
side_can_compare(SideIndex *side, int dims)
{
	if (dims != side->space.dims && side->space.dims > 0 && side_has_vectors(side))
		vector_require_dims(dims, side->space.dims);
	return dims == side->space.dims;
}

/* Raise an error if the vector is too long for any index, or is not finite. */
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

/*
 * Read a vector.  If the index is laid out for some length, the vector must have that length, even
 * if the index holds no vector at present.
 */
Vector
side_read_vector(const SideIndex *side, Datum datum)
{
	Vector vector = vector_read(datum, side->format);

	if (side->space.dims > 0)
		vector_require_dims(vector.dims, side->space.dims);
	require_indexable(vector);
	return vector;
}

/*
 * Read a vector to insert or to search for.  It may have any length if the index holds no vector.
 */
Vector
side_read_any_length(SideIndex *side, Datum datum)
{
	Vector vector = vector_read(datum, side->format);

	(void) side_can_compare(side, vector.dims);
	require_indexable(vector);
	return vector;
}

/* Centre an empty index on its first vector, which is a better guess than the origin. */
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

/* Store a NULL or a zero vector in a free slot of AREA_ODD_ROWS. */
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

/*
 * Add a row whose vector has the index's length, or is NULL for SQL's NULL.  The caller holds
 * LOCK_INDEX_LENGTH, or is building the index.
 */
void
side_insert(SideIndex *side, ItemPointer tid, const Vector *vector, const RowKeys *keys)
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
	entry_fill(side, entry, tid, vector->values, keys);
	side->method->insert(side, entry, vector->values);
}

/*
 * Open a file of the index for inserting or vacuuming, and share LOCK_INDEX_LENGTH until
 * side_end_writing().
 */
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

/*
 * Restart the store so that it can take vectors of this length.  Another writer may add a vector,
 * or restart the store, before we get LOCK_INDEX_LENGTH exclusively, so check again under it.
 */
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

/*
 * Insert a row into one file of the index, first restarting the store if the index is empty and is
 * laid out for vectors of another length.  Returns that file's side index, with no lock held.
 */
SideIndex *
side_add_row(Relation index, Oid file, ItemPointer tid, const Datum *values, const bool *isnull)
{
	RowKeys keys = keys_of_row(index, values, isnull);
	SideIndex *side = side_begin_writing(index, file);
	Vector vector = isnull[0] ? (Vector){0} : side_read_any_length(side, values[0]);

	while (!isnull[0] && side->space.dims > 0 && side->space.dims != vector.dims)
	{
		side_end_writing(side);
		change_length(index, file, vector.dims);
		side = side_begin_writing(index, file);
	}
	side_insert(side, tid, isnull[0] ? NULL : &vector, &keys);
	calibration_after_insert(side);
	side_end_writing(side);
	return side;
}
