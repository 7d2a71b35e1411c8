/*
 * guard_index.c
 *	  The guard index of one table: its buckets, its bounds trees and its shapes.
 *
 * guard_index.h has the rule for locking.
 */
#include "postgres.h"

#include "base/compat.h"
#include "live/index/guard_index.h"
#include "shmem/database.h"

/*
 * Every shape is computed for every change.  A filter like "price * $1 = 10" makes a new shape for
 * each value, and there is no end to the combinations of columns, collations and vector dimensions.
 * So each role may add only this many shapes to a table.
 */
static const uint64 max_shapes[NUM_SHAPE_QUOTAS] = {[SHAPE_QUOTA_NONE] = PG_UINT64_MAX,
													[SHAPE_QUOTA_COLUMNS] = 1000,
													[SHAPE_QUOTA_EXPRESSIONS] = 100};

/* The header of an interned Shape. */
typedef struct SharedShape
{
	Interned interned;
	Oid charged_role; /* the role that added it, whoever uses it later */
} SharedShape;

/*
 * The value of in_tree.mark, which tells a member of a tree from a member of a bucket.  No link can
 * have this value, since no allocation is at an odd address.
 */
#define IN_TREE_MARK ((dsa_pointer) 1)

/*
 * The bounds tree for one key and one shape.  The shape says how to read the tree's bytes, so it is
 * matched exactly, and not just by the hash.
 */
typedef struct KeyedTree
{
	uint64 hash; /* its key in GuardIndex.trees */
	dsa_pointer shape;
	BoundsTree tree;
} KeyedTree;

/* Return the shared memory that the index takes, apart from its members. */
Size
guard_index_bytes(const GuardIndex *index)
{
	return shared_map_bytes(&index->buckets) + shared_map_bytes(&index->split_keys) +
		   shared_map_bytes(&index->shape_counts) + intern_bytes(&index->shapes) +
		   shared_map_bytes(&index->trees) + index->bounds_tree_bytes +
		   order_map_bytes(&index->order_maps);
}

/* Return how many of the guard's keys go into bounds trees. */
static int
count_tree_keys(const Guard *guard)
{
	int count = 0;

	for (int i = 0; i < guard->nkeys; i++)
		count += guard->keys[i].term != NULL;
	return count;
}

/* Estimate the most shared memory that indexing this guard can take, apart from its members. */
Size
guard_index_growth(const GuardIndex *index, const Guard *guard)
{
	int nterms = count_tree_keys(guard);
	Size bytes = shared_map_growth(&index->buckets, guard->nkeys - nterms) +
				 shared_map_growth(&index->trees, nterms) +
				 order_map_growth(&index->order_maps, guard->endpoints);

	for (int i = 0; i < guard->nkeys; i++)
		if (guard->keys[i].term != NULL)
			bytes += sizeof(KeyedTree) +
					 bounds_tree_entry_bytes(
						 &((Shape *) list_nth(guard->shapes, guard->keys[i].shape))->layout);
	foreach_ptr(const Shape, shape, guard->shapes)
		bytes += intern_growth(&index->shapes, shape->size);
	return bytes;
}

static uint64
shape_quota_key(Oid role, const Shape *shape)
{
	return (uint64) role * NUM_SHAPE_QUOTAS + shape->quota;
}

/* Do the current user's quotas have room for the guard's shapes that are new to the table? */
bool
guard_index_admits(const GuardIndex *index, const Guard *guard)
{
	uint64 added[NUM_SHAPE_QUOTAS] = {0};

	foreach_ptr(const Shape, shape, guard->shapes)
	{
		uint64 taken = shared_map_get(&index->shape_counts, shape_quota_key(GetUserId(), shape));

		if (!DsaPointerIsValid(intern_find(&index->shapes, shape, shape->size)) &&
			taken + ++added[shape->quota] > max_shapes[shape->quota])
			return false;
	}
	return true;
}

