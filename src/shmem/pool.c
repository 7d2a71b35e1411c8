/*
 * pool.c
 *	  Sharing max_worker_processes among the workers of all databases.
 *
 * A "waiter" is a process that has asked for a worker and been refused.  The pool has no queue of
 * waiters, and remembers only the oldest waiter for each Tenure (see pool.h), so nothing needs
 * cleaning up after a process that has gone.  A waiter lapses, or is forgotten, unless it keeps
 * asking.  So does the entry of a worker that was registered and never starts.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/ipc.h"
#include "storage/proc.h"
#include "storage/procarray.h"
#include "storage/shmem.h"
#include "utils/timestamp.h"

#include "shmem/heap.h"
#include "shmem/pool.h"

#define WAITER_LAPSE_MS 250
#define START_LAPSE_MS 2000

/* The tenures of the workers that take turns. */
#define NUM_TURN_TENURES TENURE_RESIDENT

/* A process that has asked for a worker and been refused. */
typedef struct Waiter
{
	TimestampTz since;	   /* when it first asked */
	TimestampTz lapses_at; /* when it is forgotten, unless it asks again */
} Waiter;

/* A worker that takes turns. */
typedef struct Member
{
	Tenure tenure;
	int pid;					/* zero until it has joined */
	TimestampTz expected_until; /* until it has joined: when the entry lapses */
} Member;

/* The shared state, all under Pool.lock.  Lock order: Pool.lock, then the server's own locks. */
typedef struct Pool
{
	LWLock lock;
	ConditionVariable wanted_cv; /* broadcast whenever a worker is refused */
	TimestampTz load_left_at;	 /* when a worker of TENURE_LOAD last left */

	/*
	 * The waiter that is next for each tenure.  To get a process, a waiter must be next both for
	 * its own tenure and for TENURE_BRIEF.
	 */
	Waiter oldest[NUM_TURN_TENURES];
	Member members[FLEXIBLE_ARRAY_MEMBER]; /* max_worker_processes of them */
} Pool;

/* What the server's worker processes are used for. */
typedef struct Usage
{
	int members[NUM_TURN_TENURES];
	int parallel;  /* workers of parallel queries */
	int residents; /* the rest: launchers, decoders, and the workers of other modules */
} Usage;

static Pool *pool;
static Member *my_member;

Size
pool_shmem_size(void)
{
	return offsetof(Pool, members) + max_worker_processes * sizeof(Member);
}

/* Create or find the pool.  The caller holds AddinShmemInitLock. */
void
pool_shmem_startup(void)
{
	bool found;

	pool = ShmemInitStruct("pushidx pool", pool_shmem_size(), &found);
	if (found)
		return;
	memset(pool, 0, pool_shmem_size());
	shmem_init_lock(&pool->lock, TRANCHE_DATABASE);
	ConditionVariableInit(&pool->wanted_cv);
}

static bool
is_in_use(const Member *member, TimestampTz now)
{
	return member->pid != 0 || member->expected_until > now;
}

/* A free entry of Pool.members, or NULL. */
static Member *
find_unused(TimestampTz now)
{
	for (int i = 0; i < max_worker_processes; i++)
		if (!is_in_use(&pool->members[i], now))
			return &pool->members[i];
	return NULL;
}

static bool
is_member(int pid)
{
	for (int i = 0; i < max_worker_processes; i++)
		if (pool->members[i].pid == pid)
			return true;
	return false;
}

/*
 * Count the worker processes by use.  The server does not expose its list of workers, so this is an
 * estimate from the PGPROCs.  The caller holds Pool.lock.
 */
static Usage
measure_usage(TimestampTz now)
{
	Usage usage = {0};

	for (int i = 0; i < max_worker_processes; i++)
		if (is_in_use(&pool->members[i], now))
			usage.members[pool->members[i].tenure]++;
	for (uint32 i = 0; i < ProcGlobal->allProcCount; i++)
	{
		PGPROC *proc = &ProcGlobal->allProcs[i];

		if (proc->procgloballist != &ProcGlobal->bgworkerFreeProcs ||
			BackendPidGetProc(proc->pid) != proc || is_member(proc->pid))
			continue;
		if (proc->lockGroupLeader != NULL && proc->lockGroupLeader != proc)
			usage.parallel++;
		else
			usage.residents++;
	}
	return usage;
}

/* The number of processes that are free, or held for a briefer tenure than this one. */
static int
room_for(Tenure tenure, const Usage *usage)
{
	int room = max_worker_processes - usage->residents;

	for (int longer = tenure; longer < NUM_TURN_TENURES; longer++)
		room -= usage->members[longer];
	return room;
}

/*
 * May one more worker of this tenure start?  The first worker of a tenure needs only a process that
 * is not held for a longer tenure.  Further workers must leave one process to briefer work.  The
 * third and later workers of TENURE_LONG must leave two, one for each briefer tenure.
 */
static bool
has_room(Tenure tenure, TimestampTz now)
{
	Usage usage = measure_usage(now);

	return room_for(tenure, &usage) > Min(usage.members[tenure], (int) tenure);
}

/* Become the oldest waiter, and return true, unless an older one is still asking. */
static bool
become_next(Waiter *oldest, TimestampTz since, TimestampTz now)
{
	if (oldest->lapses_at > now && oldest->since < since)
		return false;
	*oldest = (Waiter){since, TimestampTzPlusMilliseconds(now, WAITER_LAPSE_MS)};
	return true;
}

