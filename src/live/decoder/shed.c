/*
 * shed.c
 *	  The decoder's choice of whose events are discarded when the memory or the disk is full.
 *
 * A channel's "backlog" is its unread events.  A "survey" measures the backlog of every channel,
 * and the "heaviest" owner is the role whose channels' backlogs take the most bytes.
 */
#include "postgres.h"

#include "base/compat.h"
#include "live/decoder/overflow.h"
#include "live/decoder/shed.h"

/* Backlogs may keep 1/BACKLOG_DIVISOR of the memory, however much other things take. */
#define BACKLOG_DIVISOR 8

/*
 * A survey visits every channel, so surveys must be rare.  After one, we free 1/SURVEY_DIVISOR of
 * the memory more than is needed.  If nothing can be freed, we let the usage grow by that much
 * before the next survey.
 */
#define SURVEY_DIVISOR 64

/* What the events of one channel take, in memory or on disk. */
typedef struct ChannelUsage
{
	Database *db;
	Channel *channel; /* only that database's decoder may use it after the survey */
	Oid owner;
	int64 bytes;
	TimestampTz last_read; /* DT_NOEND while it is being read */
	bool discardable;
} ChannelUsage;

/* The channels of one owner. */
typedef struct OwnerUsage
{
	List *usages; /* ChannelUsages, the largest first */
	int64 bytes;
	int64 next_bytes; /* of the next heaviest owner */
} OwnerUsage;

/* The channel that needs room for one more event, or NULL, and the size of that event. */
typedef struct Need
{
	Channel *channel;
	int64 size;
} Need;

/* Sets "discardable", and "bytes", which stays zero if the channel does not count. */
typedef void (*Measure)(ChannelUsage *usage, Need need);

/* Measure a channel's events in memory, with the new event if that is for this channel. */
static void
measure_memory(ChannelUsage *usage, Need need)
{
	Channel *channel = usage->channel;

	/*
	 * A backlog that another decoder is about to discard still counts.  Otherwise its memory would
	 * be made up for a second time, at the expense of a lighter owner.
	 */
	usage->discardable = !channel_is_durable(channel) && usage->db->latch != NULL &&
						 (!channel->overflowed || usage->db != database);

	/*
	 * A backlog that cannot be discarded counts only if its owner is asking for room, so that this
	 * owner cannot push out the events of others.
	 */
	if (usage->discardable || (need.channel != NULL && need.channel->owner == channel->owner))
		usage->bytes = pg_atomic_read_u64(&channel->queue.row_bytes) +
					   Max(channel_surplus_controls(channel), 0) +
					   (channel == need.channel ? need.size : 0);
}

/* Measure a channel's spool files. */
static void
measure_spools(ChannelUsage *usage, Need need)
{
	Channel *channel = usage->channel;

	usage->discardable = !channel_is_durable(channel) && usage->db->latch != NULL &&
						 channel->load.state == LOAD_IDLE;
	usage->bytes = pg_atomic_read_u64(&channel->queue.spool_bytes);
}

/*
 * Append a ChannelUsage for each of a database's channels in which "measure" finds any bytes.  This
 * takes that database's lock.
 */
static List *
survey_database(List *usages, Database *db, Measure measure, Need need)
{
	LWLockAcquire(&db->lock, LW_SHARED);
	shared_list_foreach(pointer, channel_list(db))
	{
		Channel *channel = shmem_address(pointer);
		ChannelUsage usage = {db, channel, channel->owner, 0,
							  channel->reader != 0 ? DT_NOEND : channel->last_read};

		/* With this lock, a discard is seen either not at all or with its memory freed. */
		LWLockAcquire(&channel->queue.lock, LW_SHARED);
		measure(&usage, need);
		LWLockRelease(&channel->queue.lock);
		if (usage.bytes > 0)
			usages =
				lappend(usages, memcpy(palloc(sizeof(ChannelUsage)), &usage, sizeof(ChannelUsage)));
	}
	LWLockRelease(&db->lock);
	return usages;
}

/* List the ChannelUsages of all databases. */
static List *
survey(Measure measure, Need need)
{
	List *usages = NIL;

	AssertDecoder();
	AssertUnlocked();
	for (int i = 0; i < database_count(); i++)
		usages = survey_database(usages, database_at(i), measure, need);
	return usages;
}

/* Add up the bytes of a list of ChannelUsages. */
static int64
sum_bytes(List *usages, bool only_discardable)
{
	int64 sum = 0;

	foreach_ptr(ChannelUsage, usage, usages)
		if (!only_discardable || usage->discardable)
			sum += usage->bytes;
	return sum;
}

/* Order by owner, and then the largest first. */
static int
compare_usages(const ListCell *x, const ListCell *y)
{
	const ChannelUsage *a = lfirst(x);
	const ChannelUsage *b = lfirst(y);

	if (a->owner != b->owner)
		return a->owner < b->owner ? -1 : 1;
	return (a->bytes < b->bytes) - (a->bytes > b->bytes);
}

/* Return the channels of the owner who holds the most bytes.  This sorts the list. */
static OwnerUsage
find_heaviest(List *usages)
{
	OwnerUsage heaviest = {NIL};

	list_sort(usages, compare_usages);
	for (int next = 0; next < list_length(usages);)
	{
		Oid owner = ((ChannelUsage *) list_nth(usages, next))->owner;
		OwnerUsage total = {.next_bytes = heaviest.bytes};

		while (next < list_length(usages) &&
			   ((ChannelUsage *) list_nth(usages, next))->owner == owner)
			total.usages = lappend(total.usages, list_nth(usages, next++));
		total.bytes = sum_bytes(total.usages, false);
		if (total.bytes > heaviest.bytes)
			heaviest = total;
		else
			heaviest.next_bytes = Max(heaviest.next_bytes, total.bytes);
	}
	return heaviest;
}

