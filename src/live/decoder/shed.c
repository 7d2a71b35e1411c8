/*
 * shed.c
 *	  The decoder's choice of whose events are discarded when the memory or the disk is full.
 */
#include "postgres.h"

#include "live/decoder/overflow.h"
#include "live/decoder/shed.h"

/* Backlogs keep this share of the memory, however much of it is taken by other things. */
#define BACKLOG_DIVISOR 8

/* A survey visits every channel, so it frees, or else tolerates, this share beyond the need. */
#define SURVEY_DIVISOR 64

/* The events of one channel, in memory or on disk. */
typedef struct Holding
{
	Database *db;
	Channel *channel; /* of use only to that database's decoder */
	Oid owner;
	int64 bytes;
	TimestampTz last_read;
	bool discardable;
} Holding;

/* All that one owner holds. */
typedef struct Estate
{
	List *holdings;
	int64 bytes;
	int64 next_bytes; /* of the next heaviest owner */
} Estate;

/* The channel that needs room for one more event. */
typedef struct Claim
{
	Channel *channel;
	int64 size;
} Claim;

/* Fills in the bytes, which stay zero if the channel does not count, and whether they can go. */
typedef void (*Measure)(Holding *holding, Claim claim);

static void
measure_memory(Holding *holding, Claim claim)
{
	Channel *channel = holding->channel;

	holding->discardable =
		!channel_is_durable(channel) && holding->db->latch != NULL && !channel->overflowed;

	/* What cannot be discarded counts only to keep its owner from displacing others. */
	if (holding->discardable || (claim.channel != NULL && claim.channel->owner == channel->owner))
		holding->bytes = pg_atomic_read_u64(&channel->queue.row_bytes) +
						 Max(channel_surplus_controls(channel), 0) +
						 (channel == claim.channel ? claim.size : 0);
}

static void
measure_spools(Holding *holding, Claim claim)
{
	Channel *channel = holding->channel;

	holding->discardable = !channel_is_durable(channel) && holding->db->latch != NULL &&
						   channel->load.state == LOAD_IDLE;
	holding->bytes = pg_atomic_read_u64(&channel->queue.spool_bytes);
}

/* Add the Holdings of a database's channels to a list. */
static List *
survey_database(List *holdings, Database *db, Measure measure, Claim claim)
{
	LWLockAcquire(&db->lock, LW_SHARED);
	shared_list_foreach(pointer, channel_list(db))
	{
		Channel *channel = shmem_address(pointer);
		Holding holding = {db, channel, channel->owner, 0,
						   channel->reader != 0 ? DT_NOEND : channel->last_read};

		measure(&holding, claim);
		if (holding.bytes > 0)
			holdings =
				lappend(holdings, memcpy(palloc(sizeof(Holding)), &holding, sizeof(Holding)));
	}
	LWLockRelease(&db->lock);
	return holdings;
}

static List *
survey(Measure measure, Claim claim)
{
	List *holdings = NIL;

	for (int i = 0; i < database_count(); i++)
		holdings = survey_database(holdings, database_at(i), measure, claim);
	return holdings;
}

static int64
sum_bytes(List *holdings, bool only_discardable)
{
	int64 sum = 0;
	ListCell *cell;

	foreach(cell, holdings)
		if (!only_discardable || ((Holding *) lfirst(cell))->discardable)
			sum += ((Holding *) lfirst(cell))->bytes;
	return sum;
}

/* By owner, and then the largest first. */
static int
compare_holdings(const ListCell *x, const ListCell *y)
{
	const Holding *a = lfirst(x);
	const Holding *b = lfirst(y);

	if (a->owner != b->owner)
		return a->owner < b->owner ? -1 : 1;
	return (a->bytes < b->bytes) - (a->bytes > b->bytes);
}

/* Returns the estate of the owner who holds the most, with its largest holding first. */
static Estate
find_heaviest(List *holdings)
{
	Estate heaviest = {NIL};

	list_sort(holdings, compare_holdings);
	for (int next = 0; next < list_length(holdings);)
	{
		Oid owner = ((Holding *) list_nth(holdings, next))->owner;
		Estate estate = {.next_bytes = heaviest.bytes};

		while (next < list_length(holdings) &&
			   ((Holding *) list_nth(holdings, next))->owner == owner)
			estate.holdings = lappend(estate.holdings, list_nth(holdings, next++));
		estate.bytes = sum_bytes(estate.holdings, false);
		if (estate.bytes > heaviest.bytes)
			heaviest = estate;
		else
			heaviest.next_bytes = Max(heaviest.next_bytes, estate.bytes);
	}
	return heaviest;
}

