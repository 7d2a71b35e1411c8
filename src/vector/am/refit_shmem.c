/*
 * refit_shmem.c
 *	  The shared memory through which backends, the launcher and refit workers talk.
 */
#include "postgres.h"

#include "access/xact.h"
#include "storage/shmem.h"
#include "utils/rel.h"
#include "utils/timestamp.h"

#include "base/local.h"
#include "base/settings.h"
#include "shmem/database.h"
#include "vector/am/refit_shmem.h"

#define TRANCHE_NAME "PushidxRefit"

/* An index that gets no counter has its nodes counted more often, and suffers nothing else. */
#define MAX_COUNTERS 8192

typedef struct CounterKey
{
	Oid database;
	Oid index;
} CounterKey;

/* An entry of the shared hash table of insert counters. */
typedef struct InsertCounter
{
	CounterKey key;
	Oid filenode; /* that "inserted" applies to; TRUNCATE and REINDEX change it */
	pg_atomic_uint64 inserted;
	int failures; /* of refits, in a row */
	TimestampTz failed_at;
} InsertCounter;

/* No process holds both locks.  Inserters take counters_lock only in shared mode. */
typedef struct RefitShared
{
	LWLock *counters_lock;
	LWLock *slots_lock;
	bool overflowed;						/* a request has found no free slot; under slots_lock */
	RefitSlot slots[FLEXIBLE_ARRAY_MEMBER]; /* pushidx.max_databases of them */
} RefitShared;

static RefitShared *shared; /* NULL unless the library was preloaded */
static HTAB *counters;
static bool requested; /* this transaction has called refit_request() */

static Size
shared_size(void)
{
	return offsetof(RefitShared, slots) + setting_max_databases * sizeof(RefitSlot);
}

/*
 * Transaction callback: make a worker due if this transaction has asked for one.  Only now can a
 * worker see all that the transaction did.  An abort counts too, since its rows stay in the index.
 */
static void
request_at_xact_end(XactEvent event, void *arg)
{
	RefitSlot *slot;

	if (!requested ||
		(event != XACT_EVENT_COMMIT && event != XACT_EVENT_ABORT && event != XACT_EVENT_PREPARE))
		return;
	requested = false;

	/* If a worker is due already, writers need not queue for the lock. */
	slot = refit_slot_find(MyDatabaseId, false);
	pg_memory_barrier();
	if (slot != NULL && slot->due_at == DT_NOBEGIN)
		return;

	refit_slots_lock();
	if ((slot = refit_slot_find(MyDatabaseId, true)) != NULL)
		slot->due_at = DT_NOBEGIN;
	else
		shared->overflowed = true;
	refit_slots_unlock();
	if (slot != NULL)
		database_wake_launcher();
}

/* Have a refit worker examine this database's indexes, once this transaction has ended. */
void
refit_request(void)
{
	static bool registered;

	if (shared != NULL && !registered)
		RegisterXactCallback(request_at_xact_end, NULL);
	registered = requested = true;
}

/* Reserve the shared memory and the two locks. */
void
refit_shmem_request(void)
{
	RequestAddinShmemSpace(shared_size() + hash_estimate_size(MAX_COUNTERS, sizeof(InsertCounter)));
	RequestNamedLWLockTranche(TRANCHE_NAME, 2);
}

/* Create or find the shared memory.  The caller holds AddinShmemInitLock. */
void
refit_shmem_startup(void)
{
	HASHCTL control = {.keysize = sizeof(CounterKey), .entrysize = sizeof(InsertCounter)};
	bool found;

	shared = ShmemInitStruct("pushidx refits", shared_size(), &found);
	counters = ShmemInitHash("pushidx insert counters", MAX_COUNTERS, MAX_COUNTERS, &control,
							 HASH_ELEM | HASH_BLOBS | HASH_FIXED_SIZE);
	if (found)
		return;
	memset(shared, 0, shared_size());
	shared->counters_lock = &GetNamedLWLockTranche(TRANCHE_NAME)[0].lock;
	shared->slots_lock = &GetNamedLWLockTranche(TRANCHE_NAME)[1].lock;
}

/*
 * Was the library preloaded?  If not, there is no shared memory, and of this file's other functions
 * only refit_request() may be called.
 */
bool
refit_shmem_exists(void)
{
	return shared != NULL;
}

