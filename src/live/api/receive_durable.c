/*
 * receive_durable.c
 *	  The part of the SQL function receive() that serves durable channels.
 *
 * This runs in a backend, or in a rule worker that reads its rule's channel.  The events come from
 * the channel's tables, where the channel writer and the loader have stored them.
 *
 * Consuming is an update of the channel's stored cursor, and so commits or rolls back with whatever
 * else the reader does.  Nothing in shared memory is pinned, so the transaction can also be
 * prepared.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/acl.h"

#include "base/fault.h"
#include "base/settings.h"
#include "base/wait.h"
#include "live/api/receive_durable.h"
#include "live/channel/await.h"
#include "live/channel/session.h"
#include "live/durable/recover.h"
#include "live/subscription/enter.h"
#include "live/subscription/trouble.h"

/*
 * Nothing signals the commit of the channel's previous reader, so the next reader polls this often.
 */
#define READER_POLL_MS 10

/*
 * A reader also polls this often for a drop, which may not be signalled if the channel is not in
 * shared memory.
 */
#define DROP_POLL_MS 1000

/*
 * Return the durable channel with this name, or NULL if there is none.  The name may be NULL.
 * Raises an error unless the current user has the privileges of the channel's owner.
 */
DurableChannel *
receive_durable_find(const char *name)
{
	int64 id = 0;
	List *found;

	if (name == NULL || (session_knows(name, &id) && id == 0) ||
		(found = durable_list(id, name)) == NIL)
		return NULL;
	if (!has_privs_of_role(GetUserId(), ((DurableChannel *) linitial(found))->owner))
		session_refuse_access(name);
	return linitial(found);
}

/*
 * Let the loader go on with a channel that was waiting for a reader, if the backlog after this
 * position is within pushidx.durable_backlog.  Without that test, a reader that takes only a little
 * each time would let load after load pile up.
 */
static void
allow_load(int64 id, DurablePosition position)
{
	DurableState state;
	Channel *channel;

	if (!durable_state(id, &state) ||
		state.tail.bytes - Max(position.bytes, state.discarded.bytes) >
			setting_bytes(setting_durable_backlog))
		return;
	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	if ((channel = channel_find_durable(id)) != NULL)
		channel->durable.awaits_reader = false;
	LWLockRelease(&database->lock);
	(void) job_request(JOB_LOAD);
}

/*
 * Record that the channel is being read from this position, or raise an error if it has been
 * dropped.  Returns true if events may be on their way to its tables.
 */
static bool
note_reader(const DurableChannel *stored, DurablePosition position)
{
	int64 id = stored->options.durable_id;
	Channel *channel;
	bool coming = true;
	bool awaited = false;

	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	if ((channel = channel_find_durable(id)) != NULL)
	{
		awaited = channel->durable.awaits_reader;
		channel->durable.last_read = GetCurrentTimestamp();
		coming = await_first_rows(channel) || channel->awaited_until > channel->durable.last_read ||
				 channel->due.count > 0 || channel->durable.parked || channel->queue.backlog > 0 ||
				 channel->reader != 0;
	}
	LWLockRelease(&database->lock);

	/* A dropped channel is purged in pieces, so what is left of its events must not be read. */
	if (channel == NULL && durable_list(id, NULL) == NIL)
		session_report_missing(stored->name);
	if (awaited)
		allow_load(id, position);
	return coming;
}

/*
 * Wait for the recovery worker, the decoder and the other workers to store the events that are on
 * their way.  Even a call with no timeout waits a while, but not past the time at which
 * trouble_raise() could report a stall.
 */
static void
await_events(int64 id, TimestampTz deadline)
{
	Channel *channel;
	TimestampTz awaited_until = 0;
	Job late;

	LWLockAcquire(&database->lock, LW_SHARED);
	if ((channel = channel_find_durable(id)) != NULL)
		awaited_until = channel->awaited_until;
	LWLockRelease(&database->lock);

	deadline =
		Max(deadline, TimestampTzPlusMilliseconds(GetCurrentTimestamp(), DECODER_PATIENCE_MS));
	deadline = Min(deadline, TimestampTzPlusMilliseconds(GetCurrentTimestamp(), trouble_delay()));
	if (!recover_await(deadline) || !database_catch_up(deadline) || !await_jobs(deadline, &late))
		return;

	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	if ((channel = channel_find_durable(id)) != NULL && channel->awaited_until == awaited_until)
		channel->awaited_until = 0;
	LWLockRelease(&database->lock);
}

/* Raise an error if a worker that the channel needs has stalled for too long. */
static void
report_trouble(int64 id)
{
	WorkersNeeded needs;

	LWLockAcquire(&database->lock, LW_SHARED);
	needs = trouble_needs(channel_find_durable(id));
	LWLockRelease(&database->lock);
	trouble_raise(needs);
}

/*
 * Become the channel's one reader, and pass up to "limit" events to the sink.  If there are none,
 * wait for some until the deadline.
 *
 * If "after" is NULL, reading starts at the stored cursor, and the events that are passed on are
 * consumed.  Otherwise reading starts after the event with that sequence number, and only the
 * events up to that number are consumed.
 */
void
receive_durable(const DurableChannel *channel, int limit, TimestampTz deadline, const int64 *after,
				RowSink sink, void *arg)
{
	int64 id = channel->options.durable_id;
	DurableState state;
	DurablePosition start;
	DurablePosition end;
	bool coming;

	PreventCommandIfReadOnly("pushidx.receive() on a durable channel");
	while (!durable_try_read(id))
		if (!wait_on(durable_reader_cv(id), deadline, READER_POLL_MS, WAIT_RECEIVE))
			return;

	if (!(after != NULL ? durable_state(id, &state) : durable_consumed(id, &state.consumed)))
		session_report_missing(channel->name);
	end = start = after != NULL ? durable_after(channel, &state, *after) : state.consumed;
	coming = note_reader(channel, start);
	while (durable_read(id, &end, limit, sink, arg) == 0)
	{
		report_trouble(id);
		if (coming)
			await_events(id, deadline);
		else if (!wait_on(durable_reader_cv(id), deadline, DROP_POLL_MS, WAIT_RECEIVE))
			break;
		coming = false;
		(void) note_reader(channel, start);
	}

	if (after != NULL)
		end = start;
	if (end.seq > state.consumed.seq)
	{
		durable_consume(id, end);
		fault_point("consume");
	}
}
