/*
 * slot_set.h
 *	  A set of slot numbers that is cheap to fill and to empty, many times over.
 */
#ifndef PUSHIDX_PAGE_SLOT_SET_H
#define PUSHIDX_PAGE_SLOT_SET_H

#include "vector/page/store.h"

/* An open-addressed hash table that is kept at most half full. */
typedef struct SlotSet
{
	uint32 *cells; /* NO_SLOT in the free ones */
	int bits;	   /* of a cell's index */
	uint32 count;
} SlotSet;

extern void slot_set_init(SlotSet *set, uint32 expected);
extern void slot_set_clear(SlotSet *set);
extern void slot_set_grow(SlotSet *set);

/*
 * Return the cell that holds this slot number, or else the free cell where the number belongs.  The
 * loop tests for both with one comparison, which saves a branch that the CPU could not predict.
 */
static inline uint32 *
slot_set_cell(const SlotSet *set, uint32 slot)
{
	Size mask = ((Size) 1 << set->bits) - 1;
	Size cell = (slot * UINT64CONST(0x9E3779B97F4A7C15)) >> (64 - set->bits);

	while (Min(set->cells[cell] ^ NO_SLOT, set->cells[cell] ^ slot) != 0)
		cell = (cell + 1) & mask;
	return &set->cells[cell];
}

static inline bool
slot_set_contains(const SlotSet *set, uint32 slot)
{
	return *slot_set_cell(set, slot) == slot;
}

/* Add a slot.  Returns false if it was in the set already. */
static inline bool
slot_set_add(SlotSet *set, uint32 slot)
{
	uint32 *cell = slot_set_cell(set, slot);
	bool is_new = *cell != slot;

	*cell = slot;
	set->count += is_new;
	if (unlikely(set->count >> (set->bits - 1) != 0))
		slot_set_grow(set);
	return is_new;
}

#endif /* PUSHIDX_PAGE_SLOT_SET_H */
