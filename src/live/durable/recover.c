/*
 * recover.c
 *	  Asking the recovery worker to bring stored channels back to shared memory, and waiting for it.
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "commands/trigger.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/timestamp.h"

#include "base/epoch.h"
#include "live/channel/session.h"
#include "live/durable/recover.h"
#include "live/store/durable.h"
#include "live/subscription/enter.h"

#define RESTORE_PATIENCE_MS 60000

/* What this transaction's commit calls for. */
static bool restorer_wanted;
static bool channels_brought;

PG_FUNCTION_INFO_V1(pushidx_notice_restore);

static bool
can_restore(void)
{
	return shmem_is_preloaded() && wal_level >= WAL_LEVEL_LOGICAL && !IsBinaryUpgrade;
}

bool
recover_has_run(void)
{
	return request_is_complete(&database->jobs[JOB_RECOVER].request, 1);
}

/* The trigger that tells of a dump made by 0.1.0. */
Datum
pushidx_notice_restore(PG_FUNCTION_ARGS)
{
	if (!CALLED_AS_TRIGGER(fcinfo))
		elog(ERROR, "not fired by trigger manager");
	if (can_restore())
	{
		recover_after_commit(true);
		database->restoring_pid = MyProcPid;

		/* A row that channels long gone have left would say that this is no restore. */
		if (channel_count_durable() == 0)
			(void) stored_delete_all(STORED_PROGRESS, NULL, 0, PG_INT64_MAX);
	}
	return PointerGetDatum(NULL);
}

void
recover_after_commit(bool brings_channels)
{
	if (!can_restore())
		return;
	live_enter();
	restorer_wanted = true;
	channels_brought |= brings_channels;
}

void
recover_end_transaction(bool committed)
{
	if (restorer_wanted && committed)
	{
		uint64 request = job_request(JOB_RECOVER);

		SpinLockAcquire(&database->mutex);
		if (channels_brought)
			database->recover_needed = Max(database->recover_needed, request);
		SpinLockRelease(&database->mutex);
	}
	restorer_wanted = channels_brought = false;
}

bool
recover_is_done(void)
{
	return request_is_complete(&database->jobs[JOB_RECOVER].request,
							   Max(database->recover_needed, 1));
}

void
recover_reconsider(void)
{
	static uint64 epoch_seen;
	bool changed =
		(database->any_dormant || job_is_due(JOB_RECOVER)) && epoch_seen != epoch_current();

	if (changed)
	{
		epoch_seen = epoch_current();
		database->catalog_changed_at = GetCurrentTimestamp();
	}
	if (changed || database->recover_unfinished)
		(void) job_request(JOB_RECOVER);
}

bool
recover_is_due(void)
{
	Request *request = &database->jobs[JOB_RECOVER].request;

	if (request_latest(request) == 0)
	{
		if (durable_any_exist())
			(void) job_request(JOB_RECOVER);
		else if (request_raise_first(request))
			job_complete(JOB_RECOVER, 1);
	}
	return job_is_due(JOB_RECOVER);
}

bool
recover_await(TimestampTz deadline)
{
	if (RecoveryInProgress() || wal_level < WAL_LEVEL_LOGICAL)
		return true;
	recover_reconsider();
	if (!recover_is_due())
		return true;

	/* The session that did the restore would not ask before it had finished. */
	if (database->restoring_pid == MyProcPid)
		database->restoring_pid = 0;
	return job_await(JOB_RECOVER, request_latest(&database->jobs[JOB_RECOVER].request), deadline);
}

void
recover_await_briefly(void)
{
	if (!recover_is_done() || job_is_due(JOB_RECOVER))
		(void) recover_await(
			TimestampTzPlusMilliseconds(GetCurrentTimestamp(), DECODER_PATIENCE_MS));
}

void
recover_require(void)
{
	if (!recover_is_done() &&
		!recover_await(TimestampTzPlusMilliseconds(GetCurrentTimestamp(), RESTORE_PATIENCE_MS)))
		ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
						errmsg("durable channels have not been restored to memory yet"),
						errhint("See pushidx.workers and pushidx.check_setup().")));
}

bool
recover_has_channel(int64 id)
{
	Channel *channel;
	bool restored;

	LWLockAcquire(&database->lock, LW_SHARED);
	restored = (channel = channel_find_durable(id)) != NULL && channel->maker != RESTORER;
	LWLockRelease(&database->lock);
	return restored;
}

/* Give the restorer another try at a channel that it has had to leave. */
static void
require_channel(const DurableChannel *stored)
{
	int64 id = stored->options.durable_id;

	if (recover_has_channel(id))
		return;
	(void) recover_await(TimestampTzPlusMilliseconds(GetCurrentTimestamp(), RESTORE_PATIENCE_MS));
	if (!recover_has_channel(id))
		ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
						errmsg("channel \"%s\" has not been restored to memory yet", stored->name),
						errhint("See pushidx.check_setup().  One of its tables may be locked.")));
}

void
recover_require_for(const char *name)
{
	List *found;
	int64 id;

	if (name == NULL || (recover_is_done() && !database->recover_unfinished) ||
		RecoveryInProgress() || (found = durable_list(0, name)) == NIL)
		return;
	recover_require();
	if (!session_knows(name, &id))
		require_channel(linitial(found));
}

void
recover_require_subscription(int64 id)
{
	ListCell *cell;

	recover_require();
	foreach(cell, database->recover_unfinished ? durable_list(0, NULL) : NIL)
	{
		const DurableChannel *stored = lfirst(cell);

		/* Anybody can store any id in a channel whose restore they leave unfinished. */
		if (has_privs_of_role(GetUserId(), stored->owner) &&
			stored_exists(STORED_SUBSCRIPTIONS, (int64[]){stored->options.durable_id, id}, 2))
			require_channel(stored);
	}
}