/*
 * Register a worker with the postmaster, if it is the caller's turn and a process is free.  The
 * caller has been asking for this worker since the given time.  Returns NULL if it has to ask
 * again.
 */
BackgroundWorkerHandle *
pool_register(BackgroundWorker *worker, Tenure tenure, TimestampTz since)
{
	Tenure queue = tenure == TENURE_RESIDENT ? TENURE_BRIEF : tenure;
	TimestampTz now = GetCurrentTimestamp();
	BackgroundWorkerHandle *handle = NULL;
	Member *member;

	LWLockAcquire(&pool->lock, LW_EXCLUSIVE);
	if (become_next(&pool->oldest[queue], since, now) &&
		(queue == TENURE_BRIEF || has_room(queue, now)) &&
		become_next(&pool->oldest[TENURE_BRIEF], since, now) &&
		RegisterDynamicBackgroundWorker(worker, &handle))
	{
		pool->oldest[queue] = pool->oldest[TENURE_BRIEF] = (Waiter){0};
		if (tenure != TENURE_RESIDENT && (member = find_unused(now)) != NULL)
			*member = (Member){tenure, 0, TimestampTzPlusMilliseconds(now, START_LAPSE_MS)};
	}
	LWLockRelease(&pool->lock);

	if (handle == NULL)
		ConditionVariableBroadcast(&pool->wanted_cv);
	return handle;
}

static Usage
current_usage(void)
{
	Usage usage;

	LWLockAcquire(&pool->lock, LW_SHARED);
	usage = measure_usage(GetCurrentTimestamp());
	LWLockRelease(&pool->lock);
	return usage;
}

/*
 * True if parallel queries could take every free process, and no worker of TENURE_BRIEF holds a
 * process that it would give up on request.  See worker/reserve.c.
 */
bool
pool_needs_reserve(void)
{
	Usage usage = current_usage();
	int room = room_for(TENURE_LONG, &usage);

	return usage.members[TENURE_BRIEF] == 0 && usage.parallel < room &&
		   room <= max_parallel_workers;
}

/* True if one more worker of TENURE_LONG would still leave a process for each tenure. */
bool
pool_has_plenty(void)
{
	Usage usage = current_usage();

	return room_for(TENURE_LONG, &usage) > NUM_TURN_TENURES;
}

/*
 * True if the worker with this PID is waiting for a lock while somebody has waited too long for a
 * process.  The worker should then give up, since the lock's holder may be waiting for that
 * process, and the deadlock detector cannot see such a cycle.
 */
bool
pool_is_held_up_by(int pid)
{
	TimestampTz now = GetCurrentTimestamp();
	PGPROC *proc = BackendPidGetProc(pid);
	bool starved = false;

	if (proc == NULL || proc->waitLock == NULL)
		return false;
	LWLockAcquire(&pool->lock, LW_SHARED);
	for (Tenure queue = TENURE_BRIEF; queue < NUM_TURN_TENURES; queue++)
		starved |= pool->oldest[queue].lapses_at > now &&
				   TimestampDifferenceExceeds(pool->oldest[queue].since, now, POOL_STARVED_MS);
	LWLockRelease(&pool->lock);
	return starved;
}

/* When a worker of TENURE_LOAD last held a process, which may be now. */
TimestampTz
pool_last_load(void)
{
	TimestampTz last;

	LWLockAcquire(&pool->lock, LW_SHARED);
	last = pool->load_left_at;
	for (int i = 0; i < max_worker_processes; i++)
		if (pool->members[i].pid != 0 && pool->members[i].tenure == TENURE_LOAD)
			last = GetCurrentTimestamp();
	LWLockRelease(&pool->lock);
	return last;
}

/* Exit callback of a worker that has joined. */
static void
leave_pool(int code, Datum arg)
{
	LWLockAcquire(&pool->lock, LW_EXCLUSIVE);
	if (my_member->tenure == TENURE_LOAD)
		pool->load_left_at = GetCurrentTimestamp();
	my_member->pid = 0;
	LWLockRelease(&pool->lock);
}

/*
 * Count this worker as a member until it exits.  It takes the entry that pool_register() has kept,
 * or another if that has lapsed.  A second call does nothing.
 */
void
pool_join(Tenure tenure)
{
	TimestampTz now = GetCurrentTimestamp();

	if (tenure == TENURE_RESIDENT || my_member != NULL)
		return;
	LWLockAcquire(&pool->lock, LW_EXCLUSIVE);
	my_member = find_unused(now);
	for (int i = 0; i < max_worker_processes; i++)
		if (pool->members[i].expected_until > now && pool->members[i].tenure == tenure)
			my_member = &pool->members[i];
	if (my_member != NULL)
		*my_member = (Member){tenure, MyProcPid};
	LWLockRelease(&pool->lock);
	if (my_member != NULL)
		on_shmem_exit(leave_pool, 0);
}

/* True if somebody is waiting for a process, and would gain by this worker's exit. */
bool
pool_is_wanted(void)
{
	Tenure tenure = my_member != NULL ? my_member->tenure : TENURE_BRIEF;
	TimestampTz now = GetCurrentTimestamp();
	bool wanted = false;

	LWLockAcquire(&pool->lock, LW_SHARED);
	for (Tenure queue = TENURE_BRIEF; queue <= tenure; queue++)
		wanted |= pool->oldest[queue].lapses_at > now;
	LWLockRelease(&pool->lock);
	return wanted;
}

/* An idle worker sleeps on this, to be woken when pool_is_wanted() may have become true. */
ConditionVariable *
pool_cv(void)
{
	return &pool->wanted_cv;
}
