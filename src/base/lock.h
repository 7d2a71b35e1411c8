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

/* The kinds of lock.  Within each kind, a 64-bit key names the object. */
typedef enum LockSpace
{
	LOCK_CHANNEL_NAME = 0x7001, /* to make or drop a channel */
	LOCK_BOUND_VALUES,			/* to look for a subscription's bound value, and add it */
	LOCK_DURABLE_CHANNEL,		/* shared to use a durable channel, exclusive to drop it */
	LOCK_DURABLE_READER,		/* to read a durable channel */
	LOCK_DORMANT,				/* to change a channel's dormant subscriptions */
	LOCK_RULE_NAME,				/* to make, rebuild or drop a rule */
	LOCK_STATE_NAME,			/* to save a side index's state */
	LOCK_INDEX_GROWTH,			/* to add pages to a side index */
	LOCK_INDEX_LENGTH,			/* shared by writers, exclusive to change the vector length */
	LOCK_INDEX_STRUCTURE,		/* to fix an index's dimensions, or insert into its graph */
	LOCK_INDEX_LIST,			/* to change one list of an ivf index */
	LOCK_ALTERATION				/* to read a filter's terms, and add an alteration of them */
} LockSpace;

static inline LOCKTAG
lock_tag(LockSpace space, uint64 key)
{
	LOCKTAG tag;

	SET_LOCKTAG_ADVISORY(tag, MyDatabaseId, key >> 32, (uint32) key, space);
	return tag;
}

/* Wait for an exclusive lock.  It is held until the transaction ends, or until lock_release(). */
static inline void
lock_acquire(LockSpace space, uint64 key)
{
	LOCKTAG tag = lock_tag(space, key);

	(void) LockAcquire(&tag, ExclusiveLock, false, false);
}

/* Take an exclusive lock if that needs no wait.  Returns whether it was taken. */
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
