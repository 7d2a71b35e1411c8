/*
 * guard_index.c
 *	  The guard index of one table: from a key to the subscriptions under it.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "live/index/guard_index.h"

/*
 * Every shape is computed for every change.  A filter like "price * $1 = 10" makes a new one each
 * time, and there is no end to the combinations of columns, collations and vectors' lengths.  So
 * each role may bring only so many to a table.
 */
static const uint64 rations[NUM_RATIONS] = {
	[RATION_NONE] = PG_UINT64_MAX, [RATION_COLUMNS] = 1000, [RATION_EXPRESSIONS] = 100};

typedef struct SharedShape
{
	Interned interned;
	Oid maker; /* whose ration it comes out of, whoever uses it later */
} SharedShape;

/* No allocation is at an odd address. */
#define NESTED_MARK ((dsa_pointer) 1)

/* The shape says how to read the nest, so it is matched exactly, and not by a hash. */
typedef struct KeyedTree
{
	uint64 hash;
	dsa_pointer shape;
	BoundsTree nest;
} KeyedTree;

Size
guard_index_bytes(const GuardIndex *index)
{
	return shared_map_bytes(&index->buckets) + shared_map_bytes(&index->split_keys) +
		   shared_map_bytes(&index->rations) + intern_bytes(&index->shapes) +
		   shared_map_bytes(&index->nests) + index->bounds_tree_bytes +
		   order_map_bytes(&index->order_maps);
}

static int
count_nested(const Guard *guard)
{
	int count = 0;

	for (int i = 0; i < guard->nkeys; i++)
		count += guard->keys[i].nested != NULL;
	return count;
}

/* About the most memory that indexing this guard can take, apart from its members. */
Size
guard_index_growth(const GuardIndex *index, const Guard *guard)
{
	int nested = count_nested(guard);
	Size bytes = shared_map_growth(&index->buckets, guard->nkeys - nested) +
				 shared_map_growth(&index->nests, nested) +
				 order_map_growth(&index->order_maps, guard->endpoints);
	ListCell *cell;

	for (int i = 0; i < guard->nkeys; i++)
		if (guard->keys[i].nested != NULL)
			bytes += sizeof(KeyedTree) +
					 bounds_tree_entry_bytes(
						 &((Shape *) list_nth(guard->shapes, guard->keys[i].shape))->layout);
	foreach(cell, guard->shapes)
		bytes += intern_growth(&index->shapes, ((Shape *) lfirst(cell))->size);
	return bytes;
}

static uint64
ration_key(Oid role, const Shape *shape)
{
	return (uint64) role * NUM_RATIONS + shape->ration;
}

