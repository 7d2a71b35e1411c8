/*
 * decoder.c
 *	  The background worker that decodes one database's WAL and routes its changes.
 *
 * The decoder works in rounds.  A writer's commit wakes it for a round that reads the WAL up to
 * that commit.  A request on Database.round, or the clock once a second, calls for a round that
 * reads all the WAL there is and then does the housekeeping: making cuts, expiring rows, and
 * freeing closed channels.  This file has the process and its rounds; stream.c reads the WAL.
 *
 * An error ends the process, and the launcher starts another.  The new decoder goes on where the
 * old one stopped, if the slot was kept and nothing was left half done, and otherwise resets every
 * subscription.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "miscadmin.h"
#include "postmaster/interrupt.h"
#include "storage/ipc.h"
#include "storage/proc.h"
#include "tcop/tcopprot.h"
#include "utils/backend_status.h"
#include "utils/inval.h"
#include "utils/timestamp.h"
#include "utils/wait_event.h"

#include "base/compat.h"
#include "base/fault.h"
#include "base/settings.h"
#include "base/wal.h"
#include "live/decoder/command_apply.h"
#include "live/decoder/compiled.h"
#include "live/decoder/expiry.h"
#include "live/decoder/query_schedule.h"
#include "live/durable/recover.h"
#include "live/watch/watch.h"
#include "rule/scheduler.h"
#include "shmem/spawn.h"
#include "worker/jobs.h"
#include "worker/slot.h"
#include "worker/stream.h"

#define HOUSEKEEPING_INTERVAL_MS 1000

/* How often to look for work before routing has begun. */
#define IDLE_INTERVAL_MS 50

/*
 * Waking the decoder costs a writer a system call, and each round wakes readers.  So the decoder
 * sleeps for NAP_US between rounds while writers are busy.  They count as busy when commits come
 * faster than one every BUSY_INTERVAL_US, and have got BUSY_LEAD_US ahead of that pace.  The
 * decoder does not wait on its latch during such a nap, so setting the latch is cheap.
 */
#define BUSY_INTERVAL_US 500
#define BUSY_LEAD_US 10000
#define NAP_US 1000

/* After so many failures in a row, the WAL that causes them is skipped. */
#define MAX_RESUMES 3

/* Having run for this long, a decoder counts as recovered from earlier failures. */
#define RECOVERY_TIME_MS 10000

/*
 * Whether any table was watched at the last look, and DecoderStatus.wanted just before that look.
 */
static bool any_watched;
static uint64 wanted_seen;

/* Set when the decoder exits for lack of work, with the round request that its exit completes. */
static bool finished;
static uint64 last_request;

extern PGDLLEXPORT void pushidx_decoder_main(Datum arg);

/* Record the error that is ending this decoder, for the workers view and for the next decoder. */
static void
record_error(const ErrorData *error)
{
	StallCause cause = stall_cause_of(error);

	database_set_error(cause, error->message);
	if (database_status(database).worker.failures >= MAX_RESUMES)
		database_give_up_resuming();
	if (cause == STALL_NO_MEMORY || cause == STALL_NO_DISK)
	{
		SpinLockAcquire(&database->mutex);
		database->status.starved = true;
		SpinLockRelease(&database->mutex);
	}
}

/*
 * Publish the state of a decoder that has started routing, and so is no longer short of memory or
 * disk.
 */
static void
set_state(WorkerState state)
{
	SpinLockAcquire(&database->mutex);
	database->status.worker.state = state;
	database->status.starved = false;
	SpinLockRelease(&database->mutex);
	ConditionVariableBroadcast(&database->progress);
}

/*
 * Exit callback: mark the decoder absent, and have the launcher start another if one is still
 * wanted.  This runs after the slot has been released, so whoever waits for our exit finds the slot
 * dropped, or free to be dropped.
 */
static void
release_database(int code, Datum arg)
{
	TimestampTz now = GetCurrentTimestamp();

	database->latch = NULL;
	SpinLockAcquire(&database->mutex);
	database->status.worker.pid = 0;
	database->status.worker.state = WORKER_ABSENT;
	if (finished)
	{
		request_complete(&database->status.wanted, wanted_seen);
		database->status.worker.failures = database->status.relapses = 0;
		stall_end(&database->status.worker.stall);
	}
	if (request_is_pending(&database->status.wanted))
		stall_begin(&database->status.worker.stall, now);
	SpinLockRelease(&database->mutex);

	if (finished)
		request_complete(&database->round, last_request);
	ConditionVariableBroadcast(&database->progress);
	database_wake_launcher();
}