/* Add to an index's insert counter, if it has a valid one, and return the counter's state. */
InsertCount
insert_counter_add(Relation index, int64 added)
{
	CounterKey key = {MyDatabaseId, RelationGetRelid(index)};
	InsertCount reading = {-1};
	InsertCounter *counter;

	LWLockAcquire(shared->counters_lock, LW_SHARED);
	if ((counter = hash_search(counters, &key, HASH_FIND, NULL)) != NULL)
	{
		reading = (InsertCount){-1, counter->failures, counter->failed_at};
		if (counter->filenode == index->rd_rel->relfilenode)
			reading.inserted = (int64) pg_atomic_add_fetch_u64(&counter->inserted, added);
	}
	LWLockRelease(shared->counters_lock);
	return reading;
}

/*
 * Find or make an index's counter, or return NULL if the table is full.  Either way this returns
 * with counters_lock held exclusively.
 */
static InsertCounter *
lock_counter(Oid index)
{
	CounterKey key = {MyDatabaseId, index};
	InsertCounter *counter;
	bool found;

	LWLockAcquire(shared->counters_lock, LW_EXCLUSIVE);
	if ((counter = hash_search(counters, &key, HASH_ENTER_NULL, &found)) != NULL && !found)
	{
		*counter = (InsertCounter){key};
		pg_atomic_init_u64(&counter->inserted, 0);
	}
	return counter;
}

/* Start an index's counter from zero.  The caller then counts the nodes, and adds the result. */
void
insert_counter_reset(Relation index)
{
	InsertCounter *counter = lock_counter(RelationGetRelid(index));

	if (counter != NULL)
	{
		counter->filenode = index->rd_rel->relfilenode;
		pg_atomic_write_u64(&counter->inserted, 0);
	}
	LWLockRelease(shared->counters_lock);
}

/* Count one more failed refit of an index, or clear its count of failures. */
void
refit_note_outcome(Oid index, bool failed)
{
	TimestampTz now = GetCurrentTimestamp();
	InsertCounter *counter = lock_counter(index);

	if (counter != NULL)
	{
		counter->failures = failed ? counter->failures + 1 : 0;
		counter->failed_at = now;
	}
	LWLockRelease(shared->counters_lock);
}

/* Remove a database's counters, except those of the indexes whose OIDs are listed. */
void
insert_counters_forget(Oid database_oid, List *kept)
{
	LWLockAcquire(shared->counters_lock, LW_EXCLUSIVE);
	foreach_hash_entry(InsertCounter, counter, counters)
		if (counter->key.database == database_oid && !list_member_oid(kept, counter->key.index))
			(void) hash_search(counters, &counter->key, HASH_REMOVE, NULL);
	LWLockRelease(shared->counters_lock);
}

void
refit_slots_lock(void)
{
	LWLockAcquire(shared->slots_lock, LW_EXCLUSIVE);
}

void
refit_slots_unlock(void)
{
	LWLockRelease(shared->slots_lock);
}

RefitSlot *
refit_slot_at(int index)
{
	return &shared->slots[index];
}

/*
 * Return a database's slot.  If it has none and "claim" is set, this claims a free slot.  Returns
 * NULL otherwise.  Without the slots' lock, the caller may not claim, and the result is only a
 * hint.
 */
RefitSlot *
refit_slot_find(Oid database_oid, bool claim)
{
	RefitSlot *vacant = NULL;

	for (RefitSlot *slot = shared->slots; slot < shared->slots + setting_max_databases; slot++)
	{
		if (slot->database == database_oid)
			return slot;
		if (vacant == NULL && !OidIsValid(slot->database))
			vacant = slot;
	}
	if (!claim || vacant == NULL)
		return NULL;
	Assert(LWLockHeldByMe(shared->slots_lock));
	*vacant = (RefitSlot){.database = database_oid, .due_at = DT_NOEND};
	return vacant;
}

/*
 * True if a request has been lost for want of a slot, and a slot is free now.  The launcher then
 * has every database examined again.  Each overflow is reported once.
 */
bool
refit_slots_overflowed(void)
{
	bool overflowed;

	refit_slots_lock();
	if ((overflowed = shared->overflowed && refit_slot_find(InvalidOid, false) != NULL))
		shared->overflowed = false;
	refit_slots_unlock();
	return overflowed;
}