/* Has the current user room for the guard's new shapes? */
bool
guard_index_admits(const GuardIndex *index, const Guard *guard)
{
	uint64 added[NUM_RATIONS] = {0};
	ListCell *cell;

	foreach(cell, guard->shapes)
	{
		const Shape *shape = lfirst(cell);
		uint64 taken = shared_map_get(&index->rations, ration_key(GetUserId(), shape));

		if (!DsaPointerIsValid(intern_find(&index->shapes, shape, shape->size)) &&
			taken + ++added[shape->ration] > rations[shape->ration])
			return false;
	}
	return true;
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

static void
remove_from_bucket(GuardIndex *index, dsa_pointer pointer)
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

static uint64
bounds_tree_hash(dsa_pointer shape, uint64 key)
{
	return key ^ hash_mix(shape);
}

static dsa_pointer
find_nest(const GuardIndex *index, dsa_pointer shape, uint64 key)
{
	for (SharedMapEntry *entry = shared_map_find(&index->nests, bounds_tree_hash(shape, key));
		 entry != NULL; entry = shared_map_find_next(&index->nests, entry))
		if (((KeyedTree *) shmem_address(entry->value))->shape == shape)
			return entry->value;
	return InvalidDsaPointer;
}

static dsa_pointer
find_or_make_nest(GuardIndex *index, dsa_pointer shape, uint64 key)
{
	dsa_pointer pointer = find_nest(index, shape, key);

	if (DsaPointerIsValid(pointer))
		return pointer;
	shared_map_reserve(&index->nests, 1);
	pointer = shmem_alloc(ACCOUNT_SUBSCRIPTIONS, sizeof(KeyedTree));
	*(KeyedTree *) shmem_address(pointer) = (KeyedTree){bounds_tree_hash(shape, key), shape};
	shared_map_insert(&index->nests, bounds_tree_hash(shape, key), pointer);
	index->bounds_tree_bytes += shmem_footprint(sizeof(KeyedTree));
	return pointer;
}

static void
free_nest_if_empty(GuardIndex *index, dsa_pointer pointer)
{
	KeyedTree *keyed = shmem_address(pointer);

	if (keyed == NULL || keyed->nest.root.count > 0)
		return;
	shared_map_delete(&index->nests, keyed->hash, pointer);
	index->bounds_tree_bytes -= shmem_footprint(sizeof(KeyedTree));
	shmem_free(ACCOUNT_SUBSCRIPTIONS, pointer, sizeof(KeyedTree));
}

static void
count_rungs(GuardIndex *index, const Shape *shape, const Bound *bounds, int delta)
{
	const ShapePart *tested = &shape->parts[shape->nkeyed];

	for (int i = 0; i < shape->layout.nbounds; i++)
		if (tested[i].kind == PART_ORDER_MAP)
			order_map_count_span(&index->order_maps, &tested[i], bounds[i].span, delta);
}

static void
insert_into_nest(GuardIndex *index, dsa_pointer pointer, const GuardKey *key, dsa_pointer shape,
				 dsa_pointer owner)
{
	const Term *term = key->nested;
	dsa_pointer nest = find_or_make_nest(index, shape, key->key);
	Bound bounds[MAX_BOUNDS] = {0};
	uint64 order;

	for (int i = 0; i < term->nchecks; i++)
	{
		const Check *check = term->checks[i];

		bounds[i] = check->bound;
		if (check->part->kind == PART_ORDER_MAP)
			bounds[i].span =
				order_map_span(check->ends[0], check->strict[0], check->ends[1], check->strict[1]);
	}
	order = bounds_tree_insert(
		&((KeyedTree *) shmem_address(nest))->nest, &guard_index_shape(shape)->layout, pointer,
		bounds, term->vector != NULL ? term->vector->sketch : NULL, &index->bounds_tree_bytes);
	count_rungs(index, guard_index_shape(shape), bounds, 1);
	*(GuardMember *) shmem_address(pointer) =
		(GuardMember){.nested = {NESTED_MARK, nest, order}, .owner = owner};
}

static void
remove_from_nest(GuardIndex *index, dsa_pointer pointer)
{
	const GuardMember *member = shmem_address(pointer);
	KeyedTree *keyed = shmem_address(member->nested.nest);
	const Shape *shape = guard_index_shape(keyed->shape);
	Bound bounds[MAX_BOUNDS];

	bounds_tree_remove(&keyed->nest, &shape->layout, (BoundsTreeKey){member->nested.order, pointer},
					   bounds, &index->bounds_tree_bytes);
	count_rungs(index, shape, bounds, -1);
	free_nest_if_empty(index, member->nested.nest);
}

void
guard_index_remove(GuardIndex *index, dsa_pointer pointer)
{
	if (((GuardMember *) shmem_address(pointer))->nested.mark == NESTED_MARK)
		remove_from_nest(index, pointer);
	else
		remove_from_bucket(index, pointer);
}

void
guard_index_add(GuardIndex *index, const Guard *guard, const dsa_pointer *shapes,
				dsa_pointer members, dsa_pointer owner)
{
	volatile int done = 0;

	guard_index_reserve(index, guard->nkeys - count_nested(guard));
	PG_TRY();
	{
		order_map_hold(&index->order_maps, guard->endpoints);
		for (; done < guard->nkeys; done++)
		{
			const GuardKey *key = &guard->keys[done];
			dsa_pointer member = members + done * sizeof(GuardMember);

			if (key->nested != NULL)
				insert_into_nest(index, member, key, shapes[key->shape], owner);
			else
				guard_index_insert(index, member, key->key, owner);
		}
	}
	PG_CATCH();
	{
		const GuardKey *failed = &guard->keys[done];

		free_nest_if_empty(index, find_nest(index, shapes[failed->shape], failed->key));
		for (int i = 0; i < done; i++)
			guard_index_remove(index, members + i * sizeof(GuardMember));
		order_map_let_go(&index->order_maps, guard->endpoints);
		PG_RE_THROW();
	}
	PG_END_TRY();
	order_map_let_go(&index->order_maps, guard->endpoints);
}

/* Each step waits for memory, so it is taken for all the keys before the next is for any. */
void
guard_index_search(const GuardIndex *index, const List *questions, MemberList *found)
{
	BoundsTreeQueue queue = {0};
	uint64 *hashes;
	Size count = 0;
	ListCell *cell;

	foreach(cell, questions)
		count += ((BoundsTreeQuestion *) lfirst(cell))->reading->nkeys;
	hashes = palloc_extended(count * sizeof(uint64), MCXT_ALLOC_HUGE);
	count = 0;
	foreach(cell, questions)
	{
		const BoundsTreeQuestion *question = lfirst(cell);

		for (int i = 0; i < question->reading->nkeys; i++)
			hashes[count++] = bounds_tree_hash(question->shape, reading_key(question->reading, i));
	}
	(void) shared_map_prefetch(&index->nests, hashes, count, NULL);
	for (Size i = 0; i < count; i++)
		__builtin_prefetch(shmem_address(shared_map_get(&index->nests, hashes[i])));
	pfree(hashes);

	foreach(cell, questions)
	{
		const BoundsTreeQuestion *question = lfirst(cell);
		const BoundsTreeLayout *layout = &guard_index_shape(question->shape)->layout;

		for (int i = 0; i < question->reading->nkeys; i++)
		{
			const KeyedTree *keyed =
				shmem_address(find_nest(index, question->shape, reading_key(question->reading, i)));

			if (keyed != NULL)
				bounds_tree_enqueue(&queue, keyed->nest, layout, question->reading->probe);
		}
	}
	bounds_tree_search(&queue, found);
}

dsa_pointer
guard_index_acquire_shape(GuardIndex *index, const Shape *shape)
{
	dsa_pointer pointer = intern_acquire(&index->shapes, sizeof(SharedShape), shape, shape->size);
	SharedShape *shared = shmem_address(pointer);

	if (shared->interned.refcount == 1 && shape->ration != RATION_NONE)
	{
		shared->maker = GetUserId();
		shared_map_count(&index->rations, ration_key(shared->maker, shape), 1);
	}
	return pointer;
}

void
guard_index_release_shape(GuardIndex *index, dsa_pointer pointer)
{
	const SharedShape *shared = shmem_address(pointer);
	const Shape *shape = guard_index_shape(pointer);

	if (shared->interned.refcount == 1 && shape->ration != RATION_NONE)
		shared_map_count(&index->rations, ration_key(shared->maker, shape), -1);
	intern_release(&index->shapes, pointer);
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
