/*
 * length.c
 *	  The length of an index's vectors, which is fixed for as long as it holds any.
 *
 * An index that VACUUM has emptied keeps its layout, centroids and pages, since the next vector
 * usually has the same length.  One of another length restarts the store.  Writers share
 * LOCK_INDEX_LENGTH to keep that from happening under them.  Readers need no lock: they go on with
 * the old pages, and no row in the new ones is visible to them.
 */
#include "postgres.h"

#include "base/fault.h"
#include "vector/index/side_index.h"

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
side_read_newcomer(SideIndex *side, Datum datum)
{
	Vector vector = vector_read(datum, side->format);

	(void) side_can_compare(side, vector.dims);
	require_indexable(vector);
	return vector;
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
	Vector vector = isnull ? (Vector){0} : side_read_newcomer(side, datum);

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
