/*
 * view.c
 *	  The rows behind the workers view.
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

#define START_PATIENCE_MS 200

/* From lag_bytes to events. */
#define NUM_DECODER_COLUMNS 5

PG_FUNCTION_INFO_V1(pushidx_list_workers);

/* An error's text could quote a row. */
static void
add_error(ResultRow *row, const LastError *error)
{
	if (!last_error_is_set(error))
		result_add_string(row, NULL);
	else
		result_add_string(row, has_privs_of_role(GetUserId(), ROLE_PG_READ_ALL_STATS)
								   ? error->message
								   : "<insufficient privilege>");
}

static void
emit_worker(FunctionCallInfo fcinfo, const char *kind, int pid, const char *state,
			const LastError *error)
{
	ResultRow row = {0};

	result_add_string(&row, kind);
	result_add_if(&row, pid != 0, Int32GetDatum(pid));
	result_add_string(&row, pid != 0 ? state : "waiting");
	for (int i = 0; i < NUM_DECODER_COLUMNS; i++)
		result_add_if(&row, false, 0);
	add_error(&row, error);
	result_emit(fcinfo, &row);
}

static void
describe_refits(FunctionCallInfo fcinfo)
{
	RefitPost post = {.due_at = DT_NOEND};
	const RefitPost *shared;

	refit_posts_lock();
	if ((shared = refit_post_find(MyDatabaseId, false)) != NULL)
		post = *shared;
	refit_posts_unlock();
	if (post.pid != 0 || post.due_at != DT_NOEND || last_error_is_set(&post.last_error))
		emit_worker(fcinfo, "refit", post.pid, post.refitting ? "running" : "starting",
					&post.last_error);
}

static void
describe_job(FunctionCallInfo fcinfo, Job job)
{
	JobStatus status = job_status(job);

	if (status.pid != 0 || job_is_due(job) || (job == JOB_RECOVER && database->recover_unfinished))
		emit_worker(fcinfo, job_name(job), status.pid, "running", &status.last_error);
}

static void
describe_decoder(FunctionCallInfo fcinfo, const DecoderStatus *status)
{
	static const char *const state_names[] = {
		[DECODER_ABSENT] = "waiting",
		[DECODER_STARTING] = "starting",
		[DECODER_RUNNING] = "running",
		[DECODER_PAUSED] = "paused",
	};
	XLogRecPtr routed = pg_atomic_read_u64(&database->routed_lsn);
	int64 retained = slot_retained_bytes(MyDatabaseId);
	ResultRow row = {0};

	result_add_string(&row, "decoder");
	result_add_if(&row, status->state != DECODER_ABSENT, Int32GetDatum(status->pid));
	result_add_string(&row, state_names[status->state]);
	result_add_if(&row, status->state >= DECODER_RUNNING, Int64GetDatum(wal_end() - routed));
	result_add_if(&row, retained >= 0, Int64GetDatum(retained));
	result_add(&row, Int64GetDatum(pg_atomic_read_u64(&database->changes)));
	result_add(&row, Int64GetDatum(pg_atomic_read_u64(&database->candidates)));
	result_add(&row, Int64GetDatum(pg_atomic_read_u64(&database->events)));
	add_error(&row, &status->last_error);
	result_emit(fcinfo, &row);
}

Datum
pushidx_list_workers(PG_FUNCTION_ARGS)
{
	DecoderStatus status;

	InitMaterializedSRF(fcinfo, 0);
	if (!shmem_is_preloaded() || RecoveryInProgress())
		return (Datum) 0;
	describe_refits(fcinfo);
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

	describe_decoder(fcinfo, &status);
	for (Job job = 0; job < NUM_JOBS; job++)
		describe_job(fcinfo, job);
	return (Datum) 0;
}
