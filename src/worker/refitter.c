/*
 * refitter.c
 *	  The background worker that refits a database's indexes.
 *
 * A worker examines each pushidx index once, refits it if it has drifted too far, drops it if it is
 * a leftover of an interrupted refit, and exits.  Like autovacuum, it skips what it cannot lock at
 * once, and gives way to any session that waits for one of its locks; refit_scheduler.c cancels the
 * worker in that case.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/index.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "storage/ipc.h"
#include "storage/lmgr.h"
#include "tcop/tcopprot.h"
#include "utils/lsyscache.h"
#include "utils/timestamp.h"

#include "base/compat.h"
#include "base/fault.h"
#include "base/local.h"
#include "shmem/spawn.h"
#include "vector/am/am.h"
#include "vector/am/drift.h"
#include "vector/am/refit_names.h"
#include "vector/am/refit_shmem.h"
#include "vector/refit/refit.h"

/* Waits double each time: for a table that is busy up to 32 s, after an error up to 17 minutes. */
#define FIRST_RETRY_MS 250
#define MAX_BUSY_DOUBLINGS 7
#define MAX_FAILED_DOUBLINGS 12

/* The work that this worker leaves to later refit workers. */
typedef struct Undone
{
	bool busy;			  /* something could not be locked, or we were stopped */
	TimestampTz retry_at; /* when an index whose refit has failed may be tried again */
	bool failing;		  /* some index has failed, so the last error stays on show */
} Undone;

extern PGDLLEXPORT void pushidx_refitter_main(Datum arg);

static RefitSlot *slot;

/* If the worker exits before it has listed the indexes, everything is left undone. */
static Undone undone = {true, DT_NOEND, true};

static TimestampTz
after_delay(TimestampTz start, int doublings)
{
	return TimestampTzPlusMilliseconds(start, (int64) FIRST_RETRY_MS << doublings);
}

/* Exit callback: leave the slot, and schedule the next worker if anything is left undone. */
static void
release_slot(int code, Datum arg)
{
	TimestampTz now = GetCurrentTimestamp();

	refit_slots_lock();
	slot->status.pid = 0;
	slot->status.state = WORKER_ABSENT;
	slot->due_at = Min(slot->due_at, undone.retry_at);
	if (undone.busy || code != 0)
	{
		slot->due_at = Min(slot->due_at, after_delay(now, slot->delays));
		slot->delays = Min(slot->delays + 1, MAX_BUSY_DOUBLINGS);
	}
	else
		slot->delays = 0;
	if (!undone.failing && code == 0)
		slot->status.last_error = last_error_make("");
	refit_slots_unlock();
}

/*
 * Become the database's refit worker, or return false if it has one or should have none now.  A
 * request that comes after this is left for the next worker.
 */
static bool
claim_slot(Oid database_oid)
{
	bool claimed;

	refit_slots_lock();
	slot = refit_slot_find(database_oid, false);
	if ((claimed = slot != NULL && slot->status.pid == 0 && slot->holds == 0 && !slot->dropped))
	{
		slot->status.pid = MyProcPid;
		slot->status.state = WORKER_STARTING;
		slot->due_at = DT_NOEND;
	}
	refit_slots_unlock();
	return claimed;
}

/* Show what the worker is doing, in the workers view and in pg_stat_activity. */
static void
report_activity(bool refitting, const char *activity)
{
	refit_slots_lock();
	slot->status.state = refitting ? WORKER_RUNNING : WORKER_STARTING;
	refit_slots_unlock();
	SetCurrentStatementStartTimestamp();
	pgstat_report_activity(STATE_RUNNING, activity);
}

/* Lock an index and its table without waiting.  On failure, a later worker will try again. */
static bool
try_lock(Oid heap, Oid index, LOCKMODE mode)
{
	bool locked = ConditionalLockRelationOid(heap, mode) && ConditionalLockRelationOid(index, mode);

	undone.busy |= !locked;
	return locked;
}

/* True if the index's last refit failed too recently for another try.  This notes when to retry. */
static bool
is_backing_off(Relation index)
{
	InsertCount reading = insert_counter_add(index, 0);
	TimestampTz until = after_delay(reading.failed_at, Min(reading.failures, MAX_FAILED_DOUBLINGS));

	if (reading.failures == 0 || until <= GetCurrentTimestamp())
		return false;
	undone.retry_at = Min(undone.retry_at, until);
	undone.failing = true;
	return true;
}

