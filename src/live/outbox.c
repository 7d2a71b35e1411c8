/*
 * outbox.c
 *	  The decoder's staging of one transaction's events, within the limits on memory.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "base/settings.h"
#include "channel/spill.h"
#include "live/outbox.h"
#include "live/settle.h"

/* While another database's decoder sheds its backlog, ours may overshoot by this share. */
#define OVERSHOOT_DIVISOR 8

/* Room for one subscription's part in a reset and a ready, beyond the channel's buffer. */
#define NOTICE_BYTES_PER_SUBSCRIPTION 32

/* A durable channel's events go to disk in files of at least this size. */
#define MIN_SPILL_BYTES (1024 * 1024)

static List *touched;

void
outbox_touch(Channel *channel)
{
	MemoryContext caller;

	if (channel->touched)
		return;
	caller = MemoryContextSwitchTo(TopMemoryContext);
	touched = lappend(touched, channel);
	MemoryContextSwitchTo(caller);
	channel->touched = true;
}

void
outbox_overflow(Channel *channel)
{
	outbox_touch(channel);
	database->torn = true;
	channel->overflowed = true;
	if (!channel_is_durable(channel))
		queue_discard(&channel->queue);
}

static int64
row_bytes(Channel *channel)
{
	return pg_atomic_read_u64(&channel->queue.row_bytes);
}

/* The pointer is of use only to that database's decoder. */
static Channel *
largest_backlog(Database *db, int64 *bytes)
{
	Channel *largest = NULL;

	*bytes = 0;
	LWLockAcquire(&db->lock, LW_SHARED);
	shared_list_foreach(pointer, channel_list(db))
	{
		Channel *channel = shmem_address(pointer);

		if (row_bytes(channel) > *bytes && !channel_is_durable(channel))
		{
			largest = channel;
			*bytes = row_bytes(channel);
		}
	}
	LWLockRelease(&db->lock);
	return largest;
}

/* If another database has a larger backlog, have its decoder shed that. */
static bool
delegate(int64 own_bytes)
{
	Database *victim = NULL;

	for (int i = 0; i < database_count(); i++)
	{
		Database *db = database_at(i);
		int64 bytes;

		if (db != database && db->latch != NULL && largest_backlog(db, &bytes) != NULL &&
			bytes > own_bytes)
		{
			victim = db;
			own_bytes = bytes;
		}
	}
	if (victim != NULL)
		(void) database_take_ticket(victim);
	return victim != NULL;
}

/* False if memory is still full, though this database has no rows left to discard. */
static bool
shed(void)
{
	while (shmem_excess() > 0)
	{
		int64 bytes;
		Channel *largest = largest_backlog(database, &bytes);

		if (delegate(bytes) &&
			shmem_excess() < setting_bytes(setting_max_memory) / OVERSHOOT_DIVISOR)
			break;
		if (largest == NULL)
			return false;
		outbox_overflow(largest);
	}
	return true;
}

/* The channel with a spool whose reader has been away longest. */
static Channel *
stalest_spool(void)
{
	Channel *stalest = NULL;

	LWLockAcquire(&database->lock, LW_SHARED);
	shared_list_foreach(pointer, channel_list(database))
	{
		Channel *channel = shmem_address(pointer);

		if (pg_atomic_read_u64(&channel->queue.spool_bytes) > 0 &&
			channel->load.state == LOAD_IDLE && !channel_is_durable(channel) &&
			(stalest == NULL || channel->last_read < stalest->last_read))
			stalest = channel;
	}
	LWLockRelease(&database->lock);
	return stalest;
}

void
outbox_shed(void)
{
	Channel *channel;

	(void) shed();

	/* A spool that is alone stays, even if its "ready" has tipped it over the limit. */
	while (shmem_usage(ACCOUNT_SPOOL) > setting_bytes(setting_max_spool) &&
		   (channel = stalest_spool()) != NULL &&
		   (int64) pg_atomic_read_u64(&channel->queue.spool_bytes) < shmem_usage(ACCOUNT_SPOOL))
		outbox_overflow(channel);
}

/* Is the applier so far behind that this durable channel's events belong on disk? */
static bool
is_crowded(Channel *channel)
{
	return row_bytes(channel) + (int64) pg_atomic_read_u64(&channel->queue.notice_bytes) >
			   setting_bytes(setting_channel_buffer) ||
		   shmem_excess() > 0;
}

static bool
has_spill_room(const Channel *channel)
{
	return shmem_usage(ACCOUNT_SPOOL) + channel->queue.staged_bytes <
		   setting_bytes(setting_max_spool);
}

static bool
is_worth_spilling(const Channel *channel)
{
	return channel->queue.staged_bytes >=
		   Max(MIN_SPILL_BYTES, setting_bytes(setting_channel_buffer) / 4);
}

