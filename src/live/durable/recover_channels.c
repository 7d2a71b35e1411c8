/*
 * recover_channels.c
 *	  The recovery worker's round, which brings stored channels back to shared memory.
 *
 * That is needed after a start and after a restore.  A channel comes back as it was at some
 * position in the WAL, and is parked: it gets no events until the decoder reaches that
 * position and takes it over.  If the WAL from there on is not available, the decoder resets its
 * subscriptions instead.
 *
 * The channel stays hidden from sessions and from the decoder until recover_subscriptions.c has
 * brought back all its subscriptions.  That can take several processes, each of which goes on where
 * the last one stopped.  If a table is locked, the recovery worker leaves the channel hidden and
 * comes back later.  The decoder goes on without it, and afterwards reads the WAL again for its
 * sake; see live/decoder/takeover.c.
 */
#include "postgres.h"

#include "commands/async.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "storage/procarray.h"
#include "utils/pg_lsn.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "base/attempt.h"
#include "base/compat.h"
#include "base/fault.h"
#include "base/lock.h"
#include "live/channel/room.h"
#include "live/durable/admit.h"
#include "live/durable/recover.h"
#include "live/durable/recover_channels.h"
#include "live/durable/recover_subscriptions.h"
#include "live/store/owner.h"
#include "live/store/persist.h"
#include "live/store/unread.h"
#include "live/store/worker_xact.h"
#include "live/subscription/enter.h"
#include "live/subscription/registry.h"

/*
 * Returns the stored channels that have not been recovered.  Channels that came from a dump with
 * digests (see dormant.h) go to "dumped" instead, and channels that a restore is still writing are
 * left out.  "foreign" is set if the origin of any returned channel differs from durable_origin().
 */
static List *
list_missing(List **dumped, bool *foreign)
{
	List *missing = NIL;

	foreach_ptr(DurableChannel, stored, durable_list(0, NULL))
	{
		int64 id = stored->options.durable_id;
		ResultRow tail;
		int64 origin;

		if (recover_has_channel(id))
			continue;
		origin = stored_get(STORED_TAILS, id, &tail) ? stored_int(&tail, TAIL_ORIGIN) : 0;
		if (origin == ORIGIN_RESTORED)
			*dumped = lappend(*dumped, stored);
		else if (origin != ORIGIN_RESTORING)
		{
			missing = lappend(missing, stored);
			*foreign |= origin != durable_origin();
		}
	}
	return missing;
}

/*
 * True if a restore seems to be running in this database.  This sees the tables as they are now,
 * and the sessions as they are a moment later.
 */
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
 * Guess whether the restore of a dump made by 0.1.0, which has no digests, is over.  Until the
 * restore has added the primary keys, subscriptions would be ended, and until it has added the
 * policies, a load would bring rows that the policies hide.
 */
static bool
schema_is_complete(void)
{
	if (restore_is_under_way())
		return false;

	/* A pg_restore may have left just now, with commits that the first look did not see. */
	return !restore_is_under_way();
}

/*
 * Returns the LSN up to which all channels had been stored.  Returns an invalid LSN if there is
 * none for this origin, or if the slot cannot supply the WAL from there on.
 */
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

/*
 * Returns the LSN at which the decoder is to take the channel over, or an invalid LSN if the
 * channel cannot be resumed and must be reset.  In that case the decoder will never see the commits
 * of its waiting commands, so they are applied to the tables here.
 */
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

	/* Skip the seqs that the channel's former server may have given to readers since the copy. */
	if (origin != durable_origin() && !channel_name_is_for_rule(stored->name))
		tail.values[TAIL_SEQ] =
			Int64GetDatum(Max(stored_int(&tail, TAIL_SEQ), channel_fresh_seq()));

	/*
	 * Clear the origin, so that no later recovery resumes the channel before its resets have been
	 * stored.
	 */
	if (origin != ORIGIN_RESTORED)
		tail.values[TAIL_ORIGIN] = Int64GetDatum(0);
	stored_put(STORED_TAILS, &tail);
	persist_commands(id);
	return InvalidXLogRecPtr;
}

/* The arguments and the result of place_channel(). */
typedef struct Placing
{
	const DurableChannel *stored;
	XLogRecPtr resume_at;
	RoomPurpose purpose;
	Channel *channel;
} Placing;

/*
 * Create the channel in shared memory, unless an earlier round has, and mark it as hidden and
 * parked.  Its stored_lsn keeps the slot from moving past the position at which it will resume.
 */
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
	channel->maker = MAKER_RECOVERY;
	channel_set_work_list(channel, WORK_WRITE, true);

	/*
	 * A channel that is to be reset needs no WAL, so it does not hold the slot back while hidden.
	 */
	channel->durable =
		(DurableNotes){.parked = true,
					   .resume_at = resume_at,
					   .stored_lsn = XLogRecPtrIsInvalid(resume_at) ? PG_UINT64_MAX : resume_at};
	LWLockRelease(&database->lock);
	placing->channel = channel;
}

/*
 * Run place_channel(), and return the channel.  If there is no room for a channel that is to be
 * reset, returns NULL.  For a channel that can be resumed, that is an error, because the slot would
 * let go of its WAL if the round went on without it.
 */
