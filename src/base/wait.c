/*
 * wait.c
 *	  Sleeping on a condition variable, with a deadline.
 *
 * A sleeping session keeps its transaction's locks.  DDL that waits for one of them has everyone
 * else queue behind it, the workers that the session waits for included, and the deadlock detector
 * cannot see that.  Nothing tells a session that it is waited for, so it looks from time to time.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "catalog/pg_extension.h"
#include "commands/extension.h"
#include "miscadmin.h"
#include "storage/proc.h"
#include "utils/lsyscache.h"

#include "base/sqlcall.h"
#include "base/wait.h"

/* How long a sleeping session can keep another waiting. */
#define LOOK_INTERVAL_MS 500

/* The lock that follows this one, or the first, among ours in a partition of the lock table. */
static PROCLOCK *
next_own_lock(int partition, PROCLOCK *last)
{
#if PG_VERSION_NUM >= 160000
	dlist_head *locks = &MyProc->myProcLocks[partition];
	dlist_node *node = last != NULL ? &last->procLink : &locks->head;

	return dlist_has_next(locks, node) ? dlist_container(PROCLOCK, procLink, node->next) : NULL;
#else
	SHM_QUEUE *locks = &MyProc->myProcLocks[partition];

	return (PROCLOCK *) SHMQueueNext(locks, last != NULL ? &last->procLink : locks,
									 offsetof(PROCLOCK, procLink));
#endif
}

static bool
is_waited_for(const PROCLOCK *held)
{
	const LOCK *lock = held->tag.myLock;

	for (LOCKMODE mode = 1; mode <= MaxLockMode; mode++)
		if ((lock->waitMask & LOCKBIT_ON(mode)) != 0 &&
			(GetLocksMethodTable(lock)->conflictTab[mode] & held->holdMask) != 0)
			return true;
	return false;
}

/*
 * The OIDs of the relations for which someone waits on us, and InvalidOid if someone waits for our
 * transaction to end, as CREATE INDEX CONCURRENTLY does.  Before anyone waits, they move our
 * fast-path locks to the lock table, so those need no look.
 */
static List *
list_wanted_relations(void)
{
	List *relids = NIL;

	for (int partition = 0; partition < NUM_LOCK_PARTITIONS; partition++)
	{
		/* Without the partition's lock we can only miss an entry, until the next look. */
		if (next_own_lock(partition, NULL) == NULL)
			continue;
		LWLockAcquire(LockHashPartitionLockByIndex(partition), LW_SHARED);
		for (PROCLOCK *held = NULL; (held = next_own_lock(partition, held)) != NULL;)
		{
			const LOCKTAG *tag = &held->tag.myLock->tag;

			if (tag->locktag_type == LOCKTAG_RELATION && is_waited_for(held))
				relids = lappend_oid(relids, tag->locktag_field2);
			else if (tag->locktag_type == LOCKTAG_VIRTUALTRANSACTION && is_waited_for(held))
				relids = lappend_oid(relids, InvalidOid);
		}
		LWLockRelease(LockHashPartitionLockByIndex(partition));
	}
	return relids;
}

/* Whatever statement drops an extension locks it before any of its tables. */
static bool
extension_is_being_dropped(void)
{
	LOCKTAG tag;

	SET_LOCKTAG_OBJECT(tag, MyDatabaseId, ExtensionRelationId, get_extension_oid("pushidx", true),
					   0);
	if (LockAcquire(&tag, AccessShareLock, false, true) == LOCKACQUIRE_NOT_AVAIL)
		return true;
	(void) LockRelease(&tag, AccessShareLock, false);
	return false;
}

/* Only an error releases the locks of a transaction that the client keeps open. */
static bool
must_give_way(bool is_idle)
{
	List *wanted = list_wanted_relations();
	bool give_way = is_idle && wanted != NIL;
	ListCell *cell;

	if (wanted != NIL && extension_is_being_dropped())
		ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
						errmsg("extension \"pushidx\" is being dropped"),
						errhint("Its channels and subscriptions end with it.")));
	foreach(cell, wanted)
		give_way |=
			get_rel_namespace(lfirst_oid(cell)) == get_namespace_oid(EXTENSION_SCHEMA, true);
	list_free(wanted);
	return give_way;
}

bool
wait_on(ConditionVariable *variable, TimestampTz deadline, long longest, const char *event)
{
	static TimestampTz next_look;
	TimestampTz now = GetCurrentTimestamp();
	TimestampTz until = deadline;

	if (now >= deadline)
		return false;
	if (longest < TimestampDifferenceMilliseconds(now, deadline))
		until = TimestampTzPlusMilliseconds(now, longest);

	for (;;)
	{
		long left = TimestampDifferenceMilliseconds(now, until);
		bool timed_out = ConditionVariableTimedSleep(variable, Min(left, LOOK_INTERVAL_MS),
													 compat_wait_event(event));

		now = GetCurrentTimestamp();
		if (now >= next_look && MyBackendType == B_BACKEND)
		{
			next_look = TimestampTzPlusMilliseconds(now, LOOK_INTERVAL_MS / 2);
			if (must_give_way(strcmp(event, WAIT_RECEIVE) == 0))
				return false;
		}
		if (!timed_out || now >= until)
			return true;
	}
}
