/*
 * await.c
 *	  Waiting for the background workers to finish the work that the decoder has left on channels.
 *
 * Backends call these functions from SQL functions such as sync() and receive(), without
 * Database.lock.
 */
#include "postgres.h"

#include "base/settings.h"
#include "base/wait.h"
#include "live/channel/await.h"

#define STORE_INTERVAL_MS 10

/* True if the job (loading or writing) has been requested or may have work to do. */
static bool
has_work(Job job)
{
	bool found = job_is_due(job);

	LWLockAcquire(&database->lock, LW_SHARED);
	if (job == JOB_LOAD)
		shared_list_foreach(pointer, channel_work_list(WORK_DUE))
			found |= channel_awaits_loader(shmem_address(pointer));
	else
		found |= channel_count_durable() > 0;
	LWLockRelease(&database->lock);
	return found;
}

/* Request a round of the job, if it has any work, and wait for it.  Returns false on a timeout. */
static bool
await_job(Job job, TimestampTz deadline)
{
	return !has_work(job) || job_await(job, job_request(job), deadline);
}

/*
 * True if every durable channel has been stored up to the LSN.  Closed channels do not count, and
 * neither do those that the decoder has yet to take over.
 */
static bool
is_stored(XLogRecPtr lsn)
{
	bool stored = true;

	LWLockAcquire(&database->lock, LW_SHARED);
	shared_list_foreach(pointer, channel_work_list(WORK_WRITE))
	{
		const Channel *channel = shmem_address(pointer);

		if (channel_is_durable(channel) && !channel->closed && !channel->durable.parked)
			stored &= channel->durable.stored_lsn >= lsn;
	}
	LWLockRelease(&database->lock);
	return stored;
}

/*
 * Wait until all that has been published so far is stored.  Returns false at the deadline.
 *
 * One round of the channel writer may not be enough, since a round stores a limited number of
 * events and skips a channel that the loader is reading.
 */
static bool
await_stores(TimestampTz deadline)
{
	XLogRecPtr published = pg_atomic_read_u64(&database->published_lsn);

	while (await_job(JOB_WRITE, deadline))
	{
		if (is_stored(published))
			return true;
		ConditionVariablePrepareToSleep(&database->progress);
		(void) wait_on(&database->progress, deadline, STORE_INTERVAL_MS, WAIT_SYNC);
		ConditionVariableCancelSleep();
		if (GetCurrentTimestamp() >= deadline)
			break;
	}
	return false;
}

/* True if some channel still has queries that the lane's cut with this number could have run. */
static bool
has_refresh_before(Lane lane, uint64 cut)
{
	bool found = false;

	LWLockAcquire(&database->lock, LW_SHARED);
	shared_list_foreach(pointer, channel_work_list(WORK_REFRESH + lane))
	{
		const Channel *channel = shmem_address(pointer);

		if ((found = channel->refresh.pending_since[lane] <= cut && !channel->closed &&
					 !channel->durable.parked))
			break;
	}
	LWLockRelease(&database->lock);
	return found;
}

/* Wait until the queries that are due in a lane have been delivered.  False at the deadline. */
static bool
await_lane(Lane lane, TimestampTz deadline)
{
	uint64 cut;
	bool pending;

	LWLockAcquire(&database->lock, LW_SHARED);
	cut = database->cuts + 1;
	LWLockRelease(&database->lock);
	ConditionVariablePrepareToSleep(&database->progress);
	while ((pending = has_refresh_before(lane, cut)) && !database_status(database).suspended &&
		   wait_on(&database->progress, deadline, LONG_MAX, WAIT_SYNC))
		;
	ConditionVariableCancelSleep();
	return !pending;
}

/* The time at which to stop waiting for the paced lane, where runs can be long. */
TimestampTz
await_paced_until(void)
{
	return TimestampTzPlusMilliseconds(GetCurrentTimestamp(), 2 * (int64) setting_filter_timeout);
}

/*
 * Note that a reader has reached the end of a channel's events, so that queries which were waiting
 * for that can be run.  Returns true if a subscription's "ready" is on its way from a refresh.
 */
bool
await_first_rows(Channel *channel)
{
	ChannelRefresh *refresh = &channel->refresh;
	bool coming = false;

	AssertLockedExclusively();
	for (Lane lane = 0; lane < NUM_LANES; lane++)
	{
		if (channel_spare_list(channel, lane)->count > 0 && refresh->pending_since[lane] == 0)
		{
			channel_set_pending(channel, lane, database->cuts + 1);
			database_wake_decoder();
		}
		coming |= refresh->pending_since[lane] != 0;
	}
	refresh->wanted = coming;
	return coming && (refresh->unready > 0 || refresh->announcing);
}

/*
 * Wait for the loader, the refresher and the channel writer, in that order because
 * each can make work for the next.  Returns false at the deadline, with "late" set to the job that
 * had not finished.  Paced queries are waited for only briefly.
 */
bool
await_jobs(TimestampTz deadline, Job *late)
{
	TimestampTz paced_until;

	if (!await_job(*late = JOB_LOAD, deadline))
		return false;
	*late = JOB_REFRESH;
	if (!await_lane(LANE_COMMON, deadline))
		return false;
	paced_until = await_paced_until();
	(void) await_lane(LANE_PACED, Min(deadline, paced_until));
	*late = JOB_WRITE;
	return await_stores(deadline);
}
