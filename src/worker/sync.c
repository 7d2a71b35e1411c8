/*
 * sync.c
 *	  The SQL functions sync() and drop_slot(), with which a session controls its decoder.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/timestamp.h"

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

/* Raise the error for a job that sync() has waited for in vain. */
static void
report_timeout(Job job)
{
	ereport(
		ERROR,
		(errcode(ERRCODE_QUERY_CANCELED), errmsg("timed out waiting for the %s", job_name(job)),
		 job == JOB_RULES
			 ? errhint(
				   "See pushidx.rules and pushidx.workers, or pass rules => false not to wait for rules.")
			 : errhint("See pushidx.workers and pushidx.check_setup().")));
}

/*
 * SQL function sync(timeout, rules): wait until all that has committed so far has been routed and
 * stored.  It waits for recovery, the decoder, the jobs and optionally the rules, in that order.
 * If the database needs no decoder, it returns at once.
 */
Datum
pushidx_sync(PG_FUNCTION_ARGS)
{
	TimestampTz deadline;
	bool watched;
	Job late;
	DecoderStatus status;

	live_enter_decoding();
	deadline = GetCurrentTimestamp() + arg_microseconds(fcinfo, 0, "timeout");
	arg_require(fcinfo, 1, "rules");
	if ((watched = watch_exists()))
		database_request_decoder();
	if (!recover_await(deadline) && !database_status(database).suspended)
		report_timeout(JOB_RECOVER);
	if (database_catch_up(deadline))
	{
		if (!await_jobs(deadline, &late) ||
			(PG_GETARG_BOOL(1) && !scheduler_await(deadline, &late)))
			report_timeout(late);
		PG_RETURN_VOID();
	}

	/* The decoder has not caught up.  Find out why. */
	status = database_status(database);
	if (status.suspended && watched)
		ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
						errmsg("routing has been stopped by pushidx.drop_slot()"),
						errhint("Call pushidx.watch() to resume it.")));
	if (!database_expects_decoder(&status))
		PG_RETURN_VOID();
	if (GetCurrentTimestamp() < deadline)
		ereport(ERROR,
				(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				 errmsg("cannot wait for a starting decoder in a transaction that has written"),
				 errdetail("To make its slot, the decoder waits for such transactions to end."),
				 errhint("Commit first.")));
	ereport(ERROR, (errcode(ERRCODE_QUERY_CANCELED), errmsg("timed out waiting for the decoder"),
					!worker_has_started(&status.worker)
						? errdetail("It has not started; its slot waits for every open transaction "
									"that has written, in any database.")
						: 0,
					errhint("See pushidx.workers and pushidx.check_setup().")));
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