/* Set "database" and become its decoder.  Returns false if it has one, or should have none now. */
static bool
claim_database(Oid oid)
{
	DecoderStatus *status;
	bool needed;

	if ((database = database_find(oid)) == NULL)
		return false;
	status = &database->status;

	SpinLockAcquire(&database->mutex);
	needed = status->worker.pid == 0 && status->holds == 0 && database_wants_decoder(status);
	if (needed)
	{
		status->worker.pid = MyProcPid;
		status->worker.state = WORKER_STARTING;
		status->worker.stall.tried_at = MyStartTimestamp;
	}
	SpinLockRelease(&database->mutex);

	if (needed)
		on_shmem_exit(release_database, 0);
	return needed;
}

/*
 * Exit callback.  The decoder waits for locks outside any transaction, so no abort would release
 * them.
 */
static void
release_locks(int code, Datum arg)
{
	AbortOutOfAnyTransaction();
	LockErrorCleanup();
	LockReleaseAll(DEFAULT_LOCKMETHOD, true);
}

/* Connect, and set the process up for running subscribers' filters. */
static void
connect_to_database(void)
{
	spawn_watch_errors(record_error);
	spawn_connect(database->oid, 0);
	before_shmem_exit(release_locks, 0);
	database->latch = MyLatch;

	StartTransactionCommand();

	/*
	 * Sorting the keys of a large transaction must not fail, since every subscription would be
	 * reset.
	 */
	spawn_override("temp_file_limit", "-1");
	sandbox_dedicate_process();
	registry_attach();
	CommitTransactionCommand();
}

/*
 * Find out whether any table is watched, and request the recovery of durable channels if that is
 * due.  This is the only ordinary transaction that a decoder runs after connecting.  It sees the
 * present catalog, unlike decoding, so the catalog caches are emptied both before and after the
 * lookups.
 */
static void
look_for_watches(void)
{
	MemoryContext caller = CurrentMemoryContext;
	DecoderStatus status = database_status(database);

	command_watches_changed = false;
	wanted_seen = request_latest(&status.wanted);

	StartTransactionCommand();
	InvalidateSystemCaches();
	watch_listen(&command_watches_changed);
	any_watched = watch_exists();
	(void) recover_is_due();
	CommitTransactionCommand();
	InvalidateSystemCaches();
	MemoryContextSwitchTo(caller);
}

/* Exit because there is nothing to do.  release_database() completes the request. */
static void
exit_finished(uint64 request)
{
	finished = true;
	last_request = request;
	proc_exit(0);
}

/* Complete a request for a round.  The stall ends first, so that no waiter still sees it. */
static void
complete_round(uint64 request)
{
	SpinLockAcquire(&database->mutex);
	stall_end(&database->status.worker.stall);
	SpinLockRelease(&database->mutex);
	request_complete(&database->round, request);
	ConditionVariableBroadcast(&database->progress);
}

/*
 * Route all the WAL that has been written, do the housekeeping, and complete the request.  If
 * nothing is left to route and no job is due, this exits instead of returning.
 */
static void
do_housekeeping(uint64 request, TimestampTz now)
{
	do
	{
		if (command_watches_changed)
			look_for_watches();
		stream_route(wal_end());
	} while (command_watches_changed);

	stream_do_housekeeping(request, now);
	stream_serve_queries();
	scheduler_review();
	if (!any_watched && dlist_is_empty(&compiled_tables) && database->queries.count == 0 &&
		!jobs_any_due())
	{
		slot_keep(false);
		exit_finished(request);
	}
	complete_round(request);
}

/*
 * What is done once a second: let go of WAL, have the channel writer record its progress and purge,
 * and forget earlier decoders' failures once this one has run for long enough.
 */
static void
do_timed_housekeeping(TimestampTz now)
{
	stream_advance_slot();
	if (any_watched && channel_count_durable() > 0)
		(void) job_request(JOB_WRITE);
	if (TimestampDifferenceExceeds(MyStartTimestamp, now, RECOVERY_TIME_MS))
	{
		SpinLockAcquire(&database->mutex);
		database->status.worker.failures = database->status.relapses = 0;
		SpinLockRelease(&database->mutex);
	}
}

/* The fault point at the start of a round.  A pause there shows in the workers view. */
static void
pass_fault_point(void)
{
	if (fault_is_set("pause_decoder"))
	{
		set_state(WORKER_PAUSED);
		fault_point("decoder");
		set_state(WORKER_RUNNING);
	}
	else
		fault_point("decoder");
}

