/*
 * loader.c
 *	  The loader, which loads the rows of durable channels' subscriptions.
 *
 * This is the worker of JOB_LOAD.  A load can take long, so the channel writer does not do it.
 * While the loader works on a channel it is that channel's reader, and so stores its events too.
 */
#include "postgres.h"

#include "replication/origin.h"

#include "base/fault.h"
#include "base/settings.h"
#include "base/wait.h"
#include "live/channel/await.h"
#include "live/channel/session.h"
#include "live/load/load.h"
#include "live/sandbox/sandbox.h"
#include "live/store/persist.h"
#include "live/store/worker_xact.h"
#include "live/subscription/enter.h"
#include "worker/loader.h"

/* How long the channel writer keeps off a channel that the loader is waiting to read. */
#define TURN_MS 1000

/*
 * Return how many of a channel's subscriptions are waiting for a load.  If there are any and
 * "pinned" is not NULL, this also pins the channel, returns it there, and asks the channel writer
 * to keep off it.
 */
static int64
count_due(int64 id, Channel **pinned)
{
	Channel *channel;
	int64 count = 0;

	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	if ((channel = channel_find_durable(id)) != NULL && channel_awaits_loader(channel))
		count = channel->due.count;
	if (count > 0 && pinned != NULL)
	{
		session_pin(*pinned = channel);
		channel->durable.wanted_until = TimestampTzPlusMilliseconds(GetCurrentTimestamp(), TURN_MS);
	}
	LWLockRelease(&database->lock);
	return count;
}

/* Wait until the channel's present reader has finished, and take its place. */
static void
become_reader(Channel *channel)
{
	while (!session_try_read(channel))
		(void) ConditionVariableTimedSleep(&channel->queue.changed, TURN_MS,
										   compat_wait_event(WAIT_RECEIVE));
	ConditionVariableCancelSleep();
	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	channel->durable.wanted_until = 0;
	LWLockRelease(&database->lock);
}

/*
 * Record where a load ends among the channel's stored events.  A load is never discarded for its
 * own size, but if it takes the backlog past pushidx.durable_backlog, no other load follows until
 * the channel is being read.
 */
static void
note_load(int64 id, const PersistResult *stored)
{
	Channel *channel;

	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	if (stored->events > 0 && (channel = channel_find_durable(id)) != NULL)
	{
		DurableNotes *notes = &channel->durable;

		notes->loaded_bytes = stored->tail_bytes;
		notes->awaits_reader |=
			stored->tail_bytes - Max(notes->released_bytes, stored->discarded_bytes) >
			setting_bytes(setting_durable_backlog);
	}
	LWLockRelease(&database->lock);
}

/* Load and store the rows of one cut, in one transaction.  Returns false if nothing was loaded. */
static bool
load_some(int64 id)
{
	TimestampTz deadline = TimestampTzPlusMilliseconds(GetCurrentTimestamp(), DECODER_PATIENCE_MS);
	Channel *channel = NULL;
	PersistResult stored = {0};
	bool loaded = false;

	if (worker_xact_begin() && count_due(id, &channel) > 0)
	{
		become_reader(channel);
		if (channel->load.state != LOAD_IDLE)
			(void) database_catch_up(deadline);
		loaded = channel->load.state == LOAD_IDLE && load_due_rows(channel, deadline) == LOAD_DONE;
		stored = persist_channel(channel, channel->queue.backlog + 1);
		fault_point("stored");
	}
	worker_xact_commit();
	note_load(id, &stored);
	persist_announce(id, &stored);
	(void) job_request(JOB_WRITE);
	return loaded;
}

/* The channels that are waiting for the loader, as pointers to their int64 ids. */
static List *
list_channels(void)
{
	List *ids = NIL;

	LWLockAcquire(&database->lock, LW_SHARED);
	shared_list_foreach(pointer, channel_work_list(WORK_DUE))
	{
		Channel *channel = shmem_address(pointer);

		if (channel_awaits_loader(channel))
			ids = lappend(
				ids, memcpy(palloc(sizeof(int64)), &channel->options.durable_id, sizeof(int64)));
	}
	LWLockRelease(&database->lock);
	return ids;
}

/* One round of JOB_LOAD: load for every channel that is waiting. */
Outcome
loader_round(void)
{
	sandbox_isolate_process();
	replorigin_session_origin = DoNotReplicateId;
	foreach_ptr(const int64, listed, list_channels())
	{
		int64 id = *listed;
		int64 due = count_due(id, NULL);

		/* Go on while each load leaves fewer subscriptions waiting. */
		for (int64 before = PG_INT64_MAX; due > 0 && due < before && load_some(id);
			 due = count_due(id, NULL))
			before = due;
	}
	return list_channels() != NIL ? OUTCOME_RETRY : OUTCOME_DONE;
}
