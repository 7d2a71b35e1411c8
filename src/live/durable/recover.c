/*
 * recover.c
 *	  Asking the recovery worker to bring stored channels back to shared memory, and waiting for it.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "commands/trigger.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/timestamp.h"

#include "base/compat.h"
#include "base/epoch.h"
#include "live/channel/session.h"
#include "live/durable/recover.h"
#include "live/durable/update.h"
#include "live/store/durable.h"
#include "live/subscription/enter.h"

/* How long a session waits for a channel that it needs, before it raises an error. */
#define RECOVER_PATIENCE_MS 60000

/* If this transaction commits, is it to request a round, and does it bring channels to recover? */
static bool worker_wanted;
static bool channels_brought;

PG_FUNCTION_INFO_V1(pushidx_notice_restore);

/* False if this server could not run the recovery worker, or must not, as during pg_upgrade. */
static bool
can_recover(void)
{
	return shmem_is_preloaded() && wal_level >= WAL_LEVEL_LOGICAL && !IsBinaryUpgrade;
}

/*
 * True if the recovery worker has finished a round, or none was needed.  Until then, the decoder
 * must not read from a slot that was kept for durable channels.
 */
bool
recover_has_run(void)
{
	return request_is_complete(&database->jobs[JOB_RECOVER].request, 1);
}

/*
 * The trigger on durable_channels, which fires when a dump made by 0.1.0 is restored.  Such a dump
 * copies rows straight into the tables.
 */
Datum
pushidx_notice_restore(PG_FUNCTION_ARGS)
{
	if (!CALLED_AS_TRIGGER(fcinfo))
		elog(ERROR, "not fired by trigger manager");
	if (OidIsValid(stored_relid(STORED_UPDATES)))
		update_note_old_dump();
	if (can_recover())
	{
		recover_after_commit(true);
		database->restoring_pid = MyProcPid;

		/*
		 * A row of durable_progress that was left by channels dropped long ago would suggest that
		 * this is no restore.
		 */
		if (channel_count_durable() == 0)
			(void) stored_delete_all(STORED_PROGRESS, NULL, 0, PG_INT64_MAX);
	}
	return PointerGetDatum(NULL);
}

/*
 * Request a round of recovery when this transaction commits.  If the transaction brings channels,
 * recover_is_done() will be false until that round has finished.
 */
void
recover_after_commit(bool brings_channels)
{
	if (!can_recover())
		return;
	live_enter();
	worker_wanted = true;
	channels_brought |= brings_channels;
}

/* At the end of a transaction, make the request that recover_after_commit() has put off. */
void
recover_end_transaction(bool committed)
{
	if (worker_wanted && committed)
	{
		uint64 request = job_request(JOB_RECOVER);

		SpinLockAcquire(&database->mutex);
		if (channels_brought)
			database->recover_needed = Max(database->recover_needed, request);
		SpinLockRelease(&database->mutex);
	}
	worker_wanted = channels_brought = false;
}

/*
 * True if the recovery worker has had its round for every stored channel.  It may have had to leave
 * some for later, and then Database.recover_unfinished is set.  Such a channel stays hidden, and
 * keeps the replication slot from advancing if the channel can be resumed from the WAL.
 */
bool
recover_is_done(void)
{
	return request_is_complete(&database->jobs[JOB_RECOVER].request,
							   Max(database->recover_needed, 1));
}

/*
 * Request another round if the last one left channels for later, or if the catalog has changed
 * while a dump's dormant subscriptions may be waiting for that.
 */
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

/*
 * True if a round of recovery has been requested and has not finished.  The first call after a
 * start requests one if there are durable channels, and otherwise marks recovery as done.
 */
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

/* Wait for the recovery worker, if it has anything to do.  Returns false if it did not finish. */
bool
recover_await(TimestampTz deadline)
{
	if (RecoveryInProgress() || wal_level < WAL_LEVEL_LOGICAL)
		return true;
	recover_reconsider();
	if (!recover_is_due())
		return true;

	/* If this session was running a restore, its asking for channels shows that it has finished. */
	if (database->restoring_pid == MyProcPid)
		database->restoring_pid = 0;
	return job_await(JOB_RECOVER, request_latest(&database->jobs[JOB_RECOVER].request), deadline);
}

/* Wait a little for the recovery worker, for callers that can do with an incomplete picture. */
void
recover_await_briefly(void)
{
	if (!recover_is_done() || job_is_due(JOB_RECOVER))
		(void) recover_await(
			TimestampTzPlusMilliseconds(GetCurrentTimestamp(), DECODER_PATIENCE_MS));
}

/* Wait until recover_is_done(), and raise an error if that takes too long. */
void
recover_require(void)
{
	if (!recover_is_done() &&
		!recover_await(TimestampTzPlusMilliseconds(GetCurrentTimestamp(), RECOVER_PATIENCE_MS)))
		ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
						errmsg("durable channels have not been restored to memory yet"),
						errhint("See pushidx.workers and pushidx.check_setup().")));
}

/* True if the durable channel is in memory, and no longer hidden by the recovery worker. */
bool
recover_has_channel(int64 id)
{
	Channel *channel;
	bool recovered;

	LWLockAcquire(&database->lock, LW_SHARED);
	recovered = (channel = channel_find_durable(id)) != NULL && channel->maker != MAKER_RECOVERY;
	LWLockRelease(&database->lock);
	return recovered;
}

/* Raise an error unless the channel is in memory, after letting the recovery worker try again. */
static void
require_channel(const DurableChannel *stored)
{
	int64 id = stored->options.durable_id;

	if (recover_has_channel(id))
		return;
	(void) recover_await(TimestampTzPlusMilliseconds(GetCurrentTimestamp(), RECOVER_PATIENCE_MS));
	if (!recover_has_channel(id))
		ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
						errmsg("channel \"%s\" has not been restored to memory yet", stored->name),
						errhint("See pushidx.check_setup().  One of its tables may be locked.")));
}

/*
 * If a stored channel has this name, wait until it is in memory, or raise an error.  The name may
 * be NULL.
 */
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

/*
 * Wait until any stored channel of the current user's that has this subscription is in memory, or
 * raise an error.  Call this before concluding that the subscription does not exist.
 */
void
recover_require_subscription(int64 id)
{
	recover_require();
	foreach_ptr(const DurableChannel, stored,
				database->recover_unfinished ? durable_list(0, NULL) : NIL)
	{
		/* Ignore others' channels, since anybody can put any id in a restore and not finish it. */
		if (has_privs_of_role(GetUserId(), stored->owner) &&
			stored_exists(STORED_SUBSCRIPTIONS, (int64[]){stored->options.durable_id, id}, 2))
			require_channel(stored);
	}
}
