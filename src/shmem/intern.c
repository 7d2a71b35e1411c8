/*
 * intern.c
 *	  Reference-counted byte strings in the shared heap, each stored once.
 */
#include "postgres.h"

#include "common/hashfn.h"

#include "shmem/intern.h"

/* No caller's header may be larger than this. */
#define MAX_HEADER_SIZE 128

/* Like intern_find(), for a caller that has the hash already. */
static dsa_pointer
find_hashed(const InternTable *table, uint64 hash, const void *data, Size size)
{
	for (SharedMapEntry *entry = shared_map_find(&table->objects, hash); entry != NULL;
		 entry = shared_map_find_next(&table->objects, entry))
	{
		Interned *object = shmem_address(entry->value);

		if (object->data_size == size && memcmp(intern_data(object), data, size) == 0)
			return entry->value;
	}
	return InvalidDsaPointer;
}

/* The object with these bytes, or an invalid pointer.  This takes no reference. */
dsa_pointer
intern_find(const InternTable *table, const void *data, Size size)
{
	return find_hashed(table, hash_bytes_extended(data, size, 0), data, size);
}

/* Find or make the object with these bytes, and take a reference.  It is new if refcount is 1. */
dsa_pointer
intern_acquire(InternTable *table, Size header_size, const void *data, Size size)
{
	uint64 hash = hash_bytes_extended(data, size, 0);
	dsa_pointer pointer = find_hashed(table, hash, data, size);
	Interned *object;

	if (DsaPointerIsValid(pointer))
	{
		((Interned *) shmem_address(pointer))->refcount++;
		return pointer;
	}

	header_size = MAXALIGN(header_size);
	Assert(header_size <= MAX_HEADER_SIZE);
	shared_map_reserve(&table->objects, 1);
	pointer = shmem_alloc0(ACCOUNT_SUBSCRIPTIONS, header_size + size);
	object = shmem_address(pointer);
	*object = (Interned){hash, 1, header_size, size};
	memcpy(intern_data(object), data, size);
	shared_map_insert(&table->objects, hash, pointer);
	table->bytes += shmem_footprint(header_size + size);
	return pointer;
}

/* Drop a reference, and free the object if that was the last. */
void
intern_release(InternTable *table, dsa_pointer pointer)
{
	Interned *object = shmem_address(pointer);
	Size size = object->header_size + object->data_size;

	if (--object->refcount > 0)
		return;
	shared_map_delete(&table->objects, object->hash, pointer);
	table->bytes -= shmem_footprint(size);
	shmem_free(ACCOUNT_SUBSCRIPTIONS, pointer, size);
}

/* The memory that the table and its objects take. */
Size
intern_bytes(const InternTable *table)
{
	return table->bytes + shared_map_bytes(&table->objects);
}

/* The most memory that acquiring this many bytes can take. */
Size
intern_growth(const InternTable *table, Size size)
{
	return shmem_footprint(MAX_HEADER_SIZE + size) + shared_map_growth(&table->objects, 1);
}
