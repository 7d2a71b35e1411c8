/*
 * check.h
 *	  Verifying a side index while writers and VACUUM run, or on a standby.
 *
 * Some invariants hold at every instant, crashes included, and are checked for every slot.  Others
 * hold only once an insert has finished.  Those are checked for the rows that a snapshot sees,
 * whose slots cannot change while the snapshot is held.  The caller must take the snapshot before
 * it opens the index.
 */
#ifndef PUSHIDX_INDEX_CHECK_H
#define PUSHIDX_INDEX_CHECK_H

#include "vector/index/node.h"

/* Where the index keeps a row. */
typedef struct RowLocation
{
	Area area;
	uint32 slot;
} RowLocation;

/*
 * A callback that is called for each row that the index holds, while the row's page is
 * share-locked.
 */
typedef void (*RowVisitor)(ItemPointerData tid, RowLocation location, void *arg);

/* One check of one index. */
struct CheckState
{
	SideIndex *side;
	Meta meta;		 /* at the start */
	uint32 capacity; /* slots past this are newer than the snapshot */
	uint8 *placed;	 /* a bit for each node that a search could find; NULL if all count as such */
	Entry *stored;	 /* workspace: a node as read */
	Entry *expected; /* workspace: what to compare it with */
	RowVisitor visit;
	void *arg;
	int64 vectors; /* how many vectors the check has found in the index */
};

extern CheckState *check_structure(SideIndex *side, RowVisitor visit, void *arg);

extern void check_row(CheckState *check, RowLocation location, ItemPointer tid,
					  const Vector *vector, const RowKeys *keys);

extern void check_begin_placing(CheckState *check);
extern void check_place(CheckState *check, uint32 slot);

extern bool check_is_disturbed(CheckState *check);

#endif /* PUSHIDX_INDEX_CHECK_H */