static void
make_durable_room(Channel *channel, const Event *event)
{
	DurableNotes *notes = &channel->durable;
	int64 backlog =
		notes->stored_bytes - Max(notes->released_bytes, notes->loaded_bytes) + row_bytes(channel);

	if (backlog + (int64) event_size(event) > setting_bytes(setting_durable_backlog))
	{
		outbox_overflow(channel);
		outbox_stage_record(channel, EVENT_DISCARD, 0, event->moment);
		LWLockAcquire(&database->lock, LW_EXCLUSIVE);
		notes->awaits_reader = true;
		LWLockRelease(&database->lock);
	}
	else if (is_crowded(channel) && !has_spill_room(channel))
		outbox_overflow(channel);
	else if (is_worth_spilling(channel) && is_crowded(channel))
		spill_staged(&channel->queue);
}

static void
stage_for_applier(Channel *channel, const Event *event)
{
	if (!channel_is_durable(channel))
		return;
	outbox_touch(channel);
	queue_stage(&channel->queue, event);
}

void
outbox_stage_record(Channel *channel, EventOp op, int64 subject, Moment moment)
{
	stage_for_applier(channel,
					  &(Event){.op = op, .moment = moment, .nids = subject != 0, .ids = &subject});
}

void
outbox_stage_digest(Channel *channel, int64 subscription, uint64 digest, Moment moment)
{
	Event event = {.op = EVENT_RENEWED, .moment = moment, .nids = 1, .ids = &subscription};

	event.texts[FIELD_DATA] = (EventText){(const char *) &digest, sizeof(digest)};
	stage_for_applier(channel, &event);
}

void
outbox_stage_row(Channel *channel, const Event *event)
{
	if (!channel->overflowed && channel_is_durable(channel))
		make_durable_room(channel, event);
	else if (!channel->overflowed && (row_bytes(channel) + (int64) event_size(event) >
										  setting_bytes(setting_channel_buffer) ||
									  !shed()))
		outbox_overflow(channel);
	if (channel->overflowed)
		return;
	outbox_touch(channel);
	queue_stage(&channel->queue, event);
	database_tally(&database->events, 1);
}

/* A notice is never refused, or its subscription would go quietly wrong. */
void
outbox_stage_notice(Channel *channel, const Event *event)
{
	outbox_touch(channel);
	queue_stage(&channel->queue, event);
	database_tally(&database->events, 1);
	channel->resets += event->op == EVENT_RESET;
}

void
outbox_limit_notices(Channel *channel)
{
	if (!channel_is_durable(channel) &&
		(int64) pg_atomic_read_u64(&channel->queue.notice_bytes) >
			setting_bytes(setting_channel_buffer) +
				channel_subscriptions(channel) * NOTICE_BYTES_PER_SUBSCRIPTION)
		outbox_overflow(channel);
}

List *
outbox_channels(void)
{
	return touched;
}

/* False if its events are to stay staged, until they are enough for a file. */
static bool
release(Channel *channel, Moment moment)
{
	if (!channel_is_durable(channel) || !is_crowded(channel) || !has_spill_room(channel))
		return true;
	queue_seal(&channel->queue);
	if (FullTransactionIdIsValid(moment.xid) && !is_worth_spilling(channel))
		return false;
	spill_staged(&channel->queue);
	return true;
}

/* Only once its events are published, or the applier might find none and take it off again. */
static void
hand_to_applier(Channel *channel)
{
	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	channel_set_agenda(channel, AGENDA_APPLY, true);
	LWLockRelease(&database->lock);
}

void
outbox_publish(Moment moment)
{
	int held = 0;
	bool apply = false;
	bool load = false;
	ListCell *cell;

	foreach(cell, touched)
	{
		Channel *channel = lfirst(cell);
		bool news = channel->queue.staged_events > 0;

		channel->overflowed = false;
		if (!release(channel, moment))
		{
			list_nth_cell(touched, held++)->ptr_value = channel;
			continue;
		}
		queue_publish(&channel->queue);
		channel->touched = false;

		if (channel->options.notify && !channel_is_durable(channel) &&
			(news || channel->due.count > 0))
		{
			channel->rings++;
			apply = true;
		}
		if (channel_is_durable(channel) || channel->rings != channel->rung)
			hand_to_applier(channel);
		apply |= channel_is_durable(channel) && news;
		load |= channel_awaits_loader(channel);
	}

	if (held == 0)
		list_free(touched);
	touched = held > 0 ? list_truncate(touched, held) : NIL;

	/* The applier takes a channel that it then finds empty to be stored up to here. */
	pg_write_barrier();
	if (touched == NIL)
		pg_atomic_write_u64(&database->published_lsn, moment.lsn);
	if (apply)
		(void) job_demand(JOB_APPLY);
	if (load)
		(void) job_demand(JOB_LOAD);
}
