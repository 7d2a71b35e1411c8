/*
 * refit_shmem.c
 *	  What backends, the launcher and the refit workers tell each other.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "storage/shmem.h"
#include "utils/rel.h"
#include "utils/timestamp.h"

#include "base/settings.h"
#include "shmem/database.h"
#include "vector/am/refit_shmem.h"

#define TRANCHE_NAME "PushidxRefit"

/* An index that finds no room has its nodes counted more often, and that is all. */
#define MAX_GAUGES 8192

typedef struct GaugeKey
{
	Oid database;
	Oid index;
} GaugeKey;

typedef struct Gauge
{
	GaugeKey key;
	Oid filenode; /* that "inserted" is about; TRUNCATE and REINDEX make another */
	pg_atomic_uint64 inserted;
	int failures;
	TimestampTz failed_at;
} Gauge;

/* Nobody holds both locks.  That of the gauges is shared by all but workers. */
typedef struct Board
{
	LWLock *gauges_lock;
	LWLock *posts_lock;
	bool overflowed;
	RefitSlot posts[FLEXIBLE_ARRAY_MEMBER];
} Board;

static Board *board;
static HTAB *gauges;
static bool demanding;

static Size
board_size(void)
{
	return offsetof(Board, posts) + setting_max_databases * sizeof(RefitSlot);
}

/* Only now can a worker see all that the transaction did; and rows it rolled back count too. */
static void
post_demand(XactEvent event, void *arg)
{
	RefitSlot *post;
	bool is_news;

	if (!demanding ||
		(event != XACT_EVENT_COMMIT && event != XACT_EVENT_ABORT && event != XACT_EVENT_PREPARE))
		return;
	demanding = false;

	/* While one is due, writers have nothing to queue for. */
	post = refit_slot_find(MyDatabaseId, false);
	pg_memory_barrier();
	if (post != NULL && post->due_at == DT_NOBEGIN)
		return;

	refit_slots_lock();
	post = refit_slot_find(MyDatabaseId, true);
	if ((is_news = post != NULL))
		post->due_at = DT_NOBEGIN;
	else
		board->overflowed = true;
	refit_slots_unlock();
	if (is_news)
		database_wake_launcher();
}

void
refit_demand(void)
{
	static bool registered;

	if (board != NULL && !registered)
		RegisterXactCallback(post_demand, NULL);
	registered = demanding = true;
}

void
refit_board_request(void)
{
	RequestAddinShmemSpace(board_size() + hash_estimate_size(MAX_GAUGES, sizeof(Gauge)));
	RequestNamedLWLockTranche(TRANCHE_NAME, 2);
}

void
refit_board_startup(void)
{
	HASHCTL control = {.keysize = sizeof(GaugeKey), .entrysize = sizeof(Gauge)};
	bool found;

	board = ShmemInitStruct("pushidx refits", board_size(), &found);
	gauges = ShmemInitHash("pushidx gauges", MAX_GAUGES, MAX_GAUGES, &control,
						   HASH_ELEM | HASH_BLOBS | HASH_FIXED_SIZE);
	if (found)
		return;
	memset(board, 0, board_size());
	board->gauges_lock = &GetNamedLWLockTranche(TRANCHE_NAME)[0].lock;
	board->posts_lock = &GetNamedLWLockTranche(TRANCHE_NAME)[1].lock;
}

bool
refit_board_exists(void)
{
	return board != NULL;
}

GaugeReading
gauge_read(Relation index, int64 added)
{
	GaugeKey key = {MyDatabaseId, RelationGetRelid(index)};
	GaugeReading reading = {-1};
	Gauge *gauge;

	LWLockAcquire(board->gauges_lock, LW_SHARED);
	if ((gauge = hash_search(gauges, &key, HASH_FIND, NULL)) != NULL)
	{
		reading = (GaugeReading){-1, gauge->failures, gauge->failed_at};
		if (gauge->filenode == index->rd_rel->relfilenode)
			reading.inserted = (int64) pg_atomic_add_fetch_u64(&gauge->inserted, added);
	}
	LWLockRelease(board->gauges_lock);
	return reading;
}

/* Takes the lock, even if there is no room and it returns NULL. */
static Gauge *
lock_gauge(Oid index)
{
	GaugeKey key = {MyDatabaseId, index};
	Gauge *gauge;
	bool found;

	LWLockAcquire(board->gauges_lock, LW_EXCLUSIVE);
	if ((gauge = hash_search(gauges, &key, HASH_ENTER_NULL, &found)) != NULL && !found)
	{
		*gauge = (Gauge){key};
		pg_atomic_init_u64(&gauge->inserted, 0);
	}
	return gauge;
}

void
gauge_reset(Relation index)
{
	Gauge *gauge = lock_gauge(RelationGetRelid(index));

	if (gauge != NULL)
	{
		gauge->filenode = index->rd_rel->relfilenode;
		pg_atomic_write_u64(&gauge->inserted, 0);
	}
	LWLockRelease(board->gauges_lock);
}

void
gauge_note_outcome(Oid index, bool failed)
{
	TimestampTz now = GetCurrentTimestamp();
	Gauge *gauge = lock_gauge(index);

	if (gauge != NULL)
	{
		gauge->failures = failed ? gauge->failures + 1 : 0;
		gauge->failed_at = now;
	}
	LWLockRelease(board->gauges_lock);
}

void
gauge_forget(Oid database_oid, List *kept)
{
	HASH_SEQ_STATUS scan;
	Gauge *gauge;

	LWLockAcquire(board->gauges_lock, LW_EXCLUSIVE);
	hash_seq_init(&scan, gauges);
	while ((gauge = hash_seq_search(&scan)) != NULL)
		if (gauge->key.database == database_oid && !list_member_oid(kept, gauge->key.index))
			(void) hash_search(gauges, &gauge->key, HASH_REMOVE, NULL);
	LWLockRelease(board->gauges_lock);
}

void
refit_slots_lock(void)
{
	LWLockAcquire(board->posts_lock, LW_EXCLUSIVE);
}

void
refit_slots_unlock(void)
{
	LWLockRelease(board->posts_lock);
}

RefitSlot *
refit_slot_at(int index)
{
	return &board->posts[index];
}

RefitSlot *
refit_slot_find(Oid database_oid, bool claim)
{
	RefitSlot *vacant = NULL;

	for (RefitSlot *post = board->posts; post < board->posts + setting_max_databases; post++)
	{
		if (post->database == database_oid)
			return post;
		if (vacant == NULL && !OidIsValid(post->database))
			vacant = post;
	}
	if (!claim || vacant == NULL)
		return NULL;
	*vacant = (RefitSlot){.database = database_oid, .due_at = DT_NOEND};
	return vacant;
}

bool
refit_slots_overflowed(void)
{
	bool overflowed;

	refit_slots_lock();
	if ((overflowed = board->overflowed && refit_slot_find(InvalidOid, false) != NULL))
		board->overflowed = false;
	refit_slots_unlock();
	return overflowed;
}
