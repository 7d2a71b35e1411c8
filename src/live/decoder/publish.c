/*
 * publish.c
 *	  Publishing a transaction's events, so that readers see all of them or none.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "base/compat.h"
#include "live/channel/await.h"
#include "live/decoder/backlog.h"
#include "live/decoder/control_event.h"
#include "live/decoder/publish.h"
#include "live/decoder/staging.h"

/*
 * Give a channel's staged events a boundary, if all its queries are current.  Otherwise the events
 * go out without one, and a refresh supplies it later.
 */
static void
end_transaction(Channel *channel, CommitPosition commit_pos)
{
	if (likely(channel_is_settled(channel)))
		staging_add_boundary(channel, commit_pos);
	else if (staging_lacks_boundary(channel))
		channel->refresh.boundary_owed = true;
}

/*
 * Show readers the staged events of each channel in staging_channels(), and call the workers that
 * now have work.  published_lsn advances only if backlog_release() has held no channel back.
 */
static void
publish_channels(CommitPosition commit_pos)
{
	bool call_writer = false;
	bool call_loader = false;

	foreach_ptr(Channel, channel, staging_channels())
	{
		bool news;

		end_transaction(channel, commit_pos);
		news = channel->queue.staged_events > 0;
		channel->overflowed = false;
		if (!backlog_release(channel, commit_pos))
			continue;
		queue_publish(&channel->queue);
		channel->touched = false;

		if (channel->options.notify && !channel_is_durable(channel) &&
			(news || channel->due.count > 0))
		{
			(void) request_raise(&channel->notify);
			call_writer = true;
		}

		/*
		 * This must follow publishing, or the channel writer might find the channel empty, and take
		 * it off the work list again.
		 */
		if (channel_is_durable(channel) || request_is_pending(&channel->notify))
		{
			LWLockAcquire(&database->lock, LW_EXCLUSIVE);
			channel_set_work_list(channel, WORK_WRITE, true);
			if (!channel->refresh.open)
				channel->refresh.cut = InvalidXLogRecPtr;
			LWLockRelease(&database->lock);
		}
		call_writer |= channel_is_durable(channel) && news;
		call_loader |= channel_awaits_loader(channel);
	}

	staging_forget_published();

	/*
	 * Advance published_lsn only after the events are visible.  If the channel writer reads that
	 * LSN and then finds a queue empty, it concludes that the channel is stored up to the LSN.
	 */
	pg_write_barrier();
	if (staging_channels() == NIL)
		pg_atomic_write_u64(&database->published_lsn, commit_pos.lsn);
	if (call_writer)
		(void) job_request(JOB_WRITE);
	if (call_loader)
		(void) job_request(JOB_LOAD);
}

/*
 * Publish all that the decoder has staged, control events last, and free the subscriptions that
 * have ended.  At a commit, backlog_release() may hold a durable channel's events back.  Unless it
 * does, a later decoder can resume from this position.  This allocates in the current memory
 * context.
 */
void
publish_all(CommitPosition commit_pos)
{
	bool any_control;

	AssertDecoder();
	AssertUnlocked();

	/* Stopping half way could free a subscription whose "end" was never published. */
	HOLD_INTERRUPTS();
	any_control = control_judge_failures();
	if (staging_channels() != NIL)
		database_begin_change();
	if (any_control)
	{
		foreach_ptr(Channel, channel, staging_channels())
			backlog_limit_controls(channel);
		control_stage(commit_pos);
	}
	publish_channels(commit_pos);
	control_finish();
	if (staging_channels() == NIL)
		database_finish_change();
	RESUME_INTERRUPTS();
}
