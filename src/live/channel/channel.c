/*
 * channel.c
 *	  Channels in shared memory, and a database's directory of them.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "common/int.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

#include "live/channel/channel.h"
#include "shmem/job.h"

/*
 * A name's seq must never restart, though nothing of a channel survives the server.
 * So it starts from the clock, running faster than events can be read; this keeps
 * it exact in a double until 2071.
 */
#define SEQS_PER_MICROSECOND 4

static SharedList none;

static ChannelDirectory *
directory(void)
{
	return shmem_address(database->channels);
}

int64
channel_fresh_seq(void)
{
	return GetCurrentTimestamp() * SEQS_PER_MICROSECOND;
}

uint64
channel_name_hash(const char *name)
{
	return hash_bytes_extended((const unsigned char *) name, strlen(name), 0);
}

static void
make_directory(void)
{
	database->channels = shmem_alloc0(ACCOUNT_SUBSCRIPTIONS, sizeof(ChannelDirectory));
	shared_list_init(&directory()->channels, offsetof(Channel, link));
	for (WorkList work_list = 0; work_list < NUM_WORK_LISTS; work_list++)
		shared_list_init(&directory()->work_lists[work_list],
						 offsetof(Channel, work_list_links) + work_list * sizeof(SharedLink));
}

/* Every channel of a database, closed ones too. */
SharedList *
channel_list(Database *db)
{
	return DsaPointerIsValid(db->channels)
			   ? &((ChannelDirectory *) shmem_address(db->channels))->channels
			   : &none;
}

SharedList *
channel_work_list(WorkList work_list)
{
	return directory() != NULL ? &directory()->work_lists[work_list] : &none;
}

void
channel_set_work_list(Channel *channel, WorkList work_list, bool on)
{
	if (channel->on_work_list[work_list] == on)
		return;
	channel->on_work_list[work_list] = on;
	if (on)
		shared_list_push_tail(channel_work_list(work_list), channel->self);
	else
		shared_list_delete(channel_work_list(work_list), channel->self);

	/* Until now it had nothing to store. */
	if (on && work_list == WORK_WRITE)
		channel->durable.stored_lsn =
			Max(channel->durable.stored_lsn, pg_atomic_read_u64(&database->published_lsn));
}

/* The open channels of this name, uncommitted ones included. */
List *
channel_find(const char *name)
{
	List *channels = NIL;

	if (directory() == NULL)
		return NIL;
	for (SharedMapEntry *entry = shared_map_find(&directory()->names, channel_name_hash(name));
		 entry != NULL; entry = shared_map_find_next(&directory()->names, entry))
	{
		Channel *channel = shmem_address(entry->value);

		if (strcmp(NameStr(channel->name), name) == 0)
			channels = lappend(channels, channel);
	}
	return channels;
}

Channel *
channel_find_durable(int64 id)
{
	return directory() != NULL ? shmem_address(shared_map_get(&directory()->durables, id)) : NULL;
}

/* Those that are open, uncommitted ones included. */
int
channel_count_durable(void)
{
	return directory() != NULL ? directory()->durables.count : 0;
}

/* Note the earliest time at which it can turn idle, if it was last in use at "since". */
static void
expect_idle(const Channel *channel, TimestampTz since)
{
	TimestampTz *next = &directory()->next_idle[channel_is_durable(channel)];
	TimestampTz at;

	if (channel->options.idle_timeout > 0 &&
		!pg_add_s64_overflow(since, channel->options.idle_timeout, &at))
		*next = Min(*next, at);
}

