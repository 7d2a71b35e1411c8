/*
 * refit_scheduler.c
 *	  Starting refit workers, and making them give way.
 */
#include "postgres.h"

#include <signal.h>

#include "miscadmin.h"
#include "storage/proc.h"
#include "utils/array.h"
#include "utils/fmgrprotos.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"
#include "utils/wait_event.h"

#include "base/settings.h"
#include "shmem/spawn.h"
#include "worker/refitter.h"

/*
 * The server's own way of cancelling autovacuum waits out deadlock_timeout.  By then a writer that
 * the refit is waiting for, and that has gone on to ANALYZE, would be taken for deadlocked.
 */
#define GIVE_WAY_MS 25

/* Between one worker of a database and the next. */
#define MIN_INTERVAL_MS 200

static bool
is_blocked_by(int waiter, int pid)
{
	ArrayType *array =
		DatumGetArrayTypeP(DirectFunctionCall1(pg_blocking_pids, Int32GetDatum(waiter)));

	for (int i = 0; i < ArrayGetNItems(ARR_NDIM(array), ARR_DIMS(array)); i++)
		if (((int32 *) ARR_DATA_PTR(array))[i] == pid)
			return true;
	return false;
}

/* An unlocked glance picks the sessions that are worth asking the lock manager about. */
static bool
is_in_the_way(const RefitPost *post)
{
	for (uint32 i = 0; i < ProcGlobal->allProcCount; i++)
	{
		const volatile PGPROC *proc = &ProcGlobal->allProcs[i];

		if (proc->wait_event_info == (PG_WAIT_LOCK | LOCKTAG_RELATION) &&
			proc->databaseId == post->database && is_blocked_by(proc->pid, post->pid))
			return true;
	}
	return false;
}

static void
start_worker(RefitPost *post, Spawn *spawn, Oid database_oid)
{
	if (spawn_worker(spawn, TENURE_LONG, "pushidx refit", "pushidx_refitter_main", database_oid,
					 0) ||
		!spawn_is_starved(spawn))
		return;
	refit_posts_lock();
	post->last_error = last_error_make(NO_WORKER_FREE);
	refit_posts_unlock();
}

/* Returns a copy of the post, after giving it up if it has no more use. */
static RefitPost
review(RefitPost *post, Spawn *spawn)
{
	bool is_starting = spawn_is_running(spawn);
	RefitPost seen;

	refit_posts_lock();
	seen = *post;
	if (!is_starting && post->pid == 0 && post->holds == 0 &&
		(post->dropped || (post->due_at == DT_NOEND && !last_error_is_set(&post->last_error))))
		post->database = InvalidOid;
	refit_posts_unlock();
	if (OidIsValid(seen.database) && seen.dropped)
		gauge_forget(seen.database, NIL);
	return seen;
}

long
refit_schedule(void)
{
	static Spawn *spawns; /* one for each post */
	TimestampTz now = GetCurrentTimestamp();
	TimestampTz next = TimestampTzPlusMilliseconds(now, INT_MAX);
	int longest_waiting = -1;
	Oid waiting_database = InvalidOid;
	int workers = 0;

	if (spawns == NULL)
		spawns = MemoryContextAllocZero(TopMemoryContext, setting_max_databases * sizeof(Spawn));
	for (int i = 0; i < setting_max_databases; i++)
	{
		RefitPost post;
		TimestampTz due_at;

		if (!OidIsValid(refit_post_at(i)->database))
			continue;
		post = review(refit_post_at(i), &spawns[i]);
		due_at =
			Max(post.due_at, TimestampTzPlusMilliseconds(spawns[i].started_at, MIN_INTERVAL_MS));
		if (post.pid != 0 || spawns[i].handle != NULL)
		{
			if (post.pid != 0 && (is_in_the_way(&post) || pool_is_held_up_by(post.pid)))
				(void) kill(post.pid, SIGINT);
			workers++;
			next = Min(next, TimestampTzPlusMilliseconds(now, GIVE_WAY_MS));
		}
		else if (post.holds > 0 || post.dropped)
			continue;
		else if (due_at > now)
			next = Min(next, due_at);
		else if (longest_waiting < 0 || spawns[i].started_at < spawns[longest_waiting].started_at)
		{
			longest_waiting = i;
			waiting_database = post.database;
		}
	}
	if (longest_waiting >= 0 && workers < setting_max_refit_workers &&
		(workers == 0 || pool_has_plenty()))
	{
		start_worker(refit_post_at(longest_waiting), &spawns[longest_waiting], waiting_database);
		next = Min(next, TimestampTzPlusMilliseconds(now, GIVE_WAY_MS));
	}
	return TimestampDifferenceMilliseconds(now, next);
}
