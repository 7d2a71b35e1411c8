/*
 * room.c
 *	  Sharing the memory for subscriptions among channel owners.
 *
 * New subscriptions may fill three quarters of the memory.  But each owner has a lower mark: it
 * must leave free, below those three quarters, an eighth of its own weight (see room.h), or a
 * twelfth of the memory if that is less, so an owner who is alone gets two thirds.  Existing
 * subscriptions may grow somewhat past the mark, so that an owner who fills the room for new
 * subscriptions cannot keep other owners' subscriptions from growing.
 */
#include "postgres.h"

#include "live/channel/channel.h"
#include "live/channel/room.h"

/*
 * The fractions of the memory by which subscriptions may grow past the mark for new ones: the first
 * for an owner who has at least half of all that is used, and the second for the others.
 */
#define MAJORITY_GROWTH_DIVISOR 24
#define MINORITY_GROWTH_DIVISOR 8

/* An owner who has at most this fraction of the memory may grow however full the memory is. */
#define LIGHT_OWNER_DIVISOR 64

/* Returns the weight of an owner's channels, and adds the weight of all channels to "all". */
static int64
weigh_owner(Oid owner, int64 *all)
{
	int64 own = 0;

	shared_list_foreach(pointer, channel_list(database))
	{
		const Channel *channel = shmem_address(pointer);
		int64 weight = channel->weight + sizeof(Channel);

		*all += weight;
		if (channel->owner == owner)
			own += weight;
	}
	return own;
}

/* True if the owner may take "size" more bytes, by the rules at the top of this file. */
bool
room_admits(Oid owner, int64 size, RoomPurpose purpose)
{
	int64 limit = shmem_limit();
	int64 used = shmem_usage(ACCOUNT_SUBSCRIPTIONS);
	int64 all = 0;
	int64 own;
	int64 mark;

	if (purpose == ROOM_ADMITTED || used + size <= limit / 3 * 2)
		return true;
	own = weigh_owner(owner, &all) + size;
	mark = limit / 4 * 3 - Min(own / 8, limit / 12);
	if (purpose == ROOM_NEW)
		return used + size <= mark;

	/* Other databases' channels have not been weighed, but "used" covers them. */
	mark += limit / (own * 2 < Max(all, used) ? MINORITY_GROWTH_DIVISOR : MAJORITY_GROWTH_DIVISOR);
	return used + size <= mark || own <= limit / LIGHT_OWNER_DIVISOR;
}

/* Raise an error unless the owner may take "size" more bytes.  The caller holds Database.lock. */
void
room_require(Oid owner, Size size, RoomPurpose purpose)
{
	AssertLocked();
	if (!room_admits(owner, size, purpose))
		shmem_refuse_room();
	shmem_require_heap(size);
}
