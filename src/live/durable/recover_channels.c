/*
 * recover_channels.c
 *	  Bringing stored channels back to shared memory, after a start or a restore.
 *
 * A channel comes back dormant, as it was at some point of the WAL, and the decoder wakes it on
 * getting there.  If the WAL from there on is not to be had, the decoder resets it instead.
 *
 * It stays out of sight until recover_subscriptions.c has brought back all its subscriptions.  That
 * can take several processes, each of which goes on where the last one stopped.  If a table is
 * locked, the restorer leaves the channel as it is and comes back later.  The decoder goes on
 * without it, and reads the WAL again for its sake; see takeover.c.
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "commands/async.h"
#include "live/durable/recover_channels.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "storage/procarray.h"
#include "utils/pg_lsn.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "base/attempt.h"
#include "base/fault.h"
#include "base/lock.h"
#include "live/channel/room.h"
#include "live/channel/session.h"
#include "live/durable/admit.h"
#include "live/durable/recover.h"
#include "live/durable/recover_subscriptions.h"
#include "live/store/owner.h"
#include "live/store/persist.h"
#include "live/store/unread.h"
#include "live/store/worker_xact.h"
#include "live/subscription/enter.h"
#include "live/subscription/registry.h"

/*
 * The channels to restore, but for those that a dump has brought with their digests, which go to
 * "brought".  "foreign" is set if any of the others was stored by another server or database.
 */
