/*
 * shared_map.h
 *	  A hash table from 64-bit keys to nonzero 64-bit values, in the shared heap.
 *
 * dshash allocates for each entry and never shrinks.  This table costs 16 bytes
 * a slot, and gives all of them back when it empties.  A key may occur more than
 * once.  A zeroed SharedMap is empty, and the caller locks.
 */
#ifndef PUSHIDX_SHARED_MAP_H
#define PUSHIDX_SHARED_MAP_H

#include "base/shmem.h"

typedef struct SharedMapEntry
{
	uint64 key;
	uint64 value; /* zero in a free slot */
} SharedMapEntry;

typedef struct SharedMap
{
	dsa_pointer slots;
	uint32 capacity; /* zero, or a power of two */
	uint32 count;
} SharedMap;

/* Entries move when the map changes, so a pointer to one lasts until then. */
extern SharedMapEntry *shared_map_find(const SharedMap *map, uint64 key);
extern SharedMapEntry *shared_map_find_next(const SharedMap *map, SharedMapEntry *entry);

/* Each entry in turn, from *position = 0 until the result is NULL. */
extern SharedMapEntry *shared_map_iterate(const SharedMap *map, uint32 *position);

/* After reserving, that many insertions allocate nothing and cannot fail. */
extern void shared_map_reserve(SharedMap *map, uint32 more);
extern void shared_map_insert(SharedMap *map, uint64 key, uint64 value);
extern void shared_map_delete(SharedMap *map, uint64 key, uint64 value);

/* The map as a set of counters, each of which is there while it is positive. */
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

/* Where a map's entries were.  It needs no lock, since prefetching a freed address is harmless. */
typedef struct SharedMapHint
{
	const SharedMapEntry *slots;
	uint32 mask;
} SharedMapHint;

static inline SharedMapHint
shared_map_hint(const SharedMap *map)
{
	return (SharedMapHint){shmem_address(map->slots), map->capacity - 1};
}

/*
 * Start bringing a key's entry into the CPU's cache, and the next line, where a probe often runs
 * on.  Unless this is inlined at once, GCC takes it to have no effect and drops the call.
 */
static pg_attribute_always_inline void
shared_map_prefetch(SharedMapHint hint, uint64 key)
{
	if (hint.slots == NULL)
		return;
	__builtin_prefetch(&hint.slots[hash_mix(key) & hint.mask]);
	__builtin_prefetch(&hint.slots[(hash_mix(key) + 3) & hint.mask]);
}

#endif /* PUSHIDX_SHARED_MAP_H */
