/*
 * publish.c
 *	  Publishing a transaction's events, so that readers see all of them or none.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "live/channel/await.h"
#include "live/decoder/backlog.h"
#include "live/decoder/control_event.h"
#include "live/decoder/publish.h"
#include "live/decoder/staging.h"

/* Only once its events are published, or the applier might find none and take it off again. */
static void
hand_to_applier(Channel *channel)
{
	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	channel_set_work_list(channel, WORK_WRITE, true);
	LWLockRelease(&database->lock);
}

static void
publish_channels(CommitPosition commit_pos)
{
	bool apply = false;
	bool load = false;
	ListCell *cell;

	foreach(cell, staging_channels())
	{
		Channel *channel = lfirst(cell);
		bool news = channel->queue.staged_events > 0;

		channel->overflowed = false;
		if (!backlog_release(channel, commit_pos))
			continue;
		queue_publish(&channel->queue);
		channel->touched = false;

		if (channel->options.notify && !channel_is_durable(channel) &&
			(news || channel->due.count > 0))
		{
			(void) request_raise(&channel->notify);
			apply = true;
		}
		if (channel_is_durable(channel) || request_is_pending(&channel->notify))
			hand_to_applier(channel);
		apply |= channel_is_durable(channel) && news;
		load |= channel_awaits_loader(channel);
	}

	staging_forget_published();

	/* The applier takes a channel that it then finds empty to be stored up to here. */
	pg_write_barrier();
	if (staging_channels() == NIL)
		pg_atomic_write_u64(&database->published_lsn, commit_pos.lsn);
	if (apply)
		(void) job_request(JOB_WRITE);
	if (load)
		(void) job_request(JOB_LOAD);
}

/*
 * Publish all that the decoder has staged, control events last, and free the subscriptions that are
 * over.  This allocates in the current memory context.
 */
void
publish_all(CommitPosition commit_pos)
{
	bool any_control;
	ListCell *cell;

	/* Stopping half way could free a subscription whose "end" was never published. */
	HOLD_INTERRUPTS();
	any_control = control_judge_failures();
	if (staging_channels() != NIL)
		database_begin_change();
	if (any_control)
	{
		foreach(cell, staging_channels())
			backlog_limit_controls(lfirst(cell));
		control_stage(commit_pos);
	}
	publish_channels(commit_pos);
	control_finish();
	if (staging_channels() == NIL)
		database_finish_change();
	RESUME_INTERRUPTS();
}
