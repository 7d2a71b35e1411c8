/*
 * restore.c
 *	  Bringing stored channels back to shared memory, after a start or a restore.
 *
 * A channel comes back dormant, as it was at some point of the WAL, and the decoder wakes it on
 * getting there.  If the WAL from there on is not to be had, the decoder resets it instead.
 *
 * It stays out of sight until revive.c has brought back all its subscriptions.  That can take
 * several processes, each of which goes on where the last one stopped.
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "commands/async.h"
#include "commands/trigger.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "storage/procarray.h"
#include "utils/pg_lsn.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "base/fault.h"
#include "channel/store.h"
#include "live/registry.h"
#include "live/restore.h"
#include "live/revive.h"
#include "live/transaction.h"

#define RESTORE_PATIENCE_MS 60000

static bool rows_copied_in;

PG_FUNCTION_INFO_V1(pushidx_notice_restore);

Datum
pushidx_notice_restore(PG_FUNCTION_ARGS)
{
	if (!CALLED_AS_TRIGGER(fcinfo))
		elog(ERROR, "not fired by trigger manager");
	if (shmem_is_preloaded() && wal_level >= WAL_LEVEL_LOGICAL && !IsBinaryUpgrade)
	{
		live_enter();
		database->restoring_pid = MyProcPid;
		rows_copied_in = true;

		/* A row that channels long gone have left would say that this is no restore. */
		if (channel_count_durable() == 0)
			(void) stored_delete_all(STORED_PROGRESS, NULL, 0, PG_INT64_MAX);
	}
	return PointerGetDatum(NULL);
}

void
restore_end_transaction(bool committed)
{
	if (rows_copied_in && committed)
		(void) job_demand(JOB_RESTORE);
	rows_copied_in = false;
}

bool
restore_is_done(void)
{
	return pg_atomic_read_u64(&database->jobs[JOB_RESTORE].met) > 0 && !job_is_due(JOB_RESTORE);
}

bool
restore_is_due(void)
{
	pg_atomic_uint64 *demand = &database->jobs[JOB_RESTORE].demand;
	uint64 none = 0;

	if (pg_atomic_read_u64(demand) == 0)
	{
		if (durable_any_exist())
			(void) job_demand(JOB_RESTORE);
		else if (pg_atomic_compare_exchange_u64(demand, &none, 1))
			job_meet(JOB_RESTORE, 1);
	}
	return job_is_due(JOB_RESTORE);
}

bool
restore_await(TimestampTz deadline)
{
	if (RecoveryInProgress() || wal_level < WAL_LEVEL_LOGICAL || !restore_is_due())
		return true;

	/* The session that did the restore would not ask before it had finished. */
	if (database->restoring_pid == MyProcPid)
		database->restoring_pid = 0;
	return job_await(JOB_RESTORE, pg_atomic_read_u64(&database->jobs[JOB_RESTORE].demand),
					 deadline);
}

void
restore_await_briefly(void)
{
	if (!restore_is_done())
		(void) restore_await(
			TimestampTzPlusMilliseconds(GetCurrentTimestamp(), DECODER_PATIENCE_MS));
}

void
restore_require(void)
{
	if (!restore_is_done() &&
		!restore_await(TimestampTzPlusMilliseconds(GetCurrentTimestamp(), RESTORE_PATIENCE_MS)))
		ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
						errmsg("durable channels have not been restored to memory yet"),
						errhint("See pushidx.workers and pushidx.check_setup().")));
}

void
restore_require_for(const char *name)
{
	if (name != NULL && !restore_is_done() && !RecoveryInProgress() && durable_list(0, name) != NIL)
		restore_require();
}

static bool
is_restored(int64 id)
{
	Channel *channel;
	bool restored;

	LWLockAcquire(&database->lock, LW_SHARED);
	restored = (channel = channel_find_durable(id)) != NULL && channel->maker != RESTORER;
	LWLockRelease(&database->lock);
	return restored;
}

/* The channels to restore.  "foreign" is set if any was stored by another server or database. */
static List *
list_missing(bool *foreign)
{
	List *missing = NIL;
	ListCell *cell;

	foreach(cell, durable_list(0, NULL))
	{
		int64 id = ((DurableChannel *) lfirst(cell))->options.durable_id;
		ResultRow tail;

		if (is_restored(id))
			continue;
		missing = lappend(missing, lfirst(cell));
		*foreign |= !stored_get(STORED_TAILS, id, &tail) ||
					stored_int(&tail, TAIL_ORIGIN) != durable_origin();
	}
	return missing;
}

/* Sees the tables as they are now, and the sessions as they are a moment later. */
static bool
restore_is_under_way(void)
{
	int pid = database->restoring_pid;
	bool under_way;

	if (pid != 0 && BackendPidGetProc(pid) != NULL)
		return true;

	pgstat_clear_snapshot();
	PushActiveSnapshot(GetLatestSnapshot());
	fault_point("restore_look");
	under_way = DatumGetBool(OidFunctionCall0(sql_function("restore_is_under_way")));
	PopActiveSnapshot();
	return under_way;
}

/*
 * Until a restore has added the keys, subscriptions would be ended, and until it has added the
 * policies, a load would bring rows that they hide.
 */
