/*
 * receive.c
 *	  The SQL function receive(), which returns a channel's events and waits for some if asked.
 *
 * It runs in a backend.  For a channel in memory, the backend becomes the channel's one reader
 * until its transaction ends, and itself loads the rows that the subscriptions are due.
 * receive_durable.c serves durable channels.
 */
#include "postgres.h"

#include "funcapi.h"

#include "base/local.h"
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

/* A call waits no longer than this, because it holds a snapshot, which holds VACUUM back. */
#define MAX_TIMEOUT (60 * USECS_PER_SEC)

/* How long to wait for a cut while other events are ready to be returned. */
#define BUSY_PATIENCE_MS 500

/* How often to try again for rows that could not be loaded. */
#define LOAD_RETRY_MS 50

/* The call of receive() whose result set the events are added to. */
typedef struct Reply
{
	FunctionCallInfo fcinfo;
	MemoryContext row_context; /* reset after each event */
} Reply;

/* A copy of the fields of a channel that decide whether its reader should act or sleep. */
typedef struct ChannelStatus
{
	bool rows_due;			   /* do subscriptions wait for a load? */
	bool load_failed;		   /* has the decoder yet to clean up after a load? */
	TimestampTz awaited_until; /* a copy of Channel.awaited_until */
	WorkersNeeded needs;	   /* the workers that the channel waits for */
} ChannelStatus;

PG_FUNCTION_INFO_V1(pushidx_receive);

/* Add an event from a queue to the result. */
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

/* Add an event from a durable channel's table to the result. */
static void
emit_stored_event(ResultRow *event, void *arg)
{
	Reply *reply = arg;
	MemoryContext caller = MemoryContextSwitchTo(reply->row_context);

	/* Fetch TOASTed values now: the row may be purged and vacuumed before the result is sent. */
	for (int i = 0; i < event->ncolumns; i++)
		if (!event->nulls[i] &&
			TupleDescAttr(((ReturnSetInfo *) reply->fcinfo->resultinfo)->setDesc, i)->attlen == -1)
			event->values[i] = PointerGetDatum(PG_DETOAST_DATUM_PACKED(event->values[i]));
	result_emit(reply->fcinfo, event);
	MemoryContextSwitchTo(caller);
	MemoryContextReset(reply->row_context);
}

/*
 * Copy the channel's status under Database.lock.  Raises an error if the channel has been closed.
 */
static ChannelStatus
read_status(Channel *channel)
{
	ChannelStatus status;
	bool closed;

	LWLockAcquire(&database->lock, LW_SHARED);
	closed = channel->closed;
	status = (ChannelStatus){channel->due.count > 0, channel->load.state == LOAD_FAILED,
							 channel->awaited_until, trouble_needs(channel)};
	LWLockRelease(&database->lock);
	if (closed)
		session_report_missing(NameStr(channel->name));
	return status;
}

/* Wait to become the channel's one reader.  Returns false if the deadline passes first. */
static bool
become_reader(Channel *channel, TimestampTz deadline)
{
	while (!session_try_read(channel))
	{
		(void) read_status(channel);
		if (!wait_on(&channel->queue.changed, deadline, LONG_MAX, WAIT_RECEIVE))
			return false;
	}
	return true;
}

/*
 * Wait for the decoder to apply the commands that have committed for this channel, so that new
 * subscriptions become due for a load.  "until" is the channel's awaited_until, which is cleared
 * unless a later commit has changed it.
 */
static void
await_commands(Channel *channel, TimestampTz until)
{
	(void) database_catch_up(until);
	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	if (channel->awaited_until == until)
		channel->awaited_until = 0;
	LWLockRelease(&database->lock);
}

/*
 * Bring into the queue the events that a caller would expect to find there already.  That means
 * waiting for the decoder to apply committed commands, and loading the
 * rows that are due.  If the queue has events to return, this waits only briefly.
 *
 * Returns LOAD_DONE unless a load could not be done, and should be tried again soon.
 */
static LoadOutcome
queue_pending_events(Channel *channel, const QueueCursor *cursor, TimestampTz deadline)
{
	ChannelStatus status = read_status(channel);
	TimestampTz now;
	bool busy;

	if (status.awaited_until == 0 && !status.rows_due && !status.load_failed)
		return LOAD_DONE;
	now = GetCurrentTimestamp();
	busy = cursor_has_events(&channel->queue, cursor);

	/*
	 * Begin no load while an earlier load's file of rows, its spool, is still being read.  That way
	 * a channel has only one spool on disk.
	 */
	if (busy && pg_atomic_read_u64(&channel->queue.spool_bytes) > 0)
		return LOAD_DONE;
	deadline = busy ? TimestampTzPlusMilliseconds(now, BUSY_PATIENCE_MS)
					: Max(deadline, TimestampTzPlusMilliseconds(now, DECODER_PATIENCE_MS));

	if (status.awaited_until != 0 && !busy)
		await_commands(channel, status.awaited_until);
	else if (status.load_failed)
		trouble_await_decoder(database_request_round(database), deadline);

	status = read_status(channel);
	if (status.load_failed)
		return LOAD_PUT_OFF;
	return status.rows_due ? load_due_rows(channel, deadline) : LOAD_DONE;
}

