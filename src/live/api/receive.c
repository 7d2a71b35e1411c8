/*
 * receive.c
 *	  receive(): waiting for a channel's events, and returning them.
 */
#include "postgres.h"

#include "funcapi.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "base/sqlcall.h"
#include "base/wait.h"
#include "live/api/receive_durable.h"
#include "live/channel/await.h"
#include "live/channel/cursor.h"
#include "live/channel/session.h"
#include "live/load/load.h"
#include "live/subscription/enter.h"
#include "live/subscription/trouble.h"
#include "shmem/pool.h"

/* A sleeping call holds a snapshot, which holds VACUUM back. */
#define MAX_TIMEOUT (60 * USECS_PER_SEC)

/* How long to wait for a cut while other events are ready to go. */
#define BUSY_PATIENCE_MS 500

/* How often to try again for rows that could not be loaded. */
#define LOAD_RETRY_MS 50

typedef struct Reply
{
	FunctionCallInfo fcinfo;
	MemoryContext row_context;
} Reply;

/* The part of a channel that decides whether its reader should act or sleep. */
typedef struct Outlook
{
	bool closed;
	bool rows_due;
	bool any_stale;
	bool load_failed;
	TimestampTz awaited_until;
	Needs needs;
} Outlook;

PG_FUNCTION_INFO_V1(pushidx_receive);

static void
emit_event(int64 seq, const Event *event, void *arg)
{
	Reply *reply = arg;
	MemoryContext caller = MemoryContextSwitchTo(reply->row_context);
	ResultRow row;

	row.ncolumns = 0;
	event_to_row(seq, event, &row);
	result_emit(reply->fcinfo, &row);

	MemoryContextSwitchTo(caller);
	MemoryContextReset(reply->row_context);
}

static void
emit_row(ResultRow *event, void *arg)
{
	Reply *reply = arg;
	MemoryContext caller = MemoryContextSwitchTo(reply->row_context);

	/* The stored row may be swept and vacuumed before the result is sent. */
	for (int i = 0; i < event->ncolumns; i++)
		if (!event->nulls[i] &&
			TupleDescAttr(((ReturnSetInfo *) reply->fcinfo->resultinfo)->setDesc, i)->attlen == -1)
			event->values[i] = PointerGetDatum(PG_DETOAST_DATUM_PACKED(event->values[i]));
	result_emit(reply->fcinfo, event);
	MemoryContextSwitchTo(caller);
	MemoryContextReset(reply->row_context);
}

static Outlook
look_at(Channel *channel)
{
	Outlook outlook;

	LWLockAcquire(&database->lock, LW_SHARED);
	outlook = (Outlook){channel->closed,		  channel->due.count > 0,
						channel->stale.count > 0, channel->load.state == LOAD_FAILED,
						channel->awaited_until,	  trouble_needs(channel)};
	LWLockRelease(&database->lock);
	if (outlook.closed)
		session_report_missing(NameStr(channel->name));
	return outlook;
}

static bool
become_reader(Channel *channel, TimestampTz deadline)
{
	while (!session_try_read(channel))
	{
		(void) look_at(channel);
		if (!wait_on(&channel->queue.changed, deadline, LONG_MAX, WAIT_RECEIVE))
			return false;
	}
	return true;
}

/* Let the decoder reach subscriptions that have committed, so that their rows are due. */
static void
await_commits(Channel *channel, TimestampTz until)
{
	(void) database_catch_up(until);
	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	if (channel->awaited_until == until)
		channel->awaited_until = 0;
	LWLockRelease(&database->lock);
}

/* Bring in what counts as waiting but is not queued yet, and say whether some of it is stuck. */
static LoadOutcome
gather(Channel *channel, const QueueCursor *cursor, TimestampTz deadline)
{
	Outlook outlook = look_at(channel);
	TimestampTz now;
	TimestampTz check_at;
	bool busy;

	if (outlook.awaited_until == 0 && !outlook.rows_due && !outlook.any_stale &&
		!outlook.load_failed)
		return LOAD_DONE;
	now = GetCurrentTimestamp();
	busy = cursor_has_events(&channel->queue, cursor);

	/* One load at a time on disk. */
	if (busy && pg_atomic_read_u64(&channel->queue.spool_bytes) > 0)
		return LOAD_DONE;
	deadline = busy ? TimestampTzPlusMilliseconds(now, BUSY_PATIENCE_MS)
					: Max(deadline, TimestampTzPlusMilliseconds(now, DECODER_PATIENCE_MS));
	check_at = TimestampTzPlusMilliseconds(now, trouble_delay());

	if (outlook.awaited_until != 0 && !busy)
		await_commits(channel, outlook.awaited_until);
	else if (outlook.load_failed)
		trouble_await_decoder(database_request_round(database), deadline);

	if (!busy && look_at(channel).any_stale)
		(void) await_job(JOB_RENEW, Min(deadline, check_at));

	outlook = look_at(channel);
	if (outlook.load_failed)
		return LOAD_PUT_OFF;
	return outlook.rows_due ? load_due_rows(channel, deadline) : LOAD_DONE;
}

