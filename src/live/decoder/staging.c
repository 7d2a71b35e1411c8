/*
 * staging.c
 *	  The channels that the decoder has staged events on, and staging those that no limit refuses.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "live/decoder/staging.h"

static List *touched;

void
staging_touch(Channel *channel)
{
	MemoryContext caller;

	if (channel->touched)
		return;
	caller = MemoryContextSwitchTo(TopMemoryContext);
	touched = lappend(touched, channel);
	MemoryContextSwitchTo(caller);
	channel->touched = true;
}

static void
stage_for_applier(Channel *channel, const Event *event)
{
	if (!channel_is_durable(channel))
		return;
	staging_touch(channel);
	queue_stage(&channel->queue, event);
}

void
staging_add_record(Channel *channel, EventOp op, int64 subject, CommitPosition commit_pos)
{
	stage_for_applier(
		channel,
		&(Event){.op = op, .commit_pos = commit_pos, .nids = subject != 0, .ids = &subject});
}

void
staging_add_digest(Channel *channel, int64 subscription, uint64 digest, CommitPosition commit_pos)
{
	Event event = {.op = EVENT_RENEWED, .commit_pos = commit_pos, .nids = 1, .ids = &subscription};

	event.texts[FIELD_DATA] = (EventText){(const char *) &digest, sizeof(digest)};
	stage_for_applier(channel, &event);
}

/* A notice is never refused, or its subscription would go quietly wrong. */
void
staging_add_control(Channel *channel, const Event *event)
{
	staging_touch(channel);
	queue_stage(&channel->queue, event);
	database_tally(&database->events, 1);
	channel->resets += event->op == EVENT_RESET;
}

List *
staging_channels(void)
{
	return touched;
}

/* Forget the channels that have been published, and so are no longer marked as touched. */
void
staging_forget_published(void)
{
	int kept = 0;
	ListCell *cell;

	foreach(cell, touched)
		if (((Channel *) lfirst(cell))->touched)
			list_nth_cell(touched, kept++)->ptr_value = lfirst(cell);
	if (kept == 0)
		list_free(touched);
	touched = kept > 0 ? list_truncate(touched, kept) : NIL;
}
