/*
 * insert.h
 *	  Adding a row to a side index, and the length that its vectors must have.
 *
 * The length, meaning the number of dimensions, is fixed for as long as the index holds any vector.
 * An index that VACUUM has emptied keeps its layout, centroids and pages, since the next vector
 * usually has the same length.  A vector of another length restarts the store.  Writers hold
 * LOCK_INDEX_LENGTH in shared mode so that no restart happens while they write.  Readers need no
 * lock: they go on with the old pages, and no row in the new pages is visible to them.
 */
#ifndef PUSHIDX_INDEX_INSERT_H
#define PUSHIDX_INDEX_INSERT_H

#include "vector/index/side_index.h"

extern bool side_can_compare(SideIndex *side, int dims);
extern Vector side_read_vector(const SideIndex *side, Datum datum);
extern Vector side_read_any_length(SideIndex *side, Datum datum);

extern SideIndex *side_begin_writing(Relation index, Oid file);
extern void side_end_writing(SideIndex *side);
extern SideIndex *side_add_row(Relation index, Oid file, ItemPointer tid, const Datum *values,
							   const bool *isnull);

extern void side_add_odd_row(SideIndex *side, ItemPointer tid, OddKind kind);
extern void side_insert(SideIndex *side, ItemPointer tid, const Vector *vector,
						const RowKeys *keys);

#endif /* PUSHIDX_INDEX_INSERT_H */
