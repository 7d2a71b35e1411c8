/*
 * check.h
 *	  Verifying a side index beside writers and VACUUM, or on a standby.
 *
 * Some things are true at every instant, crashes included, and are demanded of every slot.  Others
 * are true only once an insert has finished; those are demanded of the rows that a snapshot sees,
 * whose slots stand still for as long as it is held.  The snapshot must be older than the opening
 * of the index.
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

typedef void (*RowVisitor)(ItemPointerData tid, RowLocation location, void *arg);

struct CheckState
{
	SideIndex *side;
	Meta meta;		 /* at the start */
	uint32 capacity; /* slots past this are newer than the snapshot */
	uint8 *placed;	 /* a bit for each node that is where a search would look; NULL if all are */
	Entry *stored;
	Entry *expected;
	RowVisitor visit;
	void *arg;
	int64 vectors; /* that the index was found to hold */
};

/* Check the structure, and tell of each row that the index holds. */
extern CheckState *check_structure(SideIndex *side, RowVisitor visit, void *arg);

/* Check what it holds for a visible row, whose vector is NULL for SQL's NULL. */
extern void check_row(CheckState *check, RowLocation location, ItemPointer tid,
					  const Vector *vector);

/* For the methods.  Once they begin to place nodes, any that they do not is lost. */
extern void check_begin_placing(CheckState *check);
extern void check_place(CheckState *check, uint32 slot);

/* Could VACUUM have freed a slot since the check began? */
extern bool check_is_disturbed(CheckState *check);

#endif /* PUSHIDX_INDEX_CHECK_H */
