/*
 * channel.c
 *	  Channels in shared memory, and a database's directory of them.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "common/int.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

#include "base/compat.h"
#include "live/channel/channel.h"
#include "shmem/job.h"

/*
 * A channel must never issue a seq that an earlier channel of the same name has issued, even though
 * a channel that is not durable leaves no trace after a restart.  So the first seq comes from the
 * clock, scaled to run faster than events can be read.  With this factor a seq is exact in a double
 * until 2071.
 */
#define SEQS_PER_MICROSECOND 4

/* Stands in for every list of a database that has no directory yet. */
static SharedList empty_list;

/* This database's directory, or NULL if it has never had a channel. */
static ChannelDirectory *
directory(void)
{
	return shmem_address(database->channels);
}

/* Returns a seq that is higher than any issued so far, on this server or another. */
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

/* Returns all channels of a database, closed ones too.  The caller holds that database's lock. */
SharedList *
channel_list(Database *db)
{
	Assert(LWLockHeldByMe(&db->lock));
	return DsaPointerIsValid(db->channels)
			   ? &((ChannelDirectory *) shmem_address(db->channels))->channels
			   : &empty_list;
}

SharedList *
channel_work_list(WorkList work_list)
{
	AssertLocked();
	return directory() != NULL ? &directory()->work_lists[work_list] : &empty_list;
}

/* Put the channel on a work list or take it off, unless nothing would change. */
void
channel_set_work_list(Channel *channel, WorkList work_list, bool on)
{
	AssertLockedExclusively();
	if (channel->on_work_list[work_list] == on)
		return;
	channel->on_work_list[work_list] = on;
	if (on)
		shared_list_push_tail(channel_work_list(work_list), channel->self);
	else
		shared_list_delete(channel_work_list(work_list), channel->self);

	/* A channel that was off this list had nothing to store, so it is stored up to now. */
	if (on && work_list == WORK_WRITE)
		channel->durable.stored_lsn =
			Max(channel->durable.stored_lsn, pg_atomic_read_u64(&database->published_lsn));
}

/* Returns the open channels of this name, including those whose creation is uncommitted. */
List *
channel_find(const char *name)
{
	List *channels = NIL;

	AssertLocked();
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

/* Returns the open durable channel with this id, or NULL if it is not in memory. */
Channel *
channel_find_durable(int64 id)
{
	AssertLocked();
	return directory() != NULL ? shmem_address(shared_map_get(&directory()->durables, id)) : NULL;
}

/* Returns the number of open durable channels, including those whose creation is uncommitted. */
int
channel_count_durable(void)
{
	return directory() != NULL ? directory()->durables.count : 0;
}

/*
 * Make sure that channel_find_idle() looks again when the channel, last used at "since", would
 * reach its idle timeout.
 */
static void
expect_idle(const Channel *channel, TimestampTz since)
{
	TimestampTz *next = &directory()->next_idle[channel_is_durable(channel)];
	TimestampTz at;

	if (channel->options.idle_timeout > 0 &&
		!pg_add_s64_overflow(since, channel->options.idle_timeout, &at))
		*next = Min(*next, at);
}

/*
 * Allocate a channel and enter it in the directory.  The name is NULL for a connection's own
 * channel.  The caller has checked the owner's share of memory with room_require(), if need be.
 */
Channel *
channel_make(const char *name, Oid owner, const ChannelOptions *options)
{
	TimestampTz now = GetCurrentTimestamp();
	dsa_pointer pointer;
	Channel *channel;

	AssertLockedExclusively();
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
	shared_list_init(&channel->settled, CHANNEL_LINK_OFFSET);
	for (RunList list = 0; list < RUN_NOWHERE; list++)
		shared_list_init(&channel->refresh.lists[list], CHANNEL_LINK_OFFSET);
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
		channel_set_work_list(channel, WORK_RULES,
							  channel_name_is_for_rule(NameStr(channel->name)));
	}
	expect_idle(channel, now);
	return channel;
}

/*
 * Close the channel, so that it can no longer be found, and wake its readers.  It is freed later.
 * For a durable channel, this also asks the channel writer to purge its rows.
 */
void
channel_close(Channel *channel)
{
	AssertLockedExclusively();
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

/*
 * Returns the channels, either the durable ones or the others, that have gone unread for longer
 * than their idle timeout.  Their timeouts start again, in case the caller leaves one open.
 */
List *
channel_find_idle(bool durable, TimestampTz now)
{
	List *idle = NIL;

	AssertLockedExclusively();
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

		/* A durable channel's queue is read by a worker, which does not count as use. */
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

/* Close the channels that have reached their idle timeout, except for durable ones. */
void
channel_close_idle(TimestampTz now)
{
	foreach_ptr(Channel, channel, channel_find_idle(false, now))
		channel_close(channel);
}

/* Free what is left of a load, and let the next one begin. */
void
channel_clear_load(Channel *channel)
{
	AssertLockedExclusively();
	shmem_free_bytes(&channel->load.plan);
	shmem_free_bytes(&channel->load.failures);
	spool_delete(&channel->load.spool);
	channel->load.state = LOAD_IDLE;

	/* A refresh cannot begin during a load, and may have been waiting for this one. */
	if (channel->refresh.pending_since[LANE_COMMON] != 0)
		database_wake_decoder();
}

/* Set ChannelRefresh.pending_since.  The channel is on the lane's work list unless that is zero. */
void
channel_set_pending(Channel *channel, Lane lane, uint64 since)
{
	channel->refresh.pending_since[lane] = since;
	channel_set_work_list(channel, WORK_REFRESH + lane, since != 0);
}

/* Free a closed channel that has no subscriptions left, with its queue and its spools. */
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

/* Free the directory of a database that has been dropped, once all its channels are freed. */
void
channel_free_directory(void)
{
	AssertLockedExclusively();
	if (directory() != NULL)
		shmem_free(ACCOUNT_SUBSCRIPTIONS, database->channels, sizeof(ChannelDirectory));
	database->channels = InvalidDsaPointer;
}

/*
 * Note that a committed transaction has consumed a durable channel's events up to this position;
 * see live/store/unread.h.  This raises no error, since it runs at commit.
 */
void
channel_note_consumed(Channel *channel, int64 position)
{
	UnreadNotes *notes = &channel->unread;

	AssertLockedExclusively();
	notes->consumed = Max(notes->consumed, position);
	if (notes->consumed >= notes->noted_until)
		shared_map_clear(&notes->last_events);
}
