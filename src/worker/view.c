/*
 * view.c
 *	  The rows of the view pushidx.workers.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "catalog/pg_authid.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/timestamp.h"

#include "base/sqlcall.h"
#include "base/wal.h"
#include "live/subscription/enter.h"
#include "live/watch/watch.h"
#include "shmem/job.h"
#include "vector/am/refit_shmem.h"
#include "worker/slot.h"

/* How long to wait for a decoder that the view itself has had to request. */
#define START_PATIENCE_MS 200

/* The view's columns from lag_bytes to events. */
#define NUM_DECODER_COLUMNS 5

PG_FUNCTION_INFO_V1(pushidx_list_workers);

/* Add the last error.  Its text could quote a row, so only pg_read_all_stats may see it. */
static void
add_error(ResultRow *row, const LastError *error)
{
	if (!last_error_is_set(error))
		result_add_string(row, NULL);
	else if (has_privs_of_role(GetUserId(), ROLE_PG_READ_ALL_STATS))
		result_add_string(row, error->message);
	else
		result_add_string(row, "<insufficient privilege>");
}

/* Add the columns from lag_bytes to events, which only the decoder has. */
static void
add_decoder_columns(ResultRow *row, const WorkerStatus *status)
{
	XLogRecPtr routed = pg_atomic_read_u64(&database->routed_lsn);
	int64 retained = slot_retained_bytes(MyDatabaseId);

	result_add_if(row, worker_has_started(status), Int64GetDatum(wal_end() - routed));
	result_add_if(row, retained >= 0, Int64GetDatum(retained));
	result_add(row, Int64GetDatum(pg_atomic_read_u64(&database->changes)));
	result_add(row, Int64GetDatum(pg_atomic_read_u64(&database->candidates)));
	result_add(row, Int64GetDatum(pg_atomic_read_u64(&database->events)));
}

/* Emit the row of one worker. */
static void
emit_worker(FunctionCallInfo fcinfo, const char *kind, const WorkerStatus *status, bool is_decoder)
{
	static const char *const state_names[] = {
		[WORKER_ABSENT] = "waiting",
		[WORKER_STARTING] = "starting",
		[WORKER_RUNNING] = "running",
		[WORKER_PAUSED] = "paused",
	};
	ResultRow row = {0};

	result_add_string(&row, kind);
	result_add_if(&row, status->state != WORKER_ABSENT, Int32GetDatum(status->pid));
	result_add_string(&row, state_names[status->state]);
	if (is_decoder)
		add_decoder_columns(&row, status);
	for (int i = 0; !is_decoder && i < NUM_DECODER_COLUMNS; i++)
		result_add_if(&row, false, 0);
	add_error(&row, &status->last_error);
	result_emit(fcinfo, &row);
}

/* Emit a row if this database has a refit worker, is due one, or has an error from one. */
static void
describe_refits(FunctionCallInfo fcinfo)
{
	RefitSlot slot = {.due_at = DT_NOEND};
	const RefitSlot *shared;

	refit_slots_lock();
	if ((shared = refit_slot_find(MyDatabaseId, false)) != NULL)
		slot = *shared;
	refit_slots_unlock();
	if (slot.status.pid != 0 || slot.due_at != DT_NOEND ||
		last_error_is_set(&slot.status.last_error))
		emit_worker(fcinfo, "refit", &slot.status, false);
}

/* Emit a row if the job has a worker, or has work waiting. */
static void
describe_job(FunctionCallInfo fcinfo, Job job)
{
	WorkerStatus status = job_status(job);

	if (status.pid != 0 || job_is_due(job) || (job == JOB_RECOVER && database->recover_unfinished))
		emit_worker(fcinfo, job_name(job), &status, false);
}

/* SQL function behind the view: a row for each worker that this database has or is waiting for. */
Datum
pushidx_list_workers(PG_FUNCTION_ARGS)
{
	DecoderStatus status;

	InitMaterializedSRF(fcinfo, 0);
	if (!shmem_is_preloaded() || RecoveryInProgress())
		return (Datum) 0;
	describe_refits(fcinfo);
	live_enter();
	live_await_own_commands();

	/* If no process is free, not even the scout has run, so nobody has requested a decoder. */
	status = database_status(database);
	if (request_latest(&status.wanted) == 0 && wal_level >= WAL_LEVEL_LOGICAL && watch_exists())
	{
		database_request_decoder();
		(void) database_catch_up(
			TimestampTzPlusMilliseconds(GetCurrentTimestamp(), START_PATIENCE_MS));
	}
	status = database_status(database);
	if (!database_expects_decoder(&status))
		return (Datum) 0;

	emit_worker(fcinfo, "decoder", &status.worker, true);
	for (Job job = 0; job < NUM_JOBS; job++)
		describe_job(fcinfo, job);
	return (Datum) 0;
}
