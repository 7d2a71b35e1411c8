/*
 * staging.c
 *	  Staging the events that no limit may refuse, and keeping the list of channels to publish.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "base/compat.h"
#include "live/decoder/staging.h"

/* The channels whose "touched" is set, in TopMemoryContext. */
static List *touched;

/* Have the next publish_all() look at a channel. */
void
staging_touch(Channel *channel)
{
	MemoryContext caller;

	AssertDecoder();
	if (channel->touched)
		return;
	caller = MemoryContextSwitchTo(TopMemoryContext);
	touched = lappend(touched, channel);
	MemoryContextSwitchTo(caller);
	channel->touched = true;
}

/* Stage a record that is only for the channel writer, and is never delivered. */
static void
stage_if_durable(Channel *channel, const Event *event)
{
	if (!channel_is_durable(channel))
		return;
	staging_touch(channel);
	queue_stage(&channel->queue, event);
}

/*
 * Stage a record for the channel writer, if the channel is durable.  "subject" is a subscription's
 * id or an XID, as the op requires, or zero for none.
 */
void
staging_add_record(Channel *channel, EventOp op, int64 subject, CommitPosition commit_pos)
{
	stage_if_durable(
		channel,
		&(Event){.op = op, .commit_pos = commit_pos, .nids = subject != 0, .ids = &subject});
}

/*
 * True if something has been staged that a boundary must follow.  A filter's state alone needs
 * none, so its record has a cause only if it follows something that does.
 */
bool
staging_lacks_boundary(Channel *channel)
{
	const EventRecord *last = queue_last_staged(&channel->queue);

	return last != NULL && !last->last_in_xact &&
		   (last->op != EVENT_RESOLVED || last->cause != CAUSE_NONE);
}

/* Have the channel writer store a filter's state, if the channel is durable. */
void
staging_add_state(Channel *channel, int64 subscription, const FilterState *state,
				  CommitPosition commit_pos)
{
	Event event = {EVENT_RESOLVED, staging_lacks_boundary(channel) ? CAUSE_BOUNDARY : CAUSE_NONE,
				   .commit_pos = commit_pos, .nids = 1, .ids = &subscription};

	event.texts[FIELD_DATA] = (EventText){(const char *) state, sizeof(FilterState)};
	stage_if_durable(channel, &event);
}

/*
 * Stage a control event.  No limit applies, since a reader that missed the event would silently
 * keep wrong rows.
 */
void
staging_add_control(Channel *channel, const Event *event)
{
	staging_touch(channel);
	queue_stage(&channel->queue, event);
	database_add_to_counter(&database->events, 1);
	channel->resets += event->op == EVENT_RESET;
}

/* Return the channels that are to be published.  The list is valid until they are. */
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

	foreach_ptr(Channel, channel, touched)
		if (channel->touched)
			list_nth_cell(touched, kept++)->ptr_value = channel;
	if (kept == 0)
		list_free(touched);
	touched = kept > 0 ? list_truncate(touched, kept) : NIL;
}

/*
 * Make the last staged record a boundary.  If events have gone out without one, and that record is
 * not one that a reader gets, add a "ready" to carry the boundary.
 */
void
staging_add_boundary(Channel *channel, CommitPosition commit_pos)
{
	if (unlikely(channel->refresh.boundary_owed))
	{
		const EventRecord *last = queue_last_staged(&channel->queue);

		if (last == NULL || !event_op_is_delivered(last->op))
			staging_add_control(channel,
								&(Event){EVENT_READY, CAUSE_BOUNDARY, .commit_pos = commit_pos});
		channel->refresh.boundary_owed = false;
	}
	queue_seal(&channel->queue);
}
