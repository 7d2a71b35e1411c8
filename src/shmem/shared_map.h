/*
 * shared_map.h
 *	  A hash table from 64-bit keys to nonzero 64-bit values, in the shared heap.
 *
 * dshash allocates for each entry and never shrinks.  This table costs 16.5 bytes a slot, and gives
 * all of them back when it empties.  A key may occur more than once.  Entries move when the map
 * changes, so a pointer to an entry is valid only until then.  A zeroed SharedMap is empty.  The
 * caller does the locking.
 */
#ifndef PUSHIDX_SHMEM_SHARED_MAP_H
#define PUSHIDX_SHMEM_SHARED_MAP_H

#include "shmem/heap.h"

typedef struct SharedMapEntry
{
	uint64 key;
	uint64 value; /* zero in a free slot */
} SharedMapEntry;

typedef struct SharedMap
{
	dsa_pointer slots; /* the entries, followed by their summaries */
	uint32 capacity;   /* zero, or a power of two */
	uint32 count;	   /* entries in use */
} SharedMap;

extern SharedMapEntry *shared_map_find(const SharedMap *map, uint64 key);
extern SharedMapEntry *shared_map_find_next(const SharedMap *map, SharedMapEntry *entry);
extern int shared_map_prefetch(const SharedMap *map, const uint64 *keys, Size count, int *held);

extern SharedMapEntry *shared_map_iterate(const SharedMap *map, uint32 *position);

/* Loop over a map with shared_map_iterate(), declaring "entry".  The outer loop runs once. */
/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define shared_map_foreach(entry, map)                                                             \
	for (uint32 entry##_position = 0, entry##_done = 0; !entry##_done; entry##_done = 1)           \
		for (SharedMapEntry * entry; (entry = shared_map_iterate(map, &entry##_position)) != NULL;)
/* NOLINTEND(bugprone-macro-parentheses) */

extern void shared_map_reserve(SharedMap *map, uint32 more);
extern void shared_map_insert(SharedMap *map, uint64 key, uint64 value);
extern void shared_map_delete(SharedMap *map, uint64 key, uint64 value);
extern void shared_map_clear(SharedMap *map);

extern void shared_map_count(SharedMap *map, uint64 key, int delta);
extern uint64 shared_map_get(const SharedMap *map, uint64 key);

extern Size shared_map_bytes(const SharedMap *map);
extern Size shared_map_growth(const SharedMap *map, uint32 more);

/* Spreads each bit of its argument over all 64. */
static inline uint64
hash_mix(uint64 value)
{
	value = (value ^ (value >> 32)) * UINT64CONST(0x9E3779B97F4A7C15);
	value = (value ^ (value >> 29)) * UINT64CONST(0xBF58476D1CE4E5B9);
	return value ^ (value >> 32);
}

#endif /* PUSHIDX_SHMEM_SHARED_MAP_H */