static bool
schema_is_complete(void)
{
	if (restore_is_under_way())
		return false;

	/* A pg_restore may have left just now, with commits that the first look did not see. */
	return !restore_is_under_way();
}

/* Where all channels had been stored up to, if the slot still has the WAL from there on. */
static XLogRecPtr
read_progress(XLogRecPtr slot_position)
{
	ResultRow row;

	if (XLogRecPtrIsInvalid(slot_position) ||
		!stored_get(STORED_PROGRESS, durable_origin(), &row) ||
		DatumGetLSN(row.values[PROGRESS_LSN]) < slot_position)
		return InvalidXLogRecPtr;
	return DatumGetLSN(row.values[PROGRESS_LSN]);
}

/* Where the decoder is to wake it.  If nowhere, its steps are taken to have been made. */
static XLogRecPtr
find_resume_point(int64 id, XLogRecPtr progress)
{
	ResultRow tail;

	if (!stored_get(STORED_TAILS, id, &tail))
		ereport(ERROR, (errcode(ERRCODE_DATA_CORRUPTED),
						errmsg("a durable channel has no row in pushidx.durable_tails"),
						errhint("Restore all of pushidx's tables, or none.")));
	if (!XLogRecPtrIsInvalid(progress) && stored_int(&tail, TAIL_ORIGIN) == durable_origin())
		return Max(progress, DatumGetLSN(tail.values[TAIL_LSN]));

	/* The server that it was copied from may have gone on, and its readers with it. */
	if (stored_int(&tail, TAIL_ORIGIN) != durable_origin())
		tail.values[TAIL_SEQ] =
			Int64GetDatum(Max(stored_int(&tail, TAIL_SEQ), channel_fresh_seq()));

	/* This stands until its resets have been stored. */
	tail.values[TAIL_ORIGIN] = Int64GetDatum(0);
	stored_put(STORED_TAILS, &tail);
	store_apply_steps(id);
	return InvalidXLogRecPtr;
}

static Channel *
make_dormant(const DurableChannel *stored, XLogRecPtr resume_at)
{
	Channel *channel;

	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	if ((channel = channel_find_durable(stored->options.durable_id)) == NULL)
		channel = channel_make(stored->name, stored->owner, &stored->options);
	channel->maker = RESTORER;
	channel_set_agenda(channel, AGENDA_APPLY, true);
	channel->durable =
		(DurableNotes){.dormant = true, .resume_at = resume_at, .stored_lsn = resume_at};
	LWLockRelease(&database->lock);
	return channel;
}

static void
reveal(int64 id, const DurableState *state)
{
	Channel *channel;

	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	if ((channel = channel_find_durable(id)) != NULL)
	{
		channel->durable.stored_bytes = state->tail.bytes;
		channel->durable.released_bytes = durable_released(state).bytes;
		channel->unread.unknown_until = state->tail.bytes;
		channel->unread.consumed = state->consumed.bytes;
		channel->durable.last_read = GetCurrentTimestamp();
		channel->maker = 0;
	}
	pg_atomic_add_fetch_u64(&database->arrivals, 1);
	LWLockRelease(&database->lock);
	(void) database_take_ticket(database);
}

static Outcome
restore_channel(const DurableChannel *stored, XLogRecPtr progress)
{
	int64 id = stored->options.durable_id;
	Revival revival = {0};
	DurableState state = {0};
	bool exists = live_begin_work() && durable_hold(id);

	if (exists)
	{
		revival.channel = make_dormant(stored, find_resume_point(id, progress));
		revive_begin(&revival);
	}
	while (exists && revive_some(&revival))
	{
		live_commit_work();
		exists = live_begin_work() && durable_hold(id);
	}
	if (exists && durable_state(id, &state) && stored->options.notify &&
		state.tail.seq > state.consumed.seq)
		Async_Notify(stored->name, "");
	fault_point("restore");
	live_commit_work();

	if (exists && revival.outcome == OUTCOME_DONE)
		reveal(id, &state);
	return revival.outcome;
}

Outcome
restore_round(XLogRecPtr slot_position)
{
	Outcome outcome = OUTCOME_DONE;
	XLogRecPtr progress = InvalidXLogRecPtr;
	List *missing = NIL;
	bool foreign = false;
	ListCell *cell;

	if (live_begin_work())
	{
		missing = list_missing(&foreign);
		progress = read_progress(slot_position);
	}
	if (foreign && !schema_is_complete())
	{
		outcome = OUTCOME_UNMET;
		job_set_note(JOB_RESTORE, "waiting for the restore of this database to finish");
	}
	live_commit_work();
	if (outcome != OUTCOME_DONE)
		return outcome;

	if (foreign)
		registry_drop_id_block();
	foreach(cell, missing)
	{
		Outcome one = restore_channel(lfirst(cell), progress);

		outcome = Max(outcome, one);
	}
	if (outcome == OUTCOME_DONE)
	{
		pg_atomic_write_u64(&database->stored_lsn, progress);
		job_set_note(JOB_RESTORE, "");
		(void) job_demand(JOB_APPLY);
	}
	return outcome;
}
