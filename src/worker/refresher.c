/*
 * refresher.c
 *	  The workers that run live queries, and catch filters up.
 *
 * The worker of JOB_REFRESH has the common lane, where no run may outlast pushidx.filter_timeout.
 * The worker of JOB_PACE has the paced lane.  Each takes the batch that the decoder has made, gets
 * a snapshot of the batch's cut, does the tasks, and hands the batch back.  See live/query/README.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "storage/latch.h"
#include "utils/guc.h"
#include "utils/inval.h"
#include "utils/memutils.h"
#include "utils/plancache.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "base/compat.h"
#include "base/local.h"
#include "base/settings.h"
#include "base/wal.h"
#include "live/catchup/catchup.h"
#include "live/load/cut.h"
#include "live/query/refresh.h"
#include "live/query/rerun.h"
#include "live/query/statement.h"
#include "live/sandbox/remote.h"
#include "live/sandbox/sandbox.h"
#include "live/subscription/registry.h"
#include "shmem/spawn.h"
#include "worker/refresher.h"

/* Tasks that hold no boundary back are begun for only this long, so that others wait little. */
#define SPARE_TIME_US 5000

/* How often to look whether the decoder has taken a batch back, and how long a round may go on. */
#define NEXT_BATCH_POLL_MS 10
#define ROUND_MS 100

/* How long a task waits for a sandbox worker. */
#define SANDBOX_PATIENCE_MS 20

/*
 * An owner who is alone may go on.  We look for others this often in each pushidx.filter_timeout.
 */
#define LOOKS_PER_TIMEOUT 20

/* The time that one channel owner's tasks have taken in this batch. */
typedef struct OwnerTime
{
	Oid owner;
	int64 spent;
	bool is_used_up; /* are the rest of its tasks put off? */
} OwnerTime;

/* Bring this process's clock, settings and cached plans up to what the decoder knew at the cut. */
static void
catch_up_with(const Batch *batch)
{
	static uint64 redefinitions;

	compat_set_transaction_time(batch->cut.time);
	if (batch->reloaded_at > PgReloadTime)
		ProcessConfigFile(PGC_SIGHUP);
	AcceptInvalidationMessages();
	if (batch->redefinitions != redefinitions)
	{
		statement_forget_all();
		ResetPlanCache();
	}
	redefinitions = batch->redefinitions;
}

/* Do a task in this process. */
static void
do_here(const Batch *batch, Task *task)
{
	const LiveQuery *query = shmem_address(task->query);

	refresh_task(batch, task, query->is_filter ? catchup_filter : rerun_query);
}

/*
 * In a sandbox worker, do the task that do_remotely() has sent.  The result is false if this
 * process does not suit the task either.
 */
void
refresher_serve(StringInfo request, StringInfo result)
{
	Lane lane = *(Lane *) remote_get(request, NULL);
	int index = *(int *) remote_get(request, NULL);
	Batch *batch;
	bool suits;

	XactIsoLevel = XACT_REPEATABLE_READ;
	cut_adopt(cut_get_snapshot(request));
	registry_attach();
	spawn_override("lock_timeout", REFRESH_LOCK_TIMEOUT);
	batch = shmem_address(database->batches[lane]);
	catch_up_with(batch);
	if ((suits = refresh_suits_process(&batch->tasks[index])))
		do_here(batch, &batch->tasks[index]);
	PopActiveSnapshot();
	remote_put(result, &suits, sizeof(suits));
}

/*
 * Have a sandbox worker do a task for which this process has defined too many settings.  If that
 * worker has too, a new one is started.
 */
static void
do_remotely(Batch *batch, int index)
{
	StringInfo request = makeStringInfo();

	remote_put(request, &batch->lane, sizeof(batch->lane));
	remote_put(request, &index, sizeof(index));
	cut_put_snapshot(request, GetActiveSnapshot());
	batch->tasks[index].result = RUN_BLOCKED;
	while (remote_acquire(TimestampTzPlusMilliseconds(GetCurrentTimestamp(), SANDBOX_PATIENCE_MS)))
	{
		StringInfo result = remote_call(REMOTE_REFRESH, request, NULL, NULL);

		if (result == NULL || *(bool *) remote_get(result, NULL))
			break;
		remote_disconnect();
	}
	remote_release();
}

/* True if a channel of another owner than this waits for the common lane. */
static bool
others_wait(Oid owner)
{
	bool found = false;

	LWLockAcquire(&database->lock, LW_SHARED);
	shared_list_foreach(pointer, channel_work_list(WORK_REFRESH))
		if ((found = ((Channel *) shmem_address(pointer))->owner != owner))
			break;
	LWLockRelease(&database->lock);
	return found;
}

/* Return an owner's entry in a list of OwnerTimes, after adding it if need be. */
static OwnerTime *
find_owner(List **owners, Oid owner)
{
	foreach_ptr(OwnerTime, known, *owners)
		if (known->owner == owner)
			return known;
	*owners = lappend(*owners, palloc(sizeof(OwnerTime)));
	*(OwnerTime *) llast(*owners) = (OwnerTime){owner};
	return llast(*owners);
}

