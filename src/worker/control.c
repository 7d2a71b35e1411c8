/*
 * control.c
 *	  sync(), drop_slot() and the workers view: a session's dealings with its decoder.
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "catalog/pg_authid.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/timestamp.h"

#include "base/sqlcall.h"
#include "base/wal.h"
#include "live/restore.h"
#include "live/settle.h"
#include "live/transaction.h"
#include "live/watch.h"
#include "rule/roster.h"
#include "worker/crew.h"
#include "worker/launcher.h"
#include "worker/refitter.h"
#include "worker/slot.h"

#define START_PATIENCE_MS 200

PG_FUNCTION_INFO_V1(pushidx_sync);
PG_FUNCTION_INFO_V1(pushidx_drop_slot);
PG_FUNCTION_INFO_V1(pushidx_list_workers);

static void
report_timeout(Job job)
{
	ereport(ERROR, (errcode(ERRCODE_QUERY_CANCELED),
					errmsg("timed out waiting for the %s", crew_name(job)),
					job == JOB_RULES ? errhint("See pushidx.rules and pushidx.workers.")
									 : errhint("See pushidx.workers and pushidx.check_setup().")));
}

Datum
pushidx_sync(PG_FUNCTION_ARGS)
{
	TimestampTz deadline;
	bool watched;
	Job late;
	DecoderStatus status;

	live_enter_decoding();
	deadline = GetCurrentTimestamp() + arg_microseconds(fcinfo, 0, "timeout");
	if ((watched = watch_exists()))
		database_demand_decoder();
	if (!restore_await(deadline) && !database_status(database).suspended)
		report_timeout(JOB_RESTORE);
	if (database_await(database_take_ticket(database), deadline))
	{
		if (!settle_jobs(deadline, &late) || !roster_settle(deadline, &late))
			report_timeout(late);
		PG_RETURN_VOID();
	}

	status = database_status(database);
	if (status.suspended && watched)
		ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
						errmsg("routing has been stopped by pushidx.drop_slot()"),
						errhint("Call pushidx.watch() to resume it.")));
	if (status.state == DECODER_ABSENT && !database_wants_decoder(&status))
		PG_RETURN_VOID();
	if (GetCurrentTimestamp() < deadline)
		ereport(ERROR,
				(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				 errmsg("cannot wait for a starting decoder in a transaction that has written"),
				 errdetail("To make its slot, the decoder waits for such transactions to end."),
				 errhint("Commit first.")));
	ereport(ERROR, (errcode(ERRCODE_QUERY_CANCELED), errmsg("timed out waiting for the decoder"),
					status.state < DECODER_RUNNING
						? errdetail("It has not started; its slot waits for every open transaction "
									"that has written, in any database.")
						: 0,
					errhint("See pushidx.workers and pushidx.check_setup().")));
	PG_RETURN_VOID();
}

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

/* An error's text could quote a row. */
static void
add_error(ResultRow *row, const char *message)
{
	if (message[0] == '\0')
		result_add_string(row, NULL);
	else
		result_add_string(row, has_privs_of_role(GetUserId(), ROLE_PG_READ_ALL_STATS)
								   ? message
								   : "<insufficient privilege>");
}

static void
describe_job(FunctionCallInfo fcinfo, Job job)
{
	JobStatus status = job_status(job);
	ResultRow row = {0};

	if (status.pid == 0 && !job_is_due(job))
		return;
	result_add_string(&row, crew_name(job));
	result_add_if(&row, status.pid != 0, Int32GetDatum(status.pid));
	result_add_string(&row, status.pid != 0 ? "running" : "waiting");
	for (int counter = 0; counter < 5; counter++)
		result_add_if(&row, false, 0);
	add_error(&row, status.last_error);
	result_emit(fcinfo, &row);
}

Datum
pushidx_list_workers(PG_FUNCTION_ARGS)
{
	static const char *const state_names[] = {
		[DECODER_ABSENT] = "waiting",
		[DECODER_STARTING] = "starting",
		[DECODER_RUNNING] = "running",
		[DECODER_PAUSED] = "paused",
	};
	ResultRow row = {0};
	DecoderStatus status;
	XLogRecPtr routed;
	int64 retained;

	InitMaterializedSRF(fcinfo, 0);
	if (!shmem_is_preloaded() || RecoveryInProgress())
		return (Datum) 0;
	refit_list_worker(fcinfo);
	live_enter();
	live_await_own_work();

	/* With no worker free, not even the launcher's scout has been here. */
	if (database_status(database).demand == 0 && wal_level >= WAL_LEVEL_LOGICAL && watch_exists())
	{
		database_demand_decoder();
		(void) database_await(
			database_take_ticket(database),
			TimestampTzPlusMilliseconds(GetCurrentTimestamp(), START_PATIENCE_MS));
	}
	status = database_status(database);
	if (status.state == DECODER_ABSENT && !database_wants_decoder(&status))
		return (Datum) 0;
	routed = pg_atomic_read_u64(&database->routed_lsn);
	retained = slot_retained_bytes(MyDatabaseId);

	result_add_string(&row, "decoder");
	result_add_if(&row, status.state != DECODER_ABSENT, Int32GetDatum(status.pid));
	result_add_string(&row, state_names[status.state]);
	result_add_if(&row, status.state >= DECODER_RUNNING, Int64GetDatum(wal_end() - routed));
	result_add_if(&row, retained >= 0, Int64GetDatum(retained));
	result_add(&row, Int64GetDatum(pg_atomic_read_u64(&database->changes)));
	result_add(&row, Int64GetDatum(pg_atomic_read_u64(&database->candidates)));
	result_add(&row, Int64GetDatum(pg_atomic_read_u64(&database->events)));

	add_error(&row, status.last_error);
	result_emit(fcinfo, &row);

	for (Job job = 0; job < NUM_JOBS; job++)
		describe_job(fcinfo, job);
	return (Datum) 0;
}
