/*
 * shared_map.c
 *	  Open addressing with linear probing.  Deletion closes the gap it leaves,
 *	  so there are no tombstones and churn does not slow the table down.
 */
#include "postgres.h"

#include "base/shared_map.h"

#define MIN_CAPACITY 8

static inline uint32
home_slot(const SharedMap *map, uint64 key)
{
	return hash_mix(key) & (map->capacity - 1);
}

/* The least capacity that keeps this many entries under three quarters full. */
static uint32
capacity_for(uint64 count)
{
	uint64 capacity = MIN_CAPACITY;

	while (count * 4 > capacity * 3)
		capacity *= 2;
	if (capacity > PG_INT32_MAX)
		elog(ERROR, "shared map is too large");
	return capacity;
}

static SharedMapEntry *
probe(const SharedMap *map, SharedMapEntry *slots, uint32 slot, uint64 key)
{
	for (;; slot++)
	{
		SharedMapEntry *entry = &slots[slot & (map->capacity - 1)];

		if (entry->value == 0)
			return NULL;
		if (entry->key == key)
			return entry;
	}
}

static void
place(const SharedMap *map, SharedMapEntry *slots, SharedMapEntry entry)
{
	uint32 slot = home_slot(map, entry.key);

	while (slots[slot].value != 0)
		slot = (slot + 1) & (map->capacity - 1);
	slots[slot] = entry;
}

static void
resize(SharedMap *map, uint32 capacity)
{
	SharedMap resized = {.capacity = capacity, .count = map->count};

	if (capacity > 0)
	{
		SharedMapEntry *slots;
		SharedMapEntry *entry;
		uint32 position = 0;

		resized.slots = shmem_alloc0(ACCOUNT_SUBSCRIPTIONS, capacity * sizeof(SharedMapEntry));
		slots = shmem_address(resized.slots);
		while ((entry = shared_map_iterate(map, &position)) != NULL)
			place(&resized, slots, *entry);
	}
	if (map->capacity > 0)
		shmem_free(ACCOUNT_SUBSCRIPTIONS, map->slots, map->capacity * sizeof(SharedMapEntry));
	*map = resized;
}

SharedMapEntry *
shared_map_find(const SharedMap *map, uint64 key)
{
	if (map->count == 0)
		return NULL;
	return probe(map, shmem_address(map->slots), home_slot(map, key), key);
}

/* The next entry with the same key. */
SharedMapEntry *
shared_map_find_next(const SharedMap *map, SharedMapEntry *entry)
{
	SharedMapEntry *slots = shmem_address(map->slots);

	return probe(map, slots, entry - slots + 1, entry->key);
}

SharedMapEntry *
shared_map_iterate(const SharedMap *map, uint32 *position)
{
	SharedMapEntry *slots = shmem_address(map->slots);

	while (*position < map->capacity)
	{
		SharedMapEntry *entry = &slots[(*position)++];

		if (entry->value != 0)
			return entry;
	}
	return NULL;
}

void
shared_map_reserve(SharedMap *map, uint32 more)
{
	if (shared_map_growth(map, more) > 0)
		resize(map, capacity_for((uint64) map->count + more));
}

void
shared_map_insert(SharedMap *map, uint64 key, uint64 value)
{
	Assert(value != 0);
	shared_map_reserve(map, 1);
	place(map, shmem_address(map->slots), (SharedMapEntry){key, value});
	map->count++;
}

/* The entry must exist. */
void
shared_map_delete(SharedMap *map, uint64 key, uint64 value)
{
	SharedMapEntry *slots = shmem_address(map->slots);
	uint32 mask = map->capacity - 1;
	uint32 gap = home_slot(map, key);

	while (slots[gap].key != key || slots[gap].value != value)
	{
		Assert(slots[gap].value != 0);
		gap = (gap + 1) & mask;
	}

	/* Pull back each later entry of the run that the gap would cut off from its home. */
	for (uint32 slot = (gap + 1) & mask; slots[slot].value != 0; slot = (slot + 1) & mask)
	{
		if (((slot - home_slot(map, slots[slot].key)) & mask) >= ((slot - gap) & mask))
		{
			slots[gap] = slots[slot];
			gap = slot;
		}
	}
	slots[gap].value = 0;

	if (--map->count == 0)
		resize(map, 0);
	else if (map->count < map->capacity / 8)
		resize(map, capacity_for((uint64) map->count * 2));
}

void
shared_map_count(SharedMap *map, uint64 key, int delta)
{
	SharedMapEntry *entry = shared_map_find(map, key);

	if (entry == NULL)
		shared_map_insert(map, key, delta);
	else if (entry->value + delta == 0)
		shared_map_delete(map, key, entry->value);
	else
		entry->value += delta;
}

/* The value under a key, or zero. */
uint64
shared_map_get(const SharedMap *map, uint64 key)
{
	SharedMapEntry *entry = shared_map_find(map, key);

	return entry != NULL ? entry->value : 0;
}

Size
shared_map_bytes(const SharedMap *map)
{
	return map->capacity * sizeof(SharedMapEntry);
}

/* How many more bytes the map takes once it holds that many more entries. */
Size
shared_map_growth(const SharedMap *map, uint32 more)
{
	uint64 count = (uint64) map->count + more;

	if (count * 4 <= (uint64) map->capacity * 3)
		return 0;
	return capacity_for(count) * sizeof(SharedMapEntry) - shared_map_bytes(map);
}