/* Allocate ahead, so that this many calls of guard_index_insert() cannot fail. */
void
guard_index_reserve(GuardIndex *index, int nmembers)
{
	shared_map_reserve(&index->buckets, nmembers);
}

/* Initialize the member at "pointer", and put it in the key's bucket. */
void
guard_index_insert(GuardIndex *index, dsa_pointer pointer, uint64 key, dsa_pointer owner)
{
	GuardMember *member = shmem_address(pointer);
	SharedMapEntry *bucket = shared_map_find(&index->buckets, key);

	AssertLockedExclusively();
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

/* Unlink a member, and delete its bucket if that leaves it empty. */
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
tree_hash(dsa_pointer shape, uint64 key)
{
	return key ^ hash_mix(shape);
}

/* Return the KeyedTree for a shape and a result of tree_hash(), or an invalid pointer. */
static dsa_pointer
find_tree_by_hash(const GuardIndex *index, dsa_pointer shape, uint64 hash)
{
	for (SharedMapEntry *entry = shared_map_find(&index->trees, hash); entry != NULL;
		 entry = shared_map_find_next(&index->trees, entry))
		if (((KeyedTree *) shmem_address(entry->value))->shape == shape)
			return entry->value;
	return InvalidDsaPointer;
}

static dsa_pointer
find_tree(const GuardIndex *index, dsa_pointer shape, uint64 key)
{
	return find_tree_by_hash(index, shape, tree_hash(shape, key));
}

/* Like find_tree(), but make an empty tree if there is none. */
static dsa_pointer
find_or_make_tree(GuardIndex *index, dsa_pointer shape, uint64 key)
{
	dsa_pointer pointer = find_tree(index, shape, key);

	if (DsaPointerIsValid(pointer))
		return pointer;
	shared_map_reserve(&index->trees, 1);
	pointer = shmem_alloc(ACCOUNT_SUBSCRIPTIONS, sizeof(KeyedTree));
	*(KeyedTree *) shmem_address(pointer) = (KeyedTree){tree_hash(shape, key), shape};
	shared_map_insert(&index->trees, tree_hash(shape, key), pointer);
	index->bounds_tree_bytes += shmem_footprint(sizeof(KeyedTree));
	return pointer;
}

static double
count_entries(const GuardIndex *index, dsa_pointer shape, uint64 key)
{
	const KeyedTree *keyed = shmem_address(find_tree(index, shape, key));

	return keyed != NULL ? bounds_tree_estimate_entries(&keyed->tree) : 0;
}

/*
 * Of the keys that would do for a term, return the one whose tree is the smallest.  What many
 * subscriptions ask for, such as {"type": "order"}, is likely to be in many rows too.
 */
static uint64
choose_key(const GuardIndex *index, dsa_pointer shape, const GuardKey *key)
{
	uint64 best = key->key;
	double fewest = key->nothers > 0 ? count_entries(index, shape, best) : 0;

	for (int i = 0; i < key->nothers && fewest > 0; i++)
	{
		double entries = count_entries(index, shape, key->others[i]);

		if (entries < fewest)
		{
			best = key->others[i];
			fewest = entries;
		}
	}
	return best;
}

/* Free a KeyedTree if it has no entries.  The pointer may be invalid. */
static void
free_tree_if_empty(GuardIndex *index, dsa_pointer pointer)
{
	KeyedTree *keyed = shmem_address(pointer);

	if (keyed == NULL || keyed->tree.root.count > 0)
		return;
	shared_map_delete(&index->trees, keyed->hash, pointer);
	index->bounds_tree_bytes -= shmem_footprint(sizeof(KeyedTree));
	shmem_free(ACCOUNT_SUBSCRIPTIONS, pointer, sizeof(KeyedTree));
}

/* Add "delta" to the reference counts of the order map entries at which these bounds end. */
static void
count_order_map_entries(GuardIndex *index, const Shape *shape, const Bound *bounds, int delta)
{
	const ShapePart *tested = &shape->parts[shape->nkeyed];

	for (int i = 0; i < shape->layout.nbounds; i++)
		if (tested[i].kind == PART_ORDER_MAP)
			order_map_count_span(&index->order_maps, &tested[i], bounds[i].span, delta);
}

/*
 * Initialize the member at "pointer", and add an entry for it to the key's tree.  The caller has
 * passed the guard's endpoints to order_map_hold().  An error may leave an empty tree behind, for
 * the caller to free.
 */
static void
insert_into_tree(GuardIndex *index, dsa_pointer pointer, uint64 key, const Term *term,
				 dsa_pointer shape, dsa_pointer owner)
{
	dsa_pointer tree = find_or_make_tree(index, shape, key);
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
		&((KeyedTree *) shmem_address(tree))->tree, &guard_index_shape(shape)->layout, pointer,
		bounds, term->vector != NULL ? term->vector->sketch : NULL, &index->bounds_tree_bytes);
	count_order_map_entries(index, guard_index_shape(shape), bounds, 1);
	*(GuardMember *) shmem_address(pointer) =
		(GuardMember){.in_tree = {IN_TREE_MARK, tree, order}, .owner = owner};
}