static Channel *
park_channel(const DurableChannel *stored, XLogRecPtr resume_at, RoomPurpose purpose)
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

/*
 * Let sessions and the decoder see a channel whose subscriptions are all back.  If the decoder may
 * have gone on without the channel, it is asked to rewind.
 */
static void
make_visible(int64 id, const DurableState *state)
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

/*
 * Lock the channel's name, and return whether no other channel has it.  Another channel may have
 * taken the name while the restore that brought this channel was uncommitted.
 */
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

/*
 * Recover one channel and its subscriptions, in as many transactions as that takes.  If there is no
 * room for the channel, its owner is added to "refused".
 */
static Outcome
recover_channel(const DurableChannel *stored, XLogRecPtr progress, RoomPurpose purpose,
				List **refused)
{
	int64 id = stored->options.durable_id;
	ChannelRecovery recovery = {0};
	DurableState state = {0};
	bool exists = worker_xact_begin() && durable_hold(id);

	if (exists)
	{
		recovery.channel = park_channel(stored, find_resume_point(stored, progress), purpose);
		if (recovery.channel == NULL)
		{
			worker_xact_commit();
			*refused = lappend_oid(*refused, stored->owner);
			return OUTCOME_INCOMPLETE;
		}
		recover_subscriptions_begin(&recovery);
	}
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
		make_visible(id, &state);
	else
		recovery.outcome = OUTCOME_INCOMPLETE;
	worker_xact_commit();
	return recovery.outcome;
}

/*
 * Recover a list of DurableChannels.  With ROOM_NEW, once an owner has been refused room, the rest
 * of that owner's channels are left for later without a try.
 */
static Outcome
recover_list(List *channels, XLogRecPtr progress, RoomPurpose purpose)
{
	List *refused = NIL;
	Outcome outcome = OUTCOME_DONE;

	foreach_ptr(const DurableChannel, stored, channels)
	{
		Outcome one = OUTCOME_INCOMPLETE;

		if (purpose != ROOM_NEW || !list_member_oid(refused, stored->owner))
			one = recover_channel(stored, progress, purpose, &refused);
		outcome = outcome_combine(outcome, one);
	}
	return outcome;
}

/*
 * True once it is safe to file the commands of these channels under their old XIDs again.  A
 * decoder that has gone on without the channels must be past those commits first, since it uses a
 * command list without the lock.  So this may wait for the decoder to catch up.
 */
static bool
decoder_is_clear(List *missing)
{
	bool any_left = false;

	LWLockAcquire(&database->lock, LW_SHARED);
	foreach_ptr(DurableChannel, stored, missing)
	{
		Channel *channel = channel_find_durable(stored->options.durable_id);

		any_left |= channel != NULL && !XLogRecPtrIsInvalid(channel->durable.resume_at);
	}
	LWLockRelease(&database->lock);
	return !any_left || !recover_has_run() ||
		   database_catch_up(
			   TimestampTzPlusMilliseconds(GetCurrentTimestamp(), DECODER_PATIENCE_MS));
}

/*
 * Recover all stored channels that are not in memory yet, and then admit the dormant subscriptions
 * of dumps.  The slot's position is invalid unless decoding can be resumed from the slot.  The
 * caller is not in a transaction.
 */
Outcome
recover_round(XLogRecPtr slot_position)
{
	Outcome outcome = OUTCOME_DONE;
	XLogRecPtr progress = InvalidXLogRecPtr;
	Outcome dumped_outcome;
	List *missing = NIL;
	List *dumped = NIL;
	bool foreign = false;

	AssertWorker(JOB_RECOVER);
	if (worker_xact_begin())
	{
		missing = list_missing(&dumped, &foreign);
		progress = read_progress(slot_position);
	}
	if (foreign && !schema_is_complete())
	{
		outcome = OUTCOME_INCOMPLETE;
		job_set_note(JOB_RECOVER, "waiting for the restore of this database to finish");
	}
	else if (missing != NIL || dumped != NIL)
		owner_record_all();
	worker_xact_commit();
	if (outcome != OUTCOME_DONE)
		return outcome;

	if (foreign)
		registry_drop_id_block();
	if (!decoder_is_clear(missing))
		return OUTCOME_INCOMPLETE;

	/* Channels from dumps come last, so that they cannot take the others' memory or ids. */
	outcome = recover_list(missing, progress, ROOM_ADMITTED);
	dumped_outcome = recover_list(dumped, progress, ROOM_NEW);
	if (outcome == OUTCOME_DONE)
		outcome = admit_all();
	outcome = outcome_combine(outcome, dumped_outcome);
	if (outcome == OUTCOME_NEEDS_NEW_PROCESS)
		return outcome;

	/* Count the round as done, so that nobody waits.  recover_reconsider() asks for another try. */
	database->recover_unfinished = outcome != OUTCOME_DONE;
	if (outcome == OUTCOME_DONE)
		job_set_note(JOB_RECOVER, "");
	if (!recover_has_run())
		pg_atomic_write_u64(&database->stored_lsn, progress);
	(void) job_request(JOB_WRITE);
	return OUTCOME_DONE;
}
