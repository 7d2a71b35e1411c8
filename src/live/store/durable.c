/*
 * durable.c
 *	  A durable channel as its tables have it: creating, finding, reading and dropping it.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "storage/lmgr.h"
#include "utils/pg_lsn.h"
#include "utils/timestamp.h"

#include "base/lock.h"
#include "live/channel/cursor.h"
#include "live/channel/session.h"
#include "live/store/durable.h"
#include "live/store/owner.h"

/*
 * Returns a number that identifies the WAL of this database on this timeline.  It changes with a
 * restore, an upgrade or a failover.  A stored LSN means something only under the same origin.
 */
int64
durable_origin(void)
{
	uint64 origin = hash_mix(GetSystemIdentifier()) ^ GetWALInsertionTimeLine();

	return (int64) hash_mix(hash_mix(origin) ^
							((uint64) MyDatabaseId << 32 | stored_relid(STORED_TAILS)));
}

/*
 * True if the database has a durable channel, or a dropped one whose rows are yet to be purged.
 * This never waits for a lock: while durable_tails is locked, the answer is true.
 */
bool
durable_any_exist(void)
{
	Oid relid = stored_relid(STORED_TAILS);

	if (!OidIsValid(relid))
		return false;
	if (!ConditionalLockRelationOid(relid, RowExclusiveLock))
		return true;
	return relid == stored_relid(STORED_TAILS) && stored_exists(STORED_TAILS, NULL, 0);
}

/* Convert a row of durable_channels.  Raises an error if its format is unknown. */
static DurableChannel *
read_channel(const ResultRow *row)
{
	DurableChannel *channel = palloc(sizeof(DurableChannel));

	*channel = (DurableChannel){
		.options = {.durable_id = stored_int(row, CHANNEL_ID),
					.notify = DatumGetBool(row->values[CHANNEL_NOTIFY]),
					.idle_timeout = row->nulls[CHANNEL_IDLE] ? 0 : stored_int(row, CHANNEL_IDLE)},
		.name = stored_string(row, CHANNEL_NAME),
		.owner = DatumGetObjectId(row->values[CHANNEL_OWNER]),
		.first_seq = stored_int(row, CHANNEL_FIRST_SEQ)};
	if (DatumGetInt16(row->values[CHANNEL_FORMAT]) != STORED_FORMAT)
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
						errmsg("channel \"%s\" is stored in format %d, which is unknown",
							   channel->name, DatumGetInt16(row->values[CHANNEL_FORMAT])),
						errhint("Install the version of pushidx that made it, or a later one.")));
	return channel;
}

/* Returns the DurableChannels that have this id and this name.  Zero and NULL match any. */
List *
durable_list(int64 id, const char *name)
{
	List *channels = NIL;

	foreach_stored(scan, STORED_CHANNELS, &id, id != 0 ? 1 : 0, false)
		if (name == NULL || strcmp(stored_string(&scan.row, CHANNEL_NAME), name) == 0)
			channels = lappend(channels, read_channel(&scan.row));
	return channels;
}

/* Insert the rows of a durable channel that this transaction has just created in memory. */
void
durable_create(const Channel *channel)
{
	const ChannelOptions *options = &channel->options;
	Datum id = Int64GetDatum(options->durable_id);
	Datum seq = Int64GetDatum(channel->queue.first_seq);
	Datum zero = Int64GetDatum(0);

	stored_insert(
		STORED_CHANNELS,
		&(ResultRow){NUM_CHANNEL_COLUMNS,
					 {id, Int16GetDatum(STORED_FORMAT), CStringGetTextDatum(NameStr(channel->name)),
					  ObjectIdGetDatum(channel->owner), BoolGetDatum(options->notify),
					  Int64GetDatum(options->idle_timeout), seq},
					 {[CHANNEL_IDLE] = options->idle_timeout == 0}});
	stored_insert(STORED_CURSORS, &(ResultRow){NUM_CURSOR_COLUMNS, {id, seq, zero}});
	stored_insert(STORED_TAILS, &(ResultRow){NUM_TAIL_COLUMNS,
											 {id, seq, zero, seq, zero, zero, zero,
											  Int64GetDatum(durable_origin()), LSNGetDatum(0)}});
	owner_add_channel(NameStr(channel->name), channel->owner);
}

