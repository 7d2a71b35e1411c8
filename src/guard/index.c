/*
 * index.c
 *	  The guard index of one table: from a key to the subscriptions under it.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "guard/index.h"

/*
 * Every shape is computed for every change.  Columns make few shapes, but a filter
 * like "price * $1 = 10" makes a new one each time, and would slow the whole table.
 * So each role may have only this many.
 */
#define MAX_EXPRESSION_SHAPES 100

Size
guard_index_bytes(const GuardIndex *index)
{
	return shared_map_bytes(&index->buckets) + shared_map_bytes(&index->split_keys) +
		   shared_map_bytes(&index->expression_shapes) + intern_bytes(&index->shapes);
}

/* The most memory that indexing this guard can take, apart from its members. */
Size
guard_index_growth(const GuardIndex *index, const Guard *guard)
{
	Size bytes = shared_map_growth(&index->buckets, guard->nkeys);
	ListCell *cell;

	foreach(cell, guard->shapes)
		bytes += intern_growth(&index->shapes, ((Shape *) lfirst(cell))->size);
	return bytes;
}

bool
guard_index_admits(const GuardIndex *index, const Guard *guard)
{
	uint64 count = shared_map_get(&index->expression_shapes, GetUserId());
	ListCell *cell;

	foreach(cell, guard->shapes)
	{
		const Shape *shape = lfirst(cell);

		if (shape->has_expressions &&
			!DsaPointerIsValid(intern_find(&index->shapes, shape, shape->size)))
			count++;
	}
	return count <= MAX_EXPRESSION_SHAPES;
}

/* After this, that many insertions cannot fail. */
void
guard_index_reserve(GuardIndex *index, int nmembers)
{
	shared_map_reserve(&index->buckets, nmembers);
}

void
guard_index_insert(GuardIndex *index, dsa_pointer pointer, uint64 key, dsa_pointer owner)
{
	GuardMember *member = shmem_address(pointer);
	SharedMapEntry *bucket = shared_map_find(&index->buckets, key);

	*member = (GuardMember){.key = key, .owner = owner};
	if (bucket == NULL)
	{
		shared_map_insert(&index->buckets, key, pointer);
		return;
	}
	member->link.next = bucket->value;
	guard_index_next(member)->link.prev = pointer;
	bucket->value = pointer;
}

void
guard_index_remove(GuardIndex *index, dsa_pointer pointer)
{
	GuardMember *member = shmem_address(pointer);
	GuardMember *prev = shmem_address(member->link.prev);
	GuardMember *next = shmem_address(member->link.next);

	if (next != NULL)
		next->link.prev = member->link.prev;
	if (prev != NULL)
		prev->link.next = member->link.next;
	else if (next != NULL)
		shared_map_find(&index->buckets, member->key)->value = member->link.next;
	else
		shared_map_delete(&index->buckets, member->key, pointer);
}

dsa_pointer
guard_index_acquire_shape(GuardIndex *index, const Shape *shape)
{
	dsa_pointer pointer = intern_acquire(&index->shapes, sizeof(Interned), shape, shape->size);

	if (shape->has_expressions && ((Interned *) shmem_address(pointer))->refcount == 1)
		shared_map_count(&index->expression_shapes, shape->role, 1);
	return pointer;
}

void
guard_index_release_shape(GuardIndex *index, dsa_pointer shape)
{
	if (guard_index_shape(shape)->has_expressions &&
		((Interned *) shmem_address(shape))->refcount == 1)
		shared_map_count(&index->expression_shapes, guard_index_shape(shape)->role, -1);
	intern_release(&index->shapes, shape);
}

/* Local copies of all the shapes. */
List *
guard_index_copy_shapes(const GuardIndex *index)
{
	List *shapes = NIL;
	SharedMapEntry *entry;
	uint32 position = 0;

	while ((entry = shared_map_iterate(&index->shapes.objects, &position)) != NULL)
	{
		const Shape *shape = guard_index_shape(entry->value);

		shapes = lappend(shapes, memcpy(palloc(shape->size), shape, shape->size));
	}
	return shapes;
}

void
guard_index_count_split_keys(GuardIndex *index, const Template *template, int delta)
{
	for (int i = 0; i < template->ncolumns; i++)
		if (template->columns[i].uses & USE_SPLIT)
			shared_map_count(&index->split_keys, template->columns[i].attnum, delta);
}

/* The attnums that any subscription splits on. */
Bitmapset *
guard_index_split_keys(const GuardIndex *index)
{
	Bitmapset *columns = NULL;
	SharedMapEntry *entry;
	uint32 position = 0;

	while ((entry = shared_map_iterate(&index->split_keys, &position)) != NULL)
		columns = bms_add_member(columns, entry->key);
	return columns;
}