/* True if the index needs a refit.  The locks that a refit needs are then held. */
static bool
is_due(Oid heap, Relation index)
{
	bool due = false;
	SideIndex *side;

	if (!index->rd_index->indisvalid)
		return false;
	side = side_open(index, false);
	if (drift_may_be_due(side))
	{
		if (!try_lock(heap, RelationGetRelid(index), REFIT_LOCK))
			return false;
		due = drift_is_due(side);
	}
	if (!due && insert_counter_add(index, 0).failures > 0)
		refit_note_outcome(RelationGetRelid(index), false);
	return due;
}

/*
 * Refit an index if it is due, or drop it if it is a leftover.  Both actions commit transactions.
 */
static void
process_index(Oid oid)
{
	Oid heap = IndexGetRelation(oid, true);
	Relation index;
	char *name;
	bool is_leftover;
	bool has_work;

	if (!OidIsValid(heap) || !try_lock(heap, oid, AccessShareLock) ||
		(name = get_rel_name(oid)) == NULL)
		return;
	index = index_open(oid, NoLock);
	is_leftover = refit_is_leftover(oid);
	if (is_leftover)
		fault_point("refit_judged");
	has_work = !is_backing_off(index) &&
			   (is_leftover ? try_lock(heap, oid, REFIT_LOCK) : is_due(heap, index));

	/* Before we had the locks, a refit may have ended, or a leftover have been put to use. */
	has_work = has_work && strcmp(name, RelationGetRelationName(index)) == 0 &&
			   refit_is_leftover(oid) == is_leftover;
	index_close(index, NoLock);
	if (!has_work)
		return;

	report_activity(true, psprintf("%s index %s", is_leftover ? "dropping" : "refitting", name));
	if (is_leftover)
		refit_drop_leftover(heap, oid);
	else
	{
		refit_index(heap, oid);
		ereport(LOG, (errmsg("pushidx refitted index \"%s\"", name)));
	}
}

/* Log the error that is being handled, abort the transaction, and record the index's failure. */
static void
handle_error(Oid index, const char *name)
{
	ErrorData *error = CopyErrorData();
	char *message = psprintf("index \"%s\": %s", name, error->message);

	HOLD_INTERRUPTS();
	if (error->sqlerrcode == ERRCODE_QUERY_CANCELED)
	{
		message = psprintf("index \"%s\": gave way to another session", name);
		ereport(LOG, (errmsg("pushidx put off the refit of %s", message)));
	}
	else
		EmitErrorReport();
	AbortOutOfAnyTransaction();
	FlushErrorState();
	QueryCancelPending = false; /* the launcher keeps cancelling until the locks are gone */
	RESUME_INTERRUPTS();

	refit_note_outcome(index, true);
	refit_slots_lock();
	slot->status.last_error = last_error_make(message);
	refit_slots_unlock();

	/* The next worker drops what this refit has left, and works out when to try again. */
	undone.busy = undone.failing = true;
}

static void
index_error_context(void *name)
{
	errcontext("automatic refit of index \"%s\"", (char *) name);
}

/*
 * Process an index in a transaction, catching errors so that the other indexes still get their
 * turn.
 */
static void
process_index_safely(Oid index)
{
	char name[NAMEDATALEN] = "";

	PG_TRY();
	{
		ErrorContextCallback context = {error_context_stack, index_error_context, name};
		const char *found;

		StartTransactionCommand();
		SPI_connect_ext(SPI_OPT_NONATOMIC);
		if ((found = get_rel_name(index)) != NULL)
			strlcpy(name, found, sizeof(name));
		error_context_stack = &context;
		process_index(index);
		error_context_stack = context.previous;
		SPI_finish();
		CommitTransactionCommand();
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(PortalContext);
		handle_error(index, name);
	}
	PG_END_TRY();
	MemoryContextSwitchTo(TopMemoryContext);
	MemoryContextReset(PortalContext);
	report_activity(false, "looking at indexes");
}

/* Main function of a refit worker.  The argument is the database's OID. */
void
pushidx_refitter_main(Datum arg)
{
	List *indexes;

	if (!claim_slot(DatumGetObjectId(arg)))
		return;
	on_shmem_exit(release_slot, 0);
	spawn_unblock_signals(die);
	spawn_connect(DatumGetObjectId(arg), BGWORKER_BYPASS_ALLOWCONN);
	spawn_override("search_path", "");
	spawn_override("zero_damaged_pages", "off");
	spawn_override("max_parallel_maintenance_workers", "0");

	/* SPI keeps here what must last through commits. */
	PortalContext = TOP_CONTEXT("pushidx refit");

	StartTransactionCommand();
	MemoryContextSwitchTo(TopMemoryContext);
	indexes = am_list_indexes(InvalidOid);
	CommitTransactionCommand();
	insert_counters_forget(MyDatabaseId, indexes);

	undone.busy = undone.failing = false;
	foreach_oid(index, indexes)
		process_index_safely(index);
}