/*
 * Delete the channel's row, once no other transaction holds the channel.  The command that is left
 * in durable_steps tells the channel writer to purge all its other rows.
 */
void
durable_drop(int64 id)
{
	ResultRow step = {NUM_STEP_COLUMNS, {Int64GetDatum(id), [STEP_KIND] = CharGetDatum(STEP_DROP)}};

	for (int column = STEP_VALUE; column < NUM_STEP_COLUMNS; column++)
		step.nulls[column] = true;
	lock_acquire(LOCK_DURABLE_CHANNEL, id);
	foreach_stored(scan, STORED_CHANNELS, &id, 1, false)
	{
		owner_remove_channel(stored_string(&scan.row, CHANNEL_NAME),
							 DatumGetObjectId(scan.row.values[CHANNEL_OWNER]));
		stored_delete(&scan);
		stored_insert(STORED_STEPS, &step);
	}
}

/*
 * Keep the channel from being dropped until the transaction ends.  Returns false if it has been
 * dropped.  If the transaction holds the lock already, the table is not consulted again.
 */
bool
durable_hold(int64 id)
{
	LOCKTAG tag = lock_tag(LOCK_DURABLE_CHANNEL, id);

	return LockAcquire(&tag, ShareLock, false, false) != LOCKACQUIRE_OK ||
		   durable_list(id, NULL) != NIL;
}

/* Fetch how far the channel has been consumed.  Returns false if it has been dropped and purged. */
bool
durable_consumed(int64 id, DurablePosition *position)
{
	ResultRow cursor;

	if (!stored_get(STORED_CURSORS, id, &cursor))
		return false;
	*position =
		(DurablePosition){stored_int(&cursor, CURSOR_SEQ), stored_int(&cursor, CURSOR_BYTES)};
	return true;
}

/* Fetch the channel's cursor and tail.  Returns false if it has been dropped and purged. */
bool
durable_state(int64 id, DurableState *state)
{
	DurablePosition consumed;
	ResultRow tail;

	if (!durable_consumed(id, &consumed) || !stored_get(STORED_TAILS, id, &tail))
		return false;
	*state = (DurableState){
		consumed,
		{stored_int(&tail, TAIL_DISCARDED_SEQ), stored_int(&tail, TAIL_DISCARDED_BYTES)},
		{stored_int(&tail, TAIL_SEQ), stored_int(&tail, TAIL_BYTES)},
		stored_int(&tail, TAIL_EVENTS),
		stored_int(&tail, TAIL_RESETS)};
	return true;
}

/* Returns the backlog of the channel's stored events, given its state. */
QueueUsage
durable_usage(int64 id, const DurableState *state)
{
	DurablePosition released = durable_released(state);
	QueueUsage usage = {0};
	StoredScan scan;

	stored_begin(&scan, STORED_EVENTS, (int64[]){id, released.seq}, 2, true);
	if (stored_next(&scan) && stored_int(&scan.row, ROW_SEQ) <= state->tail.seq)
		usage = (QueueUsage){state->events - stored_int(&scan.row, ROW_EVENTS) + 1,
							 state->tail.bytes - released.bytes,
							 DatumGetTimestampTz(scan.row.values[ROW_STORED_AT])};
	stored_end(&scan);
	return usage;
}

/*
 * Become the only reader of the stored events until the transaction ends, unless another
 * transaction is reading them.  Returns whether this transaction is the reader.
 */
bool
durable_try_read(int64 id)
{
	return lock_try(LOCK_DURABLE_READER, id);
}