/* Returns false if that has been left to another database's decoder. */
static bool
discard(const Holding *holding)
{
	if (holding->db == database)
		overflow_discard(holding->channel);
	else
		(void) database_request_round(holding->db);
	return holding->db == database;
}

static int64
shortfall(Claim claim)
{
	return shmem_excess() + (claim.channel != NULL && !claim.channel->overflowed ? claim.size : 0);
}

/*
 * Discard the heaviest owner's largest backlogs, until there is room or another owner is the
 * heaviest.  Returns whether any were discarded here.  Frees the holdings.
 */
static bool
discard_backlogs(List *holdings, Claim claim)
{
	Estate estate = find_heaviest(holdings);
	bool any = false;
	ListCell *cell;

	foreach(cell, estate.holdings)
	{
		const Holding *holding = lfirst(cell);

		if (!holding->discardable)
			continue;
		if (!discard(holding))
			break;
		any = true;
		estate.bytes -= holding->bytes;
		if (estate.bytes < estate.next_bytes || shortfall(claim) < -shmem_limit() / SURVEY_DIVISOR)
			break;
	}
	list_free_deep(holdings);
	return any;
}

static bool
discard_beyond_share(List *holdings, Claim claim)
{
	if (sum_bytes(holdings, true) > shmem_limit() / BACKLOG_DIVISOR)
		return discard_backlogs(holdings, claim);
	list_free_deep(holdings);
	return false;
}

/* Many channels that have been read can hold more memory than a backlog does. */
static void
trim_queues(void)
{
	LWLockAcquire(&database->lock, LW_SHARED);
	shared_list_foreach(pointer, channel_list(database))
		queue_trim(&((Channel *) shmem_address(pointer))->queue);
	LWLockRelease(&database->lock);
}

void
shed_memory(Channel *claimant, int64 size)
{
	static int64 tolerated; /* the shortfall that the last survey could do nothing about */
	Claim claim = {claimant, size};

	if (claimant != NULL && shortfall(claim) <= tolerated)
		return;
	tolerated = 0;
	if (shortfall(claim) > 0)
		trim_queues();
	while (shortfall(claim) > 0)
	{
		if (discard_beyond_share(survey(measure_memory, claim), claim))
			continue;

		/* If another decoder is slow to do its part, the backlogs here must not grow for ever. */
		if (shortfall(claim) > shmem_limit() / BACKLOG_DIVISOR &&
			discard_beyond_share(survey_database(NIL, database, measure_memory, claim), claim))
			continue;
		tolerated = Max(shortfall(claim), 0) + shmem_limit() / SURVEY_DIVISOR;
		break;
	}
}

bool
shed_for_system(Channel *claimant, int64 size)
{
	Claim claim = {claimant, size};

	return discard_backlogs(survey(measure_memory, claim), claim);
}

/*
 * Choose among the heaviest owner's spools the one whose reader has been away longest.  Returns
 * NULL if the spools that are being written weigh clearly more, since those have limits of their
 * own.
 */
static const Holding *
choose_spool(List *holdings, int64 size)
{
	Estate estate = find_heaviest(holdings);
	int64 incoming = shmem_usage(ACCOUNT_SPOOL) - sum_bytes(holdings, false) + size;
	const Holding *stalest = NULL;
	ListCell *cell;

	foreach(cell, estate.holdings)
	{
		const Holding *holding = lfirst(cell);

		if (holding->discardable && (stalest == NULL || holding->last_read < stalest->last_read))
			stalest = holding;
	}
	if (stalest == NULL || incoming > 0)
		return estate.bytes >= incoming / 8 * 7 ? stalest : NULL;

	/* The spool that was read last of all stays, or it would only be loaded again. */
	foreach(cell, holdings)
		if (lfirst(cell) != stalest && ((Holding *) lfirst(cell))->last_read >= stalest->last_read)
			return stalest;
	return NULL;
}

void
shed_spools(int64 size)
{
	bool discarded = true;

	(void) spool_look_at_disk();
	while (discarded && shmem_usage(ACCOUNT_SPOOL) + size > spool_limit())
	{
		List *holdings = survey(measure_spools, (Claim){NULL});
		const Holding *chosen = choose_spool(holdings, size);

		discarded = chosen != NULL && discard(chosen);
		list_free_deep(holdings);
	}
}
