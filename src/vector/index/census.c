/*
 * census.c
 *	  Counting a side index's vectors, and from that the inserts since its fit.
 *
 * VACUUM counts a vector as removed in the same WAL record that takes its TID away.  So the inserts
 * since the fit are what the index holds, plus what was removed, less what was fitted.  That holds
 * whichever slots they went into and through any crash, and no inserter has to write a count.
 *
 * The exception is a "renewal", a new version of a row that has the same vector.  Its inserter
 * counts it, and it is set off against one insert and, when that comes, against one removal.
 */
#include "postgres.h"

#include "vector/index/census.h"
#include "vector/index/node.h"

/* A count of the odd rows of one kind. */
typedef struct Tally
{
	OddKind kind;
	int64 count;
} Tally;

static bool
count_node(SideIndex *side, uint32 slot, const void *data, void *count)
{
	*(int64 *) count += node_has_row(data);
	return true;
}

static bool
count_odd_row(SideIndex *side, uint32 slot, const void *data, void *arg)
{
	Tally *tally = arg;

	tally->count += ((const OddRow *) data)->kind == tally->kind;
	return true;
}

/* Count the NULLs or the zero vectors. */
int64
side_count_odd_rows(SideIndex *side, OddKind kind)
{
	Tally tally = {kind};

	side_walk(side, AREA_ODD_ROWS, 0, 1, count_odd_row, &tally);
	return tally.count;
}

static bool
lacks_row(SideIndex *side, uint32 slot, const void *data, void *arg)
{
	return !node_has_row(data);
}

/* Does the index hold any vector?  Dead rows count until VACUUM has removed them. */
bool
side_has_vectors(SideIndex *side)
{
	return side_walk(side, AREA_NODES, 0, 1, lacks_row, NULL) != NO_SLOT ||
		   side_count_odd_rows(side, ODD_ZERO) > 0;
}

/* Count the vectors, including zero vectors but not NULLs.  This reads every node. */
int64
side_count_vectors(SideIndex *side)
{
	int64 count = side_count_odd_rows(side, ODD_ZERO);

	side_walk(side, AREA_NODES, 0, 1, count_node, &count);
	return count;
}

/* Return an upper bound on side_count_vectors(), without reading any page. */
int64
side_most_vectors(const SideIndex *side)
{
	return (int64) side->store.areas[AREA_NODES].capacity +
		   side->store.areas[AREA_ODD_ROWS].capacity;
}

/* Return the inserts that count as drift, given how many vectors the index holds. */
int64
side_drifting_inserts(const SideIndex *side, int64 vectors)
{
	const Meta *meta = &side->store.meta;

	if (meta->fitted >= side->method->stable_from)
		return 0;
	return Max(vectors + meta->removed - meta->fitted - side->notes.renewed, 0);
}

/* Return the removals that count as drift. */
int64
side_drifting_removals(const SideIndex *side)
{
	return Max(side->store.meta.removed - side->notes.renewed, 0);
}

/* Count the vector that has just been inserted as a renewal. */
void
side_count_renewal(SideIndex *side)
{
	PageEdit edit = side_edit_notes(side);

	side->notes.renewed = ++((Notes *) edit.data)->renewed;
	store_commit(edit);
}