/*
 * Returns the position for a client that has seen the events up to this seq, where zero means none.
 * Raises an error if the seq has not been stored, or if later events have been consumed.
 */
DurablePosition
durable_after(const DurableChannel *channel, const DurableState *state, int64 seq)
{
	DurablePosition position = {seq != 0 ? seq : channel->first_seq, state->consumed.bytes};

	cursor_check_after(position.seq, state->consumed.seq, state->tail.seq);
	foreach_stored(scan, STORED_EVENTS, (int64[]){channel->options.durable_id, position.seq}, 2,
				   false)
		position.bytes = stored_int(&scan.row, ROW_BYTES);
	return position;
}

/* True if this row of durable_events is an "end". */
bool
durable_is_end(const ResultRow *event)
{
	return strcmp(stored_string(event, ROW_OP), event_op_name(EVENT_END)) == 0;
}

/*
 * Alter the row of an "end" that is delivered though the events around it were discarded.  Its
 * detail tells of the loss.  It no longer ends a transaction, because the reader may have read only
 * half of a transaction, and must not see any transaction complete before it gets the reset.
 */
static void
mark_kept_end(ResultRow *end)
{
	EventText detail = event_detail_after_discard(event_text(stored_string(end, ROW_DETAIL)));

	end->values[ROW_DETAIL] = PointerGetDatum(cstring_to_text_with_len(detail.data, detail.length));
	end->nulls[ROW_DETAIL] = false;
	end->values[ROW_LAST_IN_XACT] = BoolGetDatum(false);
}

/*
 * Pass at most "limit" stored events after the position to the sink, move the position past them,
 * and return their number.  Discarded events are skipped, except for "end".
 */
int64
durable_read(int64 id, DurablePosition *position, int64 limit, RowSink sink, void *arg)
{
	int64 count = 0;
	int64 discarded;
	ResultRow tail;
	StoredScan scan;

	/*
	 * Take the scan's snapshot first, so that the tail, which is read later, shows every discard
	 * whose events have been deleted as of that snapshot.
	 */
	stored_begin(&scan, STORED_EVENTS, (int64[]){id, position->seq}, 2, true);
	discarded = stored_get(STORED_TAILS, id, &tail) ? stored_int(&tail, TAIL_DISCARDED_SEQ) : 0;
	while (count < limit && stored_next(&scan))
	{
		ResultRow event = {ROW_BYTES - ROW_SEQ};

		if (stored_int(&scan.row, ROW_SEQ) <= discarded)
		{
			if (!durable_is_end(&scan.row))
				continue;
			mark_kept_end(&scan.row);
		}
		memcpy(event.values, &scan.row.values[ROW_SEQ], event.ncolumns * sizeof(Datum));
		memcpy(event.nulls, &scan.row.nulls[ROW_SEQ], event.ncolumns * sizeof(bool));
		result_add_if(&event, !scan.row.nulls[ROW_RANK], scan.row.values[ROW_RANK]);
		sink(&event, arg);
		*position =
			(DurablePosition){stored_int(&scan.row, ROW_SEQ), stored_int(&scan.row, ROW_BYTES)};
		count++;
	}
	stored_end(&scan);
	return count;
}

/* Move the channel's cursor to this position.  The caller is its reader, by durable_try_read(). */
void
durable_consume(int64 id, DurablePosition position)
{
	Channel *channel;

	stored_put(STORED_CURSORS, &(ResultRow){NUM_CURSOR_COLUMNS,
											{Int64GetDatum(id), Int64GetDatum(position.seq),
											 Int64GetDatum(position.bytes)}});
	session_note_consumed(id, position.bytes);

	/* If the transaction rolls back, a later purge corrects released_bytes. */
	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	if ((channel = channel_find_durable(id)) != NULL)
	{
		channel->durable.released_bytes = Max(channel->durable.released_bytes, position.bytes);
		channel_set_work_list(channel, WORK_PURGE, true);
	}
	LWLockRelease(&database->lock);
}