static List *
list_missing(List **brought, bool *foreign)
{
	List *missing = NIL;
	ListCell *cell;

	foreach(cell, durable_list(0, NULL))
	{
		int64 id = ((DurableChannel *) lfirst(cell))->options.durable_id;
		ResultRow tail;
		int64 origin;

		if (recover_has_channel(id))
			continue;
		origin = stored_get(STORED_TAILS, id, &tail) ? stored_int(&tail, TAIL_ORIGIN) : 0;
		if (origin == ORIGIN_RESTORED)
			*brought = lappend(*brought, lfirst(cell));
		else if (origin != ORIGIN_RESTORING)
		{
			missing = lappend(missing, lfirst(cell));
			*foreign |= origin != durable_origin();
		}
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
 * This is a guess, for a dump made by 0.1.0.  Until its restore has added the keys, subscriptions
 * would be ended, and until it has added the policies, a load would bring rows that they hide.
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
find_resume_point(const DurableChannel *stored, XLogRecPtr progress)
{
	int64 id = stored->options.durable_id;
	int64 origin;
	ResultRow tail;

	if (!stored_get(STORED_TAILS, id, &tail))
		ereport(ERROR, (errcode(ERRCODE_DATA_CORRUPTED),
						errmsg("a durable channel has no row in pushidx.durable_tails"),
						errhint("Restore all of pushidx's tables, or none.")));
	origin = stored_int(&tail, TAIL_ORIGIN);
	if (!XLogRecPtrIsInvalid(progress) && origin == durable_origin())
		return Max(progress, DatumGetLSN(tail.values[TAIL_LSN]));

	/* The server that it was copied from may have gone on, and its readers with it. */
	if (origin != durable_origin() && !durable_is_for_rule(stored->name))
		tail.values[TAIL_SEQ] =
			Int64GetDatum(Max(stored_int(&tail, TAIL_SEQ), channel_fresh_seq()));

	/* This stands until its resets have been stored. */
	if (origin != ORIGIN_RESTORED)
		tail.values[TAIL_ORIGIN] = Int64GetDatum(0);
	stored_put(STORED_TAILS, &tail);
	persist_commands(id);
	return InvalidXLogRecPtr;
}

typedef struct Placing
{
	const DurableChannel *stored;
	XLogRecPtr resume_at;
	RoomPurpose purpose;
	Channel *channel;
} Placing;

/* What the channels of one list share. */
typedef struct Intake
{
	XLogRecPtr progress;
	RoomPurpose purpose;
	List *refused; /* the owners that have found no room */
} Intake;

static void
place_channel(void *arg)
{
	Placing *placing = arg;
	const DurableChannel *stored = placing->stored;
	XLogRecPtr resume_at = placing->resume_at;
	Channel *channel;

	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	if ((channel = channel_find_durable(stored->options.durable_id)) == NULL)
	{
		if (placing->purpose == ROOM_NEW)
			room_require(stored->owner, sizeof(Channel), ROOM_NEW);
		channel = channel_make(stored->name, stored->owner, &stored->options);
	}
	channel->maker = RESTORER;
	channel_set_work_list(channel, WORK_WRITE, true);

	/* One that is to be reset needs no WAL while it is out of sight. */
	channel->durable =
		(DurableNotes){.dormant = true,
					   .resume_at = resume_at,
					   .stored_lsn = XLogRecPtrIsInvalid(resume_at) ? PG_UINT64_MAX : resume_at};
	LWLockRelease(&database->lock);
	placing->channel = channel;
}

/* Returns NULL if there is no room for it, unless the slot would then let go of its WAL. */
static Channel *
make_dormant(const DurableChannel *stored, XLogRecPtr resume_at, RoomPurpose purpose)
{
	Placing placing = {stored, resume_at, purpose};
	Attempt attempt;

	if (!XLogRecPtrIsInvalid(resume_at))
	{
		place_channel(&placing);
		return placing.channel;
	}
	attempt = attempt_run(place_channel, &placing);
	attempt_finish(&attempt);
	if (attempt.error != NULL)
		job_set_note(JOB_RECOVER, attempt.error->message);
	return placing.channel;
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
		unread_start_recall(channel, state);
		channel->durable.last_read = GetCurrentTimestamp();
		channel->durable.stored_lsn = channel->durable.resume_at;
		channel->maker = 0;
		if (!XLogRecPtrIsInvalid(channel->durable.resume_at) && recover_has_run())
			database->rewind_wanted = true;
	}
	pg_atomic_add_fetch_u64(&database->arrivals, 1);
	LWLockRelease(&database->lock);
	(void) database_request_round(database);
}

/* Another channel may have taken its name while the restore that brought it was uncommitted. */
static bool
claim_name(const DurableChannel *stored)
{
	bool alone = lock_try(LOCK_CHANNEL_NAME, channel_name_hash(stored->name));

	LWLockAcquire(&database->lock, LW_SHARED);
	alone &= list_length(channel_find(stored->name)) <= 1;
	LWLockRelease(&database->lock);
	if (!alone)
		job_set_note(JOB_RECOVER, psprintf("another channel has the name \"%s\"", stored->name));
	return alone;
}

static Outcome
restore_channel(const DurableChannel *stored, Intake *intake)
{
	int64 id = stored->options.durable_id;
	ChannelRecovery recovery = {0};
	DurableState state = {0};
	bool exists = worker_xact_begin() && durable_hold(id);

	if (exists)
		recovery.channel =
			make_dormant(stored, find_resume_point(stored, intake->progress), intake->purpose);
	if (exists && recovery.channel == NULL)
	{
		worker_xact_commit();
		intake->refused = lappend_oid(intake->refused, stored->owner);
		return OUTCOME_UNMET;
	}
	if (exists)
		recover_subscriptions_begin(&recovery);
	while (exists && recover_subscriptions_next(&recovery))
	{
		worker_xact_commit();
		exists = worker_xact_begin() && durable_hold(id);
	}
	if (exists && durable_state(id, &state) && stored->options.notify &&
		state.tail.seq > state.consumed.seq)
		Async_Notify(stored->name, "");
	fault_point("restore");
	worker_xact_commit();

	if (!exists || recovery.outcome != OUTCOME_DONE)
		return recovery.outcome;
	if (worker_xact_begin() && claim_name(stored))
		reveal(id, &state);
	else
		recovery.outcome = OUTCOME_UNMET;
	worker_xact_commit();
	return recovery.outcome;
}

static Outcome
restore_channels(List *channels, XLogRecPtr progress, RoomPurpose purpose)
{
	Intake intake = {progress, purpose};
	Outcome outcome = OUTCOME_DONE;
	ListCell *cell;

	foreach(cell, channels)
	{
		const DurableChannel *stored = lfirst(cell);
		Outcome one = OUTCOME_UNMET;

		if (purpose != ROOM_NEW || !list_member_oid(intake.refused, stored->owner))
			one = restore_channel(stored, &intake);
		outcome = outcome_combine(outcome, one);
	}
	return outcome;
}

/*
 * Steps are about to be filed under old XIDs.  A decoder that has gone on without their channels
 * must be past those, since it uses a batch without the lock.
 */
static bool
decoder_is_clear(List *missing)
{
	bool any_left = false;
	ListCell *cell;

	LWLockAcquire(&database->lock, LW_SHARED);
	foreach(cell, missing)
	{
		Channel *channel =
			channel_find_durable(((DurableChannel *) lfirst(cell))->options.durable_id);

		any_left |= channel != NULL && !XLogRecPtrIsInvalid(channel->durable.resume_at);
	}
	LWLockRelease(&database->lock);
	return !any_left || !recover_has_run() ||
		   database_catch_up(
			   TimestampTzPlusMilliseconds(GetCurrentTimestamp(), DECODER_PATIENCE_MS));
}

Outcome
recover_round(XLogRecPtr slot_position)
{
	Outcome outcome = OUTCOME_DONE;
	XLogRecPtr progress = InvalidXLogRecPtr;
	Outcome brought_outcome;
	List *missing = NIL;
	List *brought = NIL;
	bool foreign = false;

	if (worker_xact_begin())
	{
		missing = list_missing(&brought, &foreign);
		progress = read_progress(slot_position);
	}
	if (foreign && !schema_is_complete())
	{
		outcome = OUTCOME_UNMET;
		job_set_note(JOB_RECOVER, "waiting for the restore of this database to finish");
	}
	else if (missing != NIL || brought != NIL)
		owner_record_all();
	worker_xact_commit();
	if (outcome != OUTCOME_DONE)
		return outcome;

	if (foreign)
		registry_drop_id_block();
	if (!decoder_is_clear(missing))
		return OUTCOME_UNMET;

	/* What a user has brought must not take the memory or the ids of what was there before. */
	outcome = restore_channels(missing, progress, ROOM_ADMITTED);
	brought_outcome = restore_channels(brought, progress, ROOM_NEW);
	if (outcome == OUTCOME_DONE)
		outcome = admit_all();
	outcome = outcome_combine(outcome, brought_outcome);
	if (outcome == OUTCOME_NEEDS_NEW_PROCESS)
		return outcome;

	/* Nobody waits for what had to be left.  recover_reconsider() calls for another try. */
	database->recover_unfinished = outcome != OUTCOME_DONE;
	if (outcome == OUTCOME_DONE)
		job_set_note(JOB_RECOVER, "");
	if (!recover_has_run())
		pg_atomic_write_u64(&database->stored_lsn, progress);
	(void) job_request(JOB_WRITE);
	return OUTCOME_DONE;
}
