/*
 * slot_set.c
 *	  A set of slot numbers that is cheap to fill and to empty, many times over.
 */
#include "postgres.h"

#include "port/pg_bitutils.h"
#include "utils/memutils.h"

#include "vector/page/slot_set.h"

static void
allocate(SlotSet *set, int bits, MemoryContext context)
{
	set->bits = bits;
	set->cells = MemoryContextAllocHuge(context, sizeof(uint32) << bits);
	slot_set_clear(set);
}

/* Make an empty set in the current memory context, sized for about "expected" slots. */
void
slot_set_init(SlotSet *set, uint32 expected)
{
	allocate(set, pg_ceil_log2_32(Max(expected, 16)) + 1, CurrentMemoryContext);
}

void
slot_set_clear(SlotSet *set)
{
	memset(set->cells, 0xFF, sizeof(uint32) << set->bits);
	set->count = 0;
}

/* Double the table.  Only slot_set_add() calls this. */
void
slot_set_grow(SlotSet *set)
{
	SlotSet old = *set;

	allocate(set, old.bits + 1, GetMemoryChunkContext(old.cells));
	for (Size i = 0; i < (Size) 1 << old.bits; i++)
		if (old.cells[i] != NO_SLOT)
			(void) slot_set_add(set, old.cells[i]);
	pfree(old.cells);
}