/*
 * Overflow a channel of this database, and return true.  For a channel of another database, only
 * ask its decoder for a round of housekeeping, and return false.
 */
static bool
discard(const ChannelUsage *usage)
{
	if (usage->db == database)
		overflow_discard(usage->channel);
	else
		(void) database_request_round(usage->db);
	return usage->db == database;
}

/* By how many bytes the memory would exceed its limit with the new event; negative if it fits. */
static int64
shortfall(Need need)
{
	return shmem_excess() + (need.channel != NULL && !need.channel->overflowed ? need.size : 0);
}

/*
 * Discard the heaviest owner's largest backlogs, until there is room or another owner is the
 * heaviest.  Returns whether any were discarded in this database.  Frees the list.
 */
static bool
discard_backlogs(List *usages, Need need)
{
	OwnerUsage total = find_heaviest(usages);
	bool any = false;

	foreach_ptr(const ChannelUsage, usage, total.usages)
	{
		if (!usage->discardable)
			continue;
		if (!discard(usage))
			break;
		any = true;
		total.bytes -= usage->bytes;
		if (total.bytes < total.next_bytes || shortfall(need) < -shmem_limit() / SURVEY_DIVISOR)
			break;
	}
	list_free_deep(usages);
	return any;
}

/*
 * Like discard_backlogs(), but only if the backlogs have more than their share of the memory, and
 * no other decoder has made room during the survey.
 */
static bool
discard_beyond_share(List *usages, Need need)
{
	if (shortfall(need) > 0 && sum_bytes(usages, true) > shmem_limit() / BACKLOG_DIVISOR)
		return discard_backlogs(usages, need);
	list_free_deep(usages);
	return false;
}

/*
 * Free the memory that queues hold beyond their unread events.  Many channels that have been read
 * can hold more of it than a backlog does.
 */
static void
trim_queues(void)
{
	LWLockAcquire(&database->lock, LW_SHARED);
	shared_list_foreach(pointer, channel_list(database))
		queue_trim(&((Channel *) shmem_address(pointer))->queue);
	LWLockRelease(&database->lock);
}

/*
 * Try to bring the memory within its limit, with room for an event of this size on "channel", which
 * may itself be chosen for a discard.  "channel" is NULL if there is no such event.
 */
void
shed_memory(Channel *channel, int64 size)
{
	static int64 tolerated; /* the shortfall that the last survey could do nothing about */
	Need need = {channel, size};

	if (channel != NULL && shortfall(need) <= tolerated)
		return;
	tolerated = 0;
	if (shortfall(need) > 0)
		trim_queues();
	while (shortfall(need) > 0)
	{
		if (discard_beyond_share(survey(measure_memory, need), need))
			continue;

		/* If another decoder is slow to do its part, the backlogs here must not grow for ever. */
		if (shortfall(need) > shmem_limit() / BACKLOG_DIVISOR &&
			discard_beyond_share(survey_database(NIL, database, measure_memory, need), need))
			continue;
		tolerated = Max(shortfall(need), 0) + shmem_limit() / SURVEY_DIVISOR;
		break;
	}
}

/*
 * Discard backlogs because the operating system has refused memory for an event on this channel.
 * Returns whether any were discarded.
 */
bool
shed_for_system(Channel *channel, int64 size)
{
	Need need = {channel, size};

	return discard_backlogs(survey(measure_memory, need), need);
}

/*
 * Choose, among the heaviest owner's spools, those of the channel that has gone unread longest.
 * Returns NULL if there is no such channel.  Also returns NULL if the spools that are still being
 * written, plus "size", are clearly larger than that owner's, since their writers have limits of
 * their own.
 */
static const ChannelUsage *
choose_spool(List *usages, int64 size)
{
	OwnerUsage total = find_heaviest(usages);
	int64 incoming = shmem_usage(ACCOUNT_SPOOL) - sum_bytes(usages, false) + size;
	const ChannelUsage *stalest = NULL;

	foreach_ptr(const ChannelUsage, usage, total.usages)
		if (usage->discardable && (stalest == NULL || usage->last_read < stalest->last_read))
			stalest = usage;
	if (stalest == NULL || incoming > 0)
		return total.bytes >= incoming / 8 * 7 ? stalest : NULL;

	/* Spare the most recently read channel, since its reader would only load the rows again. */
	foreach_ptr(ChannelUsage, usage, usages)
		if (usage != stalest && usage->last_read >= stalest->last_read)
			return stalest;
	return NULL;
}

/* Try to bring the spools within their limit, with room for this many more bytes. */
void
shed_spools(int64 size)
{
	bool discarded = true;

	(void) spool_check_disk();
	while (discarded && shmem_usage(ACCOUNT_SPOOL) + size > spool_limit())
	{
		List *usages = survey(measure_spools, (Need){NULL});
		const ChannelUsage *chosen = choose_spool(usages, size);

		/* Another decoder may have made room during the survey. */
		discarded =
			chosen != NULL && shmem_usage(ACCOUNT_SPOOL) + size > spool_limit() && discard(chosen);
		list_free_deep(usages);
	}
}