/*
 * How far a round without housekeeping should read: to the last commit, but only as far as the WAL
 * is flushed unless pushidx.flush_async_commits is on.
 */
static XLogRecPtr
last_commit(void)
{
	XLogRecPtr end = pg_atomic_read_u64(&database->commit_lsn);
	XLogRecPtr flushed;

	if (setting_flush_async_commits)
		return end;
	flushed = GetFlushRecPtr(NULL);
	return Min(end, flushed);
}

/* Account for the commits since the last call, and return whether they call for a nap. */
static bool
writers_are_busy(TimestampTz now)
{
	static TimestampTz paced; /* when the commits so far would have ended, at the busy pace */

	paced = Max(paced, now) + stream_take_commit_count() * BUSY_INTERVAL_US;
	paced = Min(paced, now + (int64) 2 * BUSY_LEAD_US);
	return paced > now + BUSY_LEAD_US;
}

/* The main loop, once routing has begun.  It ends only with the process. */
static void
run_rounds(void)
{
	uint32 wait_event = compat_wait_event("PushidxDecoderMain");
	TimestampTz next_timed = 0;

	for (;;)
	{
		TimestampTz now;
		TimestampTz wake_at;
		uint64 request;

		spawn_begin_round();
		pass_fault_point();
		pulse_beat();

		/*
		 * Read the time and the request before the end of WAL is looked up, so that the round
		 * covers all the WAL that was written before either.
		 */
		now = GetCurrentTimestamp();
		request = request_latest(&database->round);

		if (!request_is_complete(&database->round, request) || command_watches_changed ||
			now >= Min(next_timed, expiry_next()))
			do_housekeeping(request, now);
		else
		{
			stream_route(last_commit());
			stream_serve_queries();
		}

		if (now >= next_timed)
		{
			do_timed_housekeeping(now);
			next_timed = TimestampTzPlusMilliseconds(now, HOUSEKEEPING_INTERVAL_MS);
		}

		wake_at = Min(next_timed, expiry_next());
		wake_at = Min(wake_at, query_next_timer());
		if (jobs_start_due())
			wake_at = Min(wake_at, TimestampTzPlusMilliseconds(now, POOL_RETRY_MS));

		/* A wait for a lock during the round may have reset the latch, so check for work again. */
		if (command_watches_changed || request != request_latest(&database->round) ||
			ConfigReloadPending || batch_if_done(LANE_COMMON) != NULL ||
			batch_if_done(LANE_PACED) != NULL)
			continue;
		if (writers_are_busy(now))
		{
			pgstat_report_wait_start(wait_event);
			pg_usleep(NAP_US);
			pgstat_report_wait_end();
		}
		if (last_commit() > stream_position())
			continue;
		(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH,
						 Min(TimestampDifferenceMilliseconds(now, wake_at), PULSE_INTERVAL_MS),
						 wait_event);
	}
}

/*
 * Wait until routing can begin.  With a slot that an earlier decoder has kept, that is when the
 * durable channels have been recovered, or must be reset anyway.  Without such a slot, it is when
 * there is something to route.  Until then the decoder only starts the workers of jobs, and it
 * exits if there is no slot and no job either.
 */
static void
await_work(void)
{
	for (;;)
	{
		uint64 request = request_latest(&database->round);
		bool kept;

		ResetLatch(MyLatch);
		CHECK_FOR_INTERRUPTS();
		look_for_watches();
		kept = !XLogRecPtrIsInvalid(slot_resumable_from(MyDatabaseId));
		if (kept ? recover_has_run() || database->needs_reset
				 : any_watched || registry_get()->subscriptions.count > 0 ||
					   command_list_xids() != NIL)
			return;
		if (!kept && !jobs_any_due())
		{
			slot_drop(MyDatabaseId);
			exit_finished(request);
		}
		if (!kept)
			complete_round(request);

		(void) jobs_start_due();
		(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH, IDLE_INTERVAL_MS,
						 compat_wait_event("PushidxDecoderMain"));
	}
}

/* Main function of a decoder.  The argument is the database's OID. */
void
pushidx_decoder_main(Datum arg)
{
	pqsignal(SIGINT, SIG_IGN);
	spawn_unblock_signals(die);
	if (!claim_database(DatumGetObjectId(arg)))
		return;
	connect_to_database();

	await_work();

	pgstat_report_activity(STATE_RUNNING, "routing changes");
	(void) jobs_start_due();
	stream_start();
	pulse_start_on_cpu(&database->pulse, sandbox_has_overrun);
	set_state(WORKER_RUNNING);
	run_rounds();
}