/* Undo insert_into_tree(). */
static void
remove_from_tree(GuardIndex *index, dsa_pointer pointer)
{
	const GuardMember *member = shmem_address(pointer);
	KeyedTree *keyed = shmem_address(member->in_tree.tree);
	const Shape *shape = guard_index_shape(keyed->shape);
	Bound bounds[MAX_BOUNDS];

	bounds_tree_remove(&keyed->tree, &shape->layout,
					   (BoundsTreeKey){member->in_tree.order, pointer}, bounds,
					   &index->bounds_tree_bytes);
	count_order_map_entries(index, shape, bounds, -1);
	free_tree_if_empty(index, member->in_tree.tree);
}

/* Take a member out of its bucket or tree. */
void
guard_index_remove(GuardIndex *index, dsa_pointer pointer)
{
	if (((GuardMember *) shmem_address(pointer))->in_tree.mark == IN_TREE_MARK)
		remove_from_tree(index, pointer);
	else
		remove_from_bucket(index, pointer);
}

/*
 * Index an array of members, one for each of the guard's keys.  After an error, none of them is
 * indexed.
 *
 * "shapes" has the results of guard_index_acquire_shape() for the guard's shapes, which must
 * outlast the members.  The guard's endpoints must have been through order_map_locate().
 */
void
guard_index_add(GuardIndex *index, const Guard *guard, const dsa_pointer *shapes,
				dsa_pointer members, dsa_pointer owner)
{
	volatile int done = 0;
	volatile uint64 chosen = 0;

	AssertLockedExclusively();
	guard_index_reserve(index, guard->nkeys - count_tree_keys(guard));
	PG_TRY();
	{
		order_map_hold(&index->order_maps, guard->endpoints);
		for (; done < guard->nkeys; done++)
		{
			const GuardKey *key = &guard->keys[done];
			dsa_pointer member = members + done * sizeof(GuardMember);

			if (key->term != NULL)
			{
				chosen = choose_key(index, shapes[key->shape], key);
				insert_into_tree(index, member, chosen, key->term, shapes[key->shape], owner);
			}
			else
				guard_index_insert(index, member, key->key, owner);
		}
	}
	PG_CATCH();
	{
		const GuardKey *failed = &guard->keys[done];

		free_tree_if_empty(index, find_tree(index, shapes[failed->shape], chosen));
		for (int i = 0; i < done; i++)
			guard_index_remove(index, members + i * sizeof(GuardMember));
		order_map_release(&index->order_maps, guard->endpoints);
		PG_RE_THROW();
	}
	PG_END_TRY();
	order_map_release(&index->order_maps, guard->endpoints);
}

/*
 * Search the bounds trees for a List of BoundsTreeQuestions, and append the members that admit the
 * rows to "found".  A member may be appended more than once.
 *
 * Each stage of a lookup is likely to miss the CPU's cache.  To overlap those misses, each stage is
 * done for all keys before the next stage begins.
 */
