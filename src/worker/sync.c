/*
 * sync.c
 *	  The SQL functions sync() and drop_slot(), with which a session controls its decoder.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/timestamp.h"

#include "base/fault.h"
#include "base/sqlcall.h"
#include "live/channel/await.h"
#include "live/durable/recover.h"
#include "live/subscription/enter.h"
#include "live/watch/watch.h"
#include "rule/scheduler.h"
#include "worker/launcher.h"
#include "worker/slot.h"

PG_FUNCTION_INFO_V1(pushidx_sync);
PG_FUNCTION_INFO_V1(pushidx_drop_slot);

/* One call of sync(). */
typedef struct Sync
{
	TimestampTz deadline;
	bool watched; /* some table was watched when the call began */
} Sync;

/* True if drop_slot() has stopped routing.  If a table is watched, that is an error instead. */
static bool
routing_is_stopped(const Sync *sync)
{
	bool stopped = database_status(database).suspended;

	if (stopped && sync->watched)
		ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
						errmsg("routing has been stopped by pushidx.drop_slot()"),
						errhint("Call pushidx.watch() to resume it.")));
	return stopped;
}

/* Raise the error for a job that sync() has waited for in vain, unless routing_is_stopped(). */
static void
report_unfinished(const Sync *sync, Job job)
{
	if (routing_is_stopped(sync))
		return;
	ereport(
		ERROR,
		(errcode(ERRCODE_QUERY_CANCELED), errmsg("timed out waiting for the %s", job_name(job)),
		 job == JOB_RULES
			 ? errhint(
				   "See pushidx.rules and pushidx.workers, or pass rules => false not to wait for rules.")
			 : errhint("See pushidx.workers and pushidx.check_setup().")));
}

/*
 * Wait for the decoder to catch up, or raise an error.  Returns false if the database needs no
 * decoder.  One that has nothing to route stays only while a job is due, so it may leave between
 * any two steps of sync().
 */
static bool
await_decoder(const Sync *sync)
{
	RoundResult result = database_await(database_request_round(database), sync->deadline);

	if (result == ROUND_DONE)
		return true;
	if (routing_is_stopped(sync) || result == ROUND_NO_DECODER)
		return false;
	if (result == ROUND_HELD_UP_BY_CALLER)
		ereport(ERROR,
				(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				 errmsg("cannot wait for a starting decoder in a transaction that has written"),
				 errdetail("To make its slot, the decoder waits for such transactions to end."),
				 errhint("Commit first.")));
	ereport(ERROR, (errcode(ERRCODE_QUERY_CANCELED), errmsg("timed out waiting for the decoder"),
					!database_has_decoder()
						? errdetail("It has not started; its slot waits for every open transaction "
									"that has written, in any database.")
						: 0,
					errhint("See pushidx.workers and pushidx.check_setup().")));
}

/*
 * Wait until all that has committed so far has been routed and stored, or raise an error.  Returns
 * false if the database needs no decoder, so that nothing is left to wait for.
 */
static bool
await_routing(const Sync *sync)
{
	Job late;

	if (!await_decoder(sync))
		return false;
	if (!await_jobs(sync->deadline, &late))
		report_unfinished(sync, late);
	return true;
}

/*
 * Wait until the rules reflect all the events that are stored by now, or raise an error.  Each
 * iteration takes the changes one rule further along a chain.  The number of iterations is fixed at
 * the start, so concurrent writers cannot prolong the wait.
 */
static void
await_rules(const Sync *sync)
{
	for (int levels = scheduler_longest_chain(); levels > 0; levels--)
	{
		fault_point("sync_rules");
		if (!scheduler_await_passes(sync->deadline))
			report_unfinished(sync, JOB_RULES);
		if (!await_routing(sync))
			break;
	}
}

/*
 * SQL function sync(timeout, rules): wait until all that has committed so far has been routed and
 * stored.  It waits for recovery, the decoder, the jobs and optionally the rules, in that order.
 * If the database needs no decoder, it returns at once.
 */
Datum
pushidx_sync(PG_FUNCTION_ARGS)
{
	Sync sync;

	live_enter_decoding();
	sync.deadline = GetCurrentTimestamp() + arg_microseconds(fcinfo, 0, "timeout");
	arg_require(fcinfo, 1, "rules");
	if ((sync.watched = watch_exists()))
		database_request_decoder();
	if (!recover_await(sync.deadline))
		report_unfinished(&sync, JOB_RECOVER);
	if (await_routing(&sync) && PG_GETARG_BOOL(1))
		await_rules(&sync);
	PG_RETURN_VOID();
}

/* SQL function drop_slot(): stop the decoder and drop its slot, until watch() is called again. */
Datum
pushidx_drop_slot(PG_FUNCTION_ARGS)
{
	if (!superuser())
		ereport(ERROR, (errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
						errmsg("must be superuser to drop pushidx's slot"),
						errhint("A table's owner can call pushidx.unwatch() instead.")));
	if (!shmem_is_preloaded())
		PG_RETURN_VOID();

	live_enter();
	SpinLockAcquire(&database->mutex);
	database->status.suspended = true;
	SpinLockRelease(&database->mutex);
	launcher_stop_decoder(database);
	slot_drop(MyDatabaseId);
	PG_RETURN_VOID();
}
