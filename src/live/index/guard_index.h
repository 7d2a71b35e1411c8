/*
 * guard_index.h
 *	  The guard index of one table: from a key to the subscriptions under it.
 *
 * A subscription is a member of one bucket for each key of its guard and each of its
 * bound values.  The scan set is the bucket GUARD_SCAN_KEY, and a guard that never
 * holds has no members at all.  A key with more to test is in a nest instead of a
 * bucket.  Insertion and removal take constant time in a bucket and logarithmic time in
 * a nest, and are exact inverses: buckets, nests, rungs, shapes and split keys go with
 * their last user.
 *
 * A zeroed GuardIndex is empty, and the caller locks.
 */
#ifndef PUSHIDX_INDEX_GUARD_INDEX_H
#define PUSHIDX_INDEX_GUARD_INDEX_H

#include "live/guard/guard.h"
#include "live/index/reading.h"
#include "shmem/intern.h"
#include "shmem/shared_list.h"

/* Part of its owner's allocation, so that putting it in a bucket allocates nothing. */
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
			dsa_pointer mark; /* a value that no link has */
			dsa_pointer nest;
			uint64 order;
		} nested;
	};
	dsa_pointer owner;
} GuardMember;

typedef struct GuardIndex
{
	SharedMap buckets; /* key -> first member */
	SharedMap nests;   /* by a hash of key and shape */
	Size bounds_tree_bytes;
	OrderMaps order_maps;
	SharedMap split_keys; /* attnum -> subscriptions that split on it */
	InternTable shapes;
	SharedMap rations; /* role and Ration -> how many shapes it has brought */
} GuardIndex;

typedef struct BoundsTreeQuestion
{
	dsa_pointer shape;
	const ShapeReading *reading; /* one with a probe */
} BoundsTreeQuestion;

extern Size guard_index_bytes(const GuardIndex *index);
extern Size guard_index_growth(const GuardIndex *index, const Guard *guard);
extern bool guard_index_admits(const GuardIndex *index, const Guard *guard);

extern void guard_index_reserve(GuardIndex *index, int nmembers);
extern void guard_index_insert(GuardIndex *index, dsa_pointer member, uint64 key,
							   dsa_pointer owner);
extern void guard_index_remove(GuardIndex *index, dsa_pointer member);

/*
 * Index an array of members, one for each of the guard's keys, or on an error none of them.
 * "shapes" are those that were acquired for the guard, and must outlast the members.
 */
extern void guard_index_add(GuardIndex *index, const Guard *guard, const dsa_pointer *shapes,
							dsa_pointer members, dsa_pointer owner);

/* Append the members that the nests have for a List of NestQuestions.  Some may come twice. */
extern void guard_index_search(const GuardIndex *index, const List *questions, MemberList *found);

/* The first member of a bucket, or NULL; then each of the others. */
static inline GuardMember *
guard_index_probe(const GuardIndex *index, uint64 key)
{
	return shmem_address(shared_map_get(&index->buckets, key));
}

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