/* Do one task, here or in a sandbox worker, in a memory context that is reset afterwards. */
static void
do_task(Batch *batch, int index, MemoryContext scratch)
{
	MemoryContext caller = MemoryContextSwitchTo(scratch);

	CHECK_FOR_INTERRUPTS();
	if (refresh_suits_process(&batch->tasks[index]))
		do_here(batch, &batch->tasks[index]);
	else
		do_remotely(batch, index);
	MemoryContextSwitchTo(caller);
	MemoryContextReset(scratch);
}

/*
 * Do the tasks that hold a boundary back, and then others for as long as time permits.  One owner's
 * tasks share pushidx.filter_timeout while other owners wait.
 */
static void
do_tasks(Batch *batch)
{
	static MemoryContext scratch;
	List *owners = NIL;
	int64 spare = SPARE_TIME_US;

	if (scratch == NULL)
		scratch = AllocSetContextCreate(TopMemoryContext, "pushidx refresh", 256 * (Size) 1024,
										256 * (Size) 1024, ALLOCSET_DEFAULT_MAXSIZE);
	for (int i = 0; i < batch->ntasks; i++)
	{
		Task *task = &batch->tasks[i];
		OwnerTime *time = find_owner(&owners, task->owner);

		if (!task->holds)
			continue;
		if (!time->is_used_up && time->spent > (int64) setting_filter_timeout * 1000)
		{
			time->is_used_up = others_wait(task->owner);
			time->spent -= (int64) setting_filter_timeout * 1000 / LOOKS_PER_TIMEOUT;
		}
		if (time->is_used_up)
			task->result = RUN_PUT_OFF;
		else
			do_task(batch, i, scratch);
		time->spent += task->duration;
	}
	for (int i = 0; i < batch->ntasks && spare > 0; i++)
	{
		if (batch->tasks[i].holds)
			continue;
		do_task(batch, i, scratch);
		spare -= batch->tasks[i].duration;
	}
}

/* A count that rises whenever a transaction which has written ends, in any database. */
static uint64
count_completions(void)
{
	return GetLatestSnapshot()->snapXactCompletionCount;
}

/*
 * Wait for the decoder to take a batch back, and return the next one, or NULL if none follows.
 * Unless "patient", wait only for a moment.
 */
static Batch *
await_next_batch(Lane lane, bool patient)
{
	for (bool waited = false;; waited = true)
	{
		bool is_with_decoder;
		Batch *batch;

		ResetLatch(MyLatch);
		CHECK_FOR_INTERRUPTS();
		is_with_decoder = batch_if_done(lane) != NULL;
		if ((batch = batch_begin(lane)) != NULL || !is_with_decoder || (waited && !patient))
			return batch;
		(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH,
						 NEXT_BATCH_POLL_MS, compat_wait_event("PushidxWorkerMain"));
	}
}

/* Start the transaction for a batch, and take its snapshot. */
static void
begin_transaction(void)
{
	StartTransactionCommand();
	sandbox_isolate_process();
	XactIsoLevel = XACT_REPEATABLE_READ;
	(void) GetTransactionSnapshot();
}

/*
 * Run a batch and hand it back, and be left in a new transaction.  Its snapshot is older than the
 * decoder's next cut.  Returns false if the batch went back untried, because the snapshot of the
 * present transaction, which is then kept, has seen a commit after the cut.
 */
static bool
run_batch(Batch *batch)
{
	uint64 completions = count_completions();
	Snapshot snapshot;

	batch->ran_until = wal_end();
	if ((snapshot = cut_snapshot(GetTransactionSnapshot(), batch->cut.lsn)) != NULL)
	{
		cut_adopt(snapshot);
		PushActiveSnapshot(snapshot);
		catch_up_with(batch);
		do_tasks(batch);
		PopActiveSnapshot();
		UnregisterSnapshot(snapshot);
		CommitTransactionCommand();
		begin_transaction();

		/* Reading WAL that holds no commit would cost the decoder a flush. */
		if (count_completions() != completions)
			batch->ran_until = wal_end();
	}
	batch_finish(batch);
	return snapshot != NULL;
}

/* One round of a lane's job: run batches for as long as they follow each other, up to ROUND_MS. */
static Outcome
run_lane(Lane lane)
{
	MemoryContext caller = CurrentMemoryContext;
	TimestampTz until = TimestampTzPlusMilliseconds(GetCurrentTimestamp(), ROUND_MS);
	Batch *batch = batch_begin(lane);

	if (batch == NULL)
		return OUTCOME_DONE;
	begin_transaction();
	while (batch != NULL)
	{
		bool ran = run_batch(batch);

		batch = ran && GetCurrentTimestamp() > until ? NULL : await_next_batch(lane, !ran);
	}
	CommitTransactionCommand();
	MemoryContextSwitchTo(caller);
	return OUTCOME_DONE;
}

Outcome
refresher_common_round(void)
{
	return run_lane(LANE_COMMON);
}

Outcome
refresher_paced_round(void)
{
	return run_lane(LANE_PACED);
}