void
guard_index_search(const GuardIndex *index, const List *questions, MemberList *found)
{
	BoundsTreeQueue queue = {0};
	const BoundsTreeQuestion **askers;
	uint64 *hashes;
	int *held;
	int nheld;
	Size count = 0;

	AssertLocked();
	foreach_ptr(const BoundsTreeQuestion, question, questions)
		count += question->reading->nkeys;

	/* One allocation serves three arrays, which have an item for each key. */
	hashes =
		palloc_extended(count * (sizeof(uint64) + sizeof(void *) + sizeof(int)), MCXT_ALLOC_HUGE);
	askers = (const BoundsTreeQuestion **) (hashes + count);
	held = (int *) (askers + count);
	count = 0;
	foreach_ptr(const BoundsTreeQuestion, question, questions)
	{
		for (int i = 0; i < question->reading->nkeys; i++)
		{
			askers[count] = question;
			hashes[count++] = tree_hash(question->shape, reading_key(question->reading, i));
		}
	}

	nheld = shared_map_prefetch(&index->trees, hashes, count, held);
	for (int i = 0; i < nheld; i++)
		__builtin_prefetch(shmem_address(shared_map_get(&index->trees, hashes[held[i]])));
	for (int i = 0; i < nheld; i++)
	{
		const BoundsTreeQuestion *question = askers[held[i]];
		const KeyedTree *keyed =
			shmem_address(find_tree_by_hash(index, question->shape, hashes[held[i]]));

		if (keyed != NULL)
			bounds_tree_enqueue(&queue, keyed->tree, &guard_index_shape(question->shape)->layout,
								question->reading->probe);
	}
	pfree(hashes);
	bounds_tree_search(&queue, found);
}

/*
 * Take a reference to the shared copy of a shape.  If there is none, make it, and charge it to the
 * current user; guard_index_admits() has checked the quota.
 */
dsa_pointer
guard_index_acquire_shape(GuardIndex *index, const Shape *shape)
{
	dsa_pointer pointer = intern_acquire(&index->shapes, sizeof(SharedShape), shape, shape->size);
	SharedShape *shared = shmem_address(pointer);

	if (shared->interned.refcount == 1 && shape->quota != SHAPE_QUOTA_NONE)
	{
		shared->charged_role = GetUserId();
		shared_map_count(&index->shape_counts, shape_quota_key(shared->charged_role, shape), 1);
	}
	return pointer;
}

/* Drop a reference to a shape.  The last one frees it, and refunds the role that was charged. */
void
guard_index_release_shape(GuardIndex *index, dsa_pointer pointer)
{
	const SharedShape *shared = shmem_address(pointer);
	const Shape *shape = guard_index_shape(pointer);

	if (shared->interned.refcount == 1 && shape->quota != SHAPE_QUOTA_NONE)
		shared_map_count(&index->shape_counts, shape_quota_key(shared->charged_role, shape), -1);
	intern_release(&index->shapes, pointer);
}

/* Return a List of local copies of all the shapes. */
List *
guard_index_copy_shapes(const GuardIndex *index)
{
	List *shapes = NIL;

	shared_map_foreach(entry, &index->shapes.objects)
	{
		const Shape *shape = guard_index_shape(entry->value);

		shapes = lappend(shapes, memcpy(palloc(shape->size), shape, shape->size));
	}
	return shapes;
}

/* Count a subscription that is added (1) or removed (-1), under each of its split_on columns. */
void
guard_index_count_split_keys(GuardIndex *index, const Template *template, int delta)
{
	for (int i = 0; i < template->ncolumns; i++)
		if (template->columns[i].uses & USE_SPLIT)
			shared_map_count(&index->split_keys, template->columns[i].attnum, delta);
}

/* Return the attnums of the columns that are in any subscription's split_on option. */
Bitmapset *
guard_index_split_keys(const GuardIndex *index)
{
	Bitmapset *columns = NULL;

	shared_map_foreach(entry, &index->split_keys)
		columns = bms_add_member(columns, entry->key);
	return columns;
}
