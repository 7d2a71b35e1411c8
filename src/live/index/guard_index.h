/*
 * guard_index.h
 *	  The guard index of one table, which leads from a row's keys to subscriptions.
 *
 * A subscription has one member for each key of its guard, and for each value that has been bound
 * to its bind_on column.  A member with nothing to test beyond its key is in a bucket, which is a
 * linked list.  Any other member is in a bounds tree.  Subscriptions with no guard are in the
 * bucket GUARD_SCAN_KEY, and a guard that never holds has no members.
 *
 * Insertion and removal take constant time in a bucket and logarithmic time in a tree.  They are
 * exact inverses: buckets, trees, order map entries, shapes and split keys are freed with their
 * last user.
 *
 * A zeroed GuardIndex is empty.  The caller, which may be any process, holds Database.lock; to make
 * a change, it holds the lock exclusively.
 */
#ifndef PUSHIDX_INDEX_GUARD_INDEX_H
#define PUSHIDX_INDEX_GUARD_INDEX_H

#include "live/filter/template.h"
#include "live/index/guard_spec.h"
#include "live/index/reading.h"
#include "shmem/intern.h"
#include "shmem/shared_list.h"

/*
 * One place of a subscription in the index.  It is part of a Subscription or a Binding, so that
 * putting it in a bucket allocates nothing.
 */
typedef struct GuardMember
{
	union
	{
		struct
		{
			SharedLink link; /* within its bucket */
			uint64 key;
		};
		struct
		{
			dsa_pointer mark; /* overlays the link, with a value that no link has */
			dsa_pointer tree; /* its KeyedTree */
			uint64 order;	  /* of its entry in that tree */
		} in_tree;
	};
	dsa_pointer owner; /* the Subscription */
} GuardMember;

/* The index, in shared memory. */
typedef struct GuardIndex
{
	SharedMap buckets;		/* key -> first member */
	SharedMap trees;		/* hash of key and shape -> KeyedTree */
	Size bounds_tree_bytes; /* shared memory that the trees take */
	OrderMaps order_maps;
	SharedMap split_keys;	/* attnum -> how many subscriptions split on it */
	InternTable shapes;		/* the distinct Shapes of the guards */
	SharedMap shape_counts; /* role and ShapeQuota -> shapes charged to it */
} GuardIndex;

/* A row to search for in the bounds trees of one shape. */
typedef struct BoundsTreeQuestion
{
	dsa_pointer shape;
	const ShapeReading *reading; /* its probe is not NULL */
} BoundsTreeQuestion;

extern Size guard_index_bytes(const GuardIndex *index);
extern Size guard_index_growth(const GuardIndex *index, const Guard *guard);
extern bool guard_index_admits(const GuardIndex *index, const Guard *guard);
extern void guard_index_reserve(GuardIndex *index, int nmembers);
extern void guard_index_insert(GuardIndex *index, dsa_pointer member, uint64 key,
							   dsa_pointer owner);
extern void guard_index_remove(GuardIndex *index, dsa_pointer member);
extern void guard_index_add(GuardIndex *index, const Guard *guard, const dsa_pointer *shapes,
							dsa_pointer members, dsa_pointer owner);
extern void guard_index_search(const GuardIndex *index, const List *questions, MemberList *found);

/* Return the first member of the key's bucket, or NULL. */
static inline GuardMember *
guard_index_probe(const GuardIndex *index, uint64 key)
{
	return shmem_address(shared_map_get(&index->buckets, key));
}

/* Return the next member of the same bucket, or NULL. */
static inline GuardMember *
guard_index_next(const GuardMember *member)
{
	return shmem_address(member->link.next);
}

extern dsa_pointer guard_index_acquire_shape(GuardIndex *index, const Shape *shape);
extern void guard_index_release_shape(GuardIndex *index, dsa_pointer pointer);

static inline const Shape *
guard_index_shape(dsa_pointer shape)
{
	return intern_data(shmem_address(shape));
}

extern void guard_index_count_split_keys(GuardIndex *index, const Template *template, int delta);
extern Bitmapset *guard_index_split_keys(const GuardIndex *index);
extern List *guard_index_copy_shapes(const GuardIndex *index);

#endif /* PUSHIDX_INDEX_GUARD_INDEX_H */
