/*
 * shared_map.c
 *	  A hash table from 64-bit keys to nonzero 64-bit values, in the shared heap.
 *
 * It uses open addressing with linear probing.  A key's "home" is the slot where its probe starts,
 * and a "run" is a sequence of occupied slots.  Deletion closes the gap that it leaves, so there
 * are no tombstones and churn does not slow the table down.
 *
 * In a large table each probe misses the CPU's cache and its TLB.  So the slots are followed by
 * summaries, a 32nd of their size, which rule out most absent keys.  Each summary is a one-word
 * Bloom filter of the keys that have their homes in one group of slots.
 */
#include "postgres.h"

#include "shmem/shared_map.h"

#define GROUP_SLOTS 8
#define MIN_CAPACITY GROUP_SLOTS

typedef uint32 Summary;

static inline Size
bytes_for(uint32 capacity)
{
	return capacity * sizeof(SharedMapEntry) + capacity / GROUP_SLOTS * sizeof(Summary);
}

static inline uint32
home_slot(const SharedMap *map, uint64 key)
{
	return hash_mix(key) & (map->capacity - 1);
}

static inline Summary *
summary_of(const SharedMap *map, SharedMapEntry *slots, uint32 home)
{
	return (Summary *) (slots + map->capacity) + home / GROUP_SLOTS;
}

/*
 * The three bits that a key sets in a summary.  They come from the high bits of the key's hash,
 * whereas its home comes from the low bits.
 */
static inline Summary
summary_bits(uint64 key)
{
	uint64 hash = hash_mix(key);

	return 1U << (hash >> 59) | 1U << (hash >> 54 & 31) | 1U << (hash >> 49 & 31);
}

/* False if the summary shows that the key is absent. */
static inline bool
may_hold(const SharedMap *map, SharedMapEntry *slots, uint64 key)
{
	return (summary_bits(key) & ~*summary_of(map, slots, home_slot(map, key))) == 0;
}

/*
 * Recompute the summary of the group that contains this home, after a deletion.  The group's
 * entries lie in the group itself, or in the run that leads out of it.
 */
static void
summarize(const SharedMap *map, SharedMapEntry *slots, uint32 home)
{
	uint32 first = home - home % GROUP_SLOTS;
	Summary summary = 0;

	for (uint32 slot = first;; slot++)
	{
		const SharedMapEntry *entry = &slots[slot & (map->capacity - 1)];

		if (entry->value == 0 && slot >= first + GROUP_SLOTS - 1)
			break;
		if (entry->value != 0 && home_slot(map, entry->key) - first < GROUP_SLOTS)
			summary |= summary_bits(entry->key);
	}
	*summary_of(map, slots, home) = summary;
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

/* The first entry with this key from "slot" to the end of its run, or NULL. */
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

/* Put an entry in the first free slot from its home on.  The caller updates the count. */
static void
place(const SharedMap *map, SharedMapEntry *slots, SharedMapEntry entry)
{
	uint32 slot = home_slot(map, entry.key);

	*summary_of(map, slots, slot) |= summary_bits(entry.key);
	while (slots[slot].value != 0)
		slot = (slot + 1) & (map->capacity - 1);
	slots[slot] = entry;
}

/* Move the entries to a new allocation. */
static void
move_entries(SharedMap *map, dsa_pointer pointer, uint32 capacity)
{
	SharedMap moved = {pointer, capacity, map->count};
	SharedMapEntry *slots = memset(shmem_address(pointer), 0, bytes_for(capacity));

	shared_map_foreach(entry, map)
		place(&moved, slots, *entry);
	shared_map_clear(map);
	*map = moved;
}

/* Move to fewer slots.  Deleting must not fail, so this does nothing if the system has no room. */
static void
shrink(SharedMap *map)
{
	uint32 capacity = capacity_for((uint64) map->count * 2);
	dsa_pointer pointer = shmem_try_alloc(ACCOUNT_SUBSCRIPTIONS, bytes_for(capacity));

	if (DsaPointerIsValid(pointer))
		move_entries(map, pointer, capacity);
}

/* Remove all entries, and free the map's memory. */
void
shared_map_clear(SharedMap *map)
{
	if (map->capacity > 0)
		shmem_free(ACCOUNT_SUBSCRIPTIONS, map->slots, bytes_for(map->capacity));
	*map = (SharedMap){InvalidDsaPointer};
}

/* The first entry with this key, or NULL. */
SharedMapEntry *
shared_map_find(const SharedMap *map, uint64 key)
{
	SharedMapEntry *slots = shmem_address(map->slots);

	if (map->count == 0 || !may_hold(map, slots, key))
		return NULL;
	return probe(map, slots, home_slot(map, key), key);
}

/*
 * Start bringing these keys' entries into the CPU's cache, all at once.  Returns how many of the
 * keys the map may hold, and lists their indexes in "held" unless that is NULL.
 */
int
shared_map_prefetch(const SharedMap *map, const uint64 *keys, Size count, int *held)
{
	SharedMapEntry *slots = shmem_address(map->slots);
	int nheld = 0;

	if (map->count == 0)
		return 0;
	for (Size i = 0; i < count; i++)
		__builtin_prefetch(summary_of(map, slots, home_slot(map, keys[i])));
	for (Size i = 0; i < count; i++)
	{
		if (!may_hold(map, slots, keys[i]))
			continue;
		if (held != NULL)
			held[nheld] = i;
		nheld++;

		/* A probe often runs on into the next cache line. */
		__builtin_prefetch(&slots[home_slot(map, keys[i])]);
		__builtin_prefetch(&slots[(home_slot(map, keys[i]) + 3) & (map->capacity - 1)]);
	}
	return nheld;
}

/* The next entry with the same key, or NULL. */
SharedMapEntry *
shared_map_find_next(const SharedMap *map, SharedMapEntry *entry)
{
	SharedMapEntry *slots = shmem_address(map->slots);

	return probe(map, slots, entry - slots + 1, entry->key);
}

/* Return each entry in turn, starting from *position = 0, and then NULL. */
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

/* Make room, so that this many insertions allocate nothing and cannot fail. */
void
shared_map_reserve(SharedMap *map, uint32 more)
{
	uint32 capacity;

	if (shared_map_growth(map, more) == 0)
		return;
	capacity = capacity_for((uint64) map->count + more);
	move_entries(map, shmem_alloc(ACCOUNT_SUBSCRIPTIONS, bytes_for(capacity)), capacity);
}

/* Add an entry, even if the key is there already. */
void
shared_map_insert(SharedMap *map, uint64 key, uint64 value)
{
	Assert(value != 0);
	shared_map_reserve(map, 1);
	place(map, shmem_address(map->slots), (SharedMapEntry){key, value});
	map->count++;
}

/* Remove the entry with this key and value, which must exist.  This cannot fail. */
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
	summarize(map, slots, home_slot(map, key));

	if (--map->count == 0)
		shared_map_clear(map);
	else if (map->count < map->capacity / 8)
		shrink(map);
}

/* Add to the counter under a key.  The map has an entry only while its counter is positive. */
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

/* The memory that the map takes. */
Size
shared_map_bytes(const SharedMap *map)
{
	return map->capacity > 0 ? shmem_footprint(bytes_for(map->capacity)) : 0;
}

/* How many more bytes the map takes once it holds that many more entries. */
Size
shared_map_growth(const SharedMap *map, uint32 more)
{
	uint64 count = (uint64) map->count + more;

	if (count * 4 <= (uint64) map->capacity * 3)
		return 0;
	return shmem_footprint(bytes_for(capacity_for(count))) - shared_map_bytes(map);
}