/* The usual cause is a driver that opens a transaction unasked, and then nothing ever comes. */
static void
warn_of_open_transaction(void)
{
	ereport(WARNING,
			(errcode(ERRCODE_ACTIVE_SQL_TRANSACTION),
			 errmsg("waiting for events in the transaction that asked for them"),
			 errdetail("Changes to subscriptions take effect when their transaction commits."),
			 errhint("Commit before calling pushidx.receive(), or turn autocommit on.")));
}

static void
read_events(Channel *channel, QueueCursor *cursor, int limit, TimestampTz deadline, Reply *reply)
{
	TimestampTz patience = 0; /* for a worker, which even a call with no timeout waits for */

	for (bool first = true;; first = false)
	{
		LoadOutcome outcome = gather(channel, cursor, deadline);
		TimestampTz until = deadline;
		long longest = LOAD_RETRY_MS;

		if (cursor_read(&channel->queue, cursor, limit, emit_event, reply) > 0)
			return;
		if (first && session_awaits_commit(channel) && GetCurrentTimestamp() < deadline)
			warn_of_open_transaction();
		trouble_raise(look_at(channel).needs);

		if (outcome == LOAD_NO_WORKER)
		{
			if (patience == 0)
				patience = TimestampTzPlusMilliseconds(GetCurrentTimestamp(), DECODER_PATIENCE_MS);
			until = Max(deadline, patience);
			longest = POOL_RETRY_MS;
		}

		/* Gathering may have listened elsewhere, which must not turn this into a spin. */
		if (outcome != LOAD_DONE)
			ConditionVariablePrepareToSleep(&channel->queue.changed);
		else
			longest = trouble_delay();
		if (!wait_on(&channel->queue.changed, until, longest, WAIT_RECEIVE))
			return;
	}
}

static void
read_memory(Channel *channel, int limit, TimestampTz deadline, const int64 *after, Reply *reply)
{
	QueueCursor start;
	QueueCursor end;

	/* It has been made since we looked, and its queue is not for us to read. */
	if (channel_is_durable(channel))
		session_report_missing(NameStr(channel->name));
	if (!become_reader(channel, deadline))
		return;
	end = start = after != NULL ? cursor_after(&channel->queue, *after) : session_cursor(channel);
	read_events(channel, &end, limit, deadline, reply);
	session_set_cursor(channel, after != NULL ? &start : &end);
}

Datum
pushidx_receive(PG_FUNCTION_ARGS)
{
	Reply reply = {fcinfo};
	int64 seq = PG_ARGISNULL(3) ? 0 : PG_GETARG_INT64(3);
	const int64 *after = PG_ARGISNULL(3) ? NULL : &seq;
	DurableChannel *durable;
	int64 timeout;
	TimestampTz deadline;

	live_enter_decoding();
	arg_require(fcinfo, 1, "max_events");
	if (PG_GETARG_INT32(1) < 1)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("argument \"max_events\" must be at least 1"),
						errhint("Leave it out to receive up to 1000 events.")));
	timeout = arg_microseconds(fcinfo, 2, "timeout");
	deadline = GetCurrentTimestamp() + Min(timeout, MAX_TIMEOUT);

	InitMaterializedSRF(fcinfo, MAT_SRF_USE_EXPECTED_DESC);
	reply.row_context =
		AllocSetContextCreate(CurrentMemoryContext, "pushidx event", ALLOCSET_DEFAULT_SIZES);

	if ((durable = receive_durable_find(arg_string(fcinfo, 0))) != NULL)
		receive_durable(durable, PG_GETARG_INT32(1), deadline, after, emit_row, &reply);
	else
		read_memory(session_open_to_read(arg_string(fcinfo, 0)), PG_GETARG_INT32(1), deadline,
					after, &reply);
	ConditionVariableCancelSleep();
	MemoryContextDelete(reply.row_context);
	return (Datum) 0;
}