/*
 * Warn that the caller is waiting on a channel whose subscriptions its own open transaction has
 * changed.  The usual cause is a driver that opens a transaction unasked, and then no event ever
 * comes.
 */
static void
warn_of_open_transaction(void)
{
	ereport(WARNING,
			(errcode(ERRCODE_ACTIVE_SQL_TRANSACTION),
			 errmsg("waiting for events in the transaction that asked for them"),
			 errdetail("Changes to subscriptions take effect when their transaction commits."),
			 errhint("Commit before calling pushidx.receive(), or turn autocommit on.")));
}

/* Call await_first_rows(), if the channel has queries that it could concern. */
static bool
expects_query_rows(Channel *channel)
{
	bool coming = channel->refresh.unready > 0 || channel->refresh.lists[RUN_PACED].count > 0;

	/* The decoder sets "announcing" before it lowers "unready". */
	pg_read_barrier();
	if (!coming && !channel->refresh.announcing)
		return false;
	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	coming = await_first_rows(channel);
	LWLockRelease(&database->lock);
	return coming;
}

/*
 * Add up to "limit" events to the result, and move the cursor past them.  If there are none, wait
 * for some until the deadline.  Raises an error if a worker that the channel needs has stalled for
 * too long.
 */
static void
read_events(Channel *channel, QueueCursor *cursor, int limit, TimestampTz deadline, Reply *reply)
{
	TimestampTz worker_deadline = 0;
	TimestampTz rows_deadline = 0;

	for (bool first = true;; first = false)
	{
		LoadOutcome outcome = queue_pending_events(channel, cursor, deadline);
		TimestampTz until = deadline;
		long longest = LOAD_RETRY_MS;
		int64 count = cursor_read(&channel->queue, cursor, limit, emit_event, reply);
		bool rows_coming =
			!cursor_has_events(&channel->queue, cursor) && expects_query_rows(channel);

		if (count > 0)
			return;
		if (cursor_has_events(&channel->queue, cursor))
			continue;
		if (first && session_awaits_commit(channel) && GetCurrentTimestamp() < deadline)
			warn_of_open_transaction();
		trouble_raise(read_status(channel).needs);

		/* Even a call with no timeout waits a while for a query's first rows. */
		if (rows_coming && rows_deadline == 0)
			rows_deadline = await_paced_until() + (int64) DECODER_PATIENCE_MS * 1000;
		if (rows_coming)
			until = Max(deadline, rows_deadline);

		/* Likewise for a sandbox worker. */
		if (outcome == LOAD_NO_WORKER)
		{
			if (worker_deadline == 0)
				worker_deadline =
					TimestampTzPlusMilliseconds(GetCurrentTimestamp(), DECODER_PATIENCE_MS);
			until = Max(deadline, worker_deadline);
			longest = POOL_RETRY_MS;
		}

		/*
		 * A load that was put off may have slept on another condition variable.  wait_on() would
		 * then only start listening and return at once, every time, so prepare to sleep here.
		 */
		if (outcome != LOAD_DONE)
			ConditionVariablePrepareToSleep(&channel->queue.changed);
		else
			longest = trouble_delay();
		if (!wait_on(&channel->queue.changed, until, longest, WAIT_RECEIVE))
			return;
	}
}

/*
 * receive() for a channel that is not durable.
 *
 * Without "after", reading goes on from the session's cursor, and the commit consumes the events
 * that are returned.  With "after", reading starts after the event with that sequence number, and
 * the commit consumes only the events up to that number.
 */
static void
receive_from_memory(Channel *channel, int limit, TimestampTz deadline, const int64 *after,
					Reply *reply)
{
	QueueCursor start;
	QueueCursor end;

	/* A durable channel was created under this name just now.  Only workers may read its queue. */
	if (channel_is_durable(channel))
		session_report_missing(NameStr(channel->name));
	if (!become_reader(channel, deadline))
		return;
	end = start = after != NULL ? cursor_after(&channel->queue, *after) : session_cursor(channel);
	read_events(channel, &end, limit, deadline, reply);
	session_set_cursor(channel, after != NULL ? &start : &end);
}

/* receive(channel, max_events, timeout, after) */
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
	reply.row_context = CHILD_CONTEXT("pushidx event");

	if ((durable = receive_durable_find(arg_string(fcinfo, 0))) != NULL)
		receive_durable(durable, PG_GETARG_INT32(1), deadline, after, emit_stored_event, &reply);
	else
		receive_from_memory(session_open_to_read(arg_string(fcinfo, 0)), PG_GETARG_INT32(1),
							deadline, after, &reply);
	ConditionVariableCancelSleep();
	MemoryContextDelete(reply.row_context);
	return (Datum) 0;
}