/* The name is NULL for a connection's own channel.  The caller sees to the owner's room. */
Channel *
channel_make(const char *name, Oid owner, const ChannelOptions *options)
{
	TimestampTz now = GetCurrentTimestamp();
	dsa_pointer pointer;
	Channel *channel;

	if (directory() == NULL)
		make_directory();
	if (name != NULL)
		shared_map_reserve(&directory()->names, 1);
	if (options->durable_id != 0)
		shared_map_reserve(&directory()->durables, 1);

	pointer = shmem_alloc0(ACCOUNT_SUBSCRIPTIONS, sizeof(Channel));
	channel = shmem_address(pointer);
	channel->self = pointer;
	channel->owner = owner;
	channel->options = *options;
	channel->last_read = channel->durable.last_read = now;
	request_init(&channel->notify);
	request_init(&channel->rule_pass);
	shared_list_init(&channel->due, CHANNEL_LINK_OFFSET);
	shared_list_init(&channel->stale, CHANNEL_LINK_OFFSET);
	shared_list_init(&channel->settled, CHANNEL_LINK_OFFSET);
	queue_init(&channel->queue,
			   name != NULL ? Max(channel_fresh_seq(), directory()->highest_seq + 1) : 0);

	shared_list_push_tail(&directory()->channels, pointer);
	if (name != NULL)
	{
		namestrcpy(&channel->name, name);
		shared_map_insert(&directory()->names, channel_name_hash(name), pointer);
	}
	if (channel_is_durable(channel))
	{
		shared_map_insert(&directory()->durables, options->durable_id, pointer);
		channel_set_work_list(
			channel, WORK_RULES,
			strncmp(NameStr(channel->name), RULE_CHANNEL_PREFIX, strlen(RULE_CHANNEL_PREFIX)) == 0);
	}
	expect_idle(channel, now);
	return channel;
}

void
channel_close(Channel *channel)
{
	if (channel->closed)
		return;
	channel->closed = true;
	channel_set_work_list(channel, WORK_CLOSED, true);
	if (channel_is_named(channel))
	{
		directory()->highest_seq = Max(directory()->highest_seq, channel->queue.issued_seq);
		shared_map_delete(&directory()->names, channel_name_hash(NameStr(channel->name)),
						  channel->self);
	}
	if (channel_is_durable(channel))
	{
		shared_map_delete(&directory()->durables, channel->options.durable_id, channel->self);
		ConditionVariableBroadcast(durable_reader_cv(channel->options.durable_id));
		database->purge_wanted = true;
		(void) job_request(JOB_WRITE);
	}
	ConditionVariableBroadcast(&channel->queue.changed);
}

/* Those of one kind that have been unread for too long.  One that stays gets its time afresh. */
List *
channel_find_idle(bool durable, TimestampTz now)
{
	List *idle = NIL;

	if (directory() == NULL || now <= directory()->next_idle[durable])
		return NIL;
	directory()->next_idle[durable] = DT_NOEND;
	shared_list_foreach(pointer, &directory()->channels)
	{
		Channel *channel = shmem_address(pointer);
		TimestampTz *last_read = durable ? &channel->durable.last_read : &channel->last_read;

		if (channel->closed || channel->options.idle_timeout == 0 ||
			channel_is_durable(channel) != durable)
			continue;

		/* The reader of a durable channel's queue is only a worker. */
		if (channel->maker != 0 || (channel->reader != 0 && !durable))
			*last_read = now;
		else if (now - *last_read > channel->options.idle_timeout)
		{
			idle = lappend(idle, channel);
			*last_read = now;
		}
		expect_idle(channel, *last_read);
	}
	return idle;
}

void
channel_close_idle(TimestampTz now)
{
	ListCell *cell;

	foreach(cell, channel_find_idle(false, now))
		channel_close(lfirst(cell));
}

/* Free what is left of a load, and let the next one begin. */
void
channel_clear_load(Channel *channel)
{
	shmem_free_bytes(&channel->load.order);
	shmem_free_bytes(&channel->load.failures);
	spool_delete(&channel->load.spool);
	channel->load.state = LOAD_IDLE;
}

void
channel_free(Channel *channel)
{
	Assert(channel->closed && channel_subscriptions(channel) == 0);
	channel_clear_load(channel);
	queue_destroy(&channel->queue);
	shared_map_clear(&channel->unread.last_events);
	for (WorkList work_list = 0; work_list < NUM_WORK_LISTS; work_list++)
		channel_set_work_list(channel, work_list, false);
	shared_list_delete(&directory()->channels, channel->self);
	shmem_free(ACCOUNT_SUBSCRIPTIONS, channel->self, sizeof(Channel));
}

/* For a database that has been dropped, after all its channels. */
void
channel_free_directory(void)
{
	if (directory() != NULL)
		shmem_free(ACCOUNT_SUBSCRIPTIONS, database->channels, sizeof(ChannelDirectory));
	database->channels = InvalidDsaPointer;
}

/* A commit has consumed a durable channel's events up to this position; see store/unread.h. */
void
channel_note_consumed(Channel *channel, int64 position)
{
	UnreadNotes *notes = &channel->unread;

	notes->consumed = Max(notes->consumed, position);
	if (notes->consumed >= notes->noted_until)
		shared_map_clear(&notes->last_events);
}
