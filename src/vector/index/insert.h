/*
 * insert.h
 *	  x
 */
#ifndef PUSHIDX_INDEX_INSERT_H
#define PUSHIDX_INDEX_INSERT_H

#include "vector/index/side_index.h"

extern bool side_can_compare(SideIndex *side, int dims);
extern Vector side_read_vector(const SideIndex *side, Datum datum);
extern Vector side_read_any_length(SideIndex *side, Datum datum);

extern SideIndex *side_begin_writing(Relation index, Oid file);
extern void side_end_writing(SideIndex *side);
extern SideIndex *side_add_row(Relation index, Oid file, ItemPointer tid, Datum datum, bool isnull);

/* These two do not check the vector's length, so only a build calls them from outside. */
extern void side_add_odd_row(SideIndex *side, ItemPointer tid, OddKind kind);
extern void side_insert(SideIndex *side, ItemPointer tid, const Vector *vector);

#endif /* PUSHIDX_INDEX_INSERT_H */
