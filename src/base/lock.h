/*
 * lock.h
 *	  Heavyweight locks on pushidx's own objects.
 *
 * They show as advisory locks, in a key space that SQL's functions cannot reach.
 */
#ifndef PUSHIDX_BASE_LOCK_H
#define PUSHIDX_BASE_LOCK_H

#include "miscadmin.h"
#include "storage/lock.h"
#include "utils/rel.h"

typedef enum LockSpace
{
	LOCK_CHANNEL_NAME = 0x7001, /* to make or drop a channel */
	LOCK_BOUND_VALUES,			/* to look for a subscription's value, and add it */
	LOCK_DURABLE_CHANNEL,		/* shared to use one, and exclusive to drop it */
	LOCK_DURABLE_READER,		/* to read one */
	LOCK_DORMANT,				/* to change its dormant subscriptions */
	LOCK_RULE_NAME,				/* to make, rebuild or drop a rule */
	LOCK_STATE_NAME,			/* to save a side index's state */
	LOCK_INDEX_GROWTH,			/* to add pages to a side index */
	LOCK_INDEX_LENGTH,			/* shared to write to it, and exclusive to change its length */
	LOCK_INDEX_STRUCTURE,		/* to fix its dimensions; to insert into its graph */
	LOCK_INDEX_LIST				/* to change one of its lists */
} LockSpace;

static inline LOCKTAG
lock_tag(LockSpace space, uint64 key)
{
	LOCKTAG tag;

	SET_LOCKTAG_ADVISORY(tag, MyDatabaseId, key >> 32, (uint32) key, space);
	return tag;
}

/* It is held until the transaction ends, unless released. */
static inline void
lock_acquire(LockSpace space, uint64 key)
{
	LOCKTAG tag = lock_tag(space, key);

	(void) LockAcquire(&tag, ExclusiveLock, false, false);
}

static inline bool
lock_try(LockSpace space, uint64 key)
{
	LOCKTAG tag = lock_tag(space, key);

	return LockAcquire(&tag, ExclusiveLock, false, true) != LOCKACQUIRE_NOT_AVAIL;
}

static inline void
lock_release(LockSpace space, uint64 key)
{
	LOCKTAG tag = lock_tag(space, key);

	(void) LockRelease(&tag, ExclusiveLock, false);
}

#endif /* PUSHIDX_BASE_LOCK_H */
