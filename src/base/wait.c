/*
 * wait.c
 *	  Sleeping on a condition variable, with a deadline.
 *
 * A sleeping session keeps its transaction's locks.  If DDL waits for one of those locks, everyone
 * else queues behind the DDL, including the workers that the session is waiting for.  The deadlock
 * detector cannot see that cycle.  Nothing tells a session that someone waits for its locks, so it
 * checks the lock table from time to time, and stops sleeping if it is in the way.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "catalog/pg_extension.h"
#include "commands/extension.h"
#include "miscadmin.h"
#include "utils/lsyscache.h"

#include "base/sqlcall.h"
#include "base/wait.h"

/* How long a sleeping session can keep another waiting. */
#define CHECK_INTERVAL_MS 500

/*
 * Returns this process's lock after "last" in a partition of the lock table, or its first lock if
 * "last" is NULL.  Returns NULL at the end.
 */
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

/* Is any process waiting for this lock in a mode that conflicts with the modes we hold? */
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
 * Returns the OIDs of the relations on which another process waits for our lock.  The list has
 * InvalidOid if a process waits for our transaction to end, as CREATE INDEX CONCURRENTLY does.  Our
 * fast-path locks need no check, because a process moves them to the lock table before it waits for
 * them.
 */
static List *
list_awaited_relations(void)
{
	List *relids = NIL;

	for (int partition = 0; partition < NUM_LOCK_PARTITIONS; partition++)
	{
		/* This test takes no lock.  At worst it misses an entry until the next check. */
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

/*
 * Is another transaction dropping pushidx?  Such a transaction locks the extension before any of
 * the extension's tables, so testing that lock is enough.
 */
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

/*
 * Should this session stop sleeping, because another process waits for its locks?  "is_idle" says
 * that the session is waiting in receive(), and then it gives way to any waiter.  Otherwise it
 * gives way only to a waiter for one of pushidx's own tables.
 *
 * For DROP EXTENSION this raises an error, since only an error releases the locks of a transaction
 * that the client keeps open.
 */
static bool
must_give_way(bool is_idle)
{
	List *awaited = list_awaited_relations();
	bool give_way = is_idle && awaited != NIL;

	if (awaited != NIL && extension_is_being_dropped())
		ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
						errmsg("extension \"pushidx\" is being dropped"),
						errhint("Its channels and subscriptions end with it.")));
	foreach_oid(relid, awaited)
		give_way |= get_rel_namespace(relid) == get_namespace_oid(EXTENSION_SCHEMA, true);
	list_free(awaited);
	return give_way;
}

/*
 * Sleep until the variable is signalled, but for "longest" milliseconds at most, and return true.
 * Returns false, without sleeping, once the deadline has passed.  Unless the caller has called
 * ConditionVariablePrepareToSleep(), the first call only prepares, so that the caller tests its
 * condition again before any real sleep.
 *
 * In a client's session this also returns false when another process waits for the session's lock
 * on one of pushidx's tables, or during WAIT_RECEIVE for its lock on any table or for its snapshot.
 * If that process is dropping the extension, this raises an error.
 */
bool
wait_on(ConditionVariable *variable, TimestampTz deadline, long longest, const char *event)
{
	static TimestampTz next_check;
	TimestampTz now = GetCurrentTimestamp();
	TimestampTz until = deadline;

	if (now >= deadline)
		return false;
	if (longest < TimestampDifferenceMilliseconds(now, deadline))
		until = TimestampTzPlusMilliseconds(now, longest);

	for (;;)
	{
		long left = TimestampDifferenceMilliseconds(now, until);
		bool timed_out = ConditionVariableTimedSleep(variable, Min(left, CHECK_INTERVAL_MS),
													 compat_wait_event(event));

		now = GetCurrentTimestamp();
		if (now >= next_check && MyBackendType == B_BACKEND)
		{
			next_check = TimestampTzPlusMilliseconds(now, CHECK_INTERVAL_MS / 2);
			if (must_give_way(strcmp(event, WAIT_RECEIVE) == 0))
				return false;
		}
		if (!timed_out || now >= until)
			return true;
	}
}
