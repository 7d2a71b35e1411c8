/*
 * cursor.c
 *	  Reading the events of a queue, including those in its spools.
 *
 * Records are copied out under the queue's lock, a little at a time.  So the decoder never waits
 * for long, and it may discard the queue between any two copies.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "live/channel/cursor.h"

#define COPY_SIZE (64 * 1024)

/* The state of one call of advance(). */
typedef struct Reading
{
	Queue *queue;
	QueueCursor *cursor;
	int64 left;		  /* events that may still be passed on */
	bool to_boundary; /* stop after the last event of a transaction? */
	EventSink sink;	  /* NULL to skip the events */
	void *arg;
	StringInfoData buffer; /* the records that have been copied out */
} Reading;

/* Give the record its seq, count it against the limit, and pass it to the sink. */
static void
deliver(Reading *reading, EventRecord *record)
{
	reading->cursor->seq++;
	reading->left = reading->to_boundary && record->last_in_xact ? 0 : reading->left - 1;
	if (reading->sink != NULL)
	{
		Event event = event_read(record);

		reading->sink(reading->cursor->seq, &event, reading->arg);
	}
}

/*
 * Deliver events from the spool of a placeholder, and step past the placeholder once the spool is
 * exhausted.  The caller holds the queue's lock, which keeps the file from being deleted until it
 * is open.  This function releases the lock.
 */
static void
read_spool(Reading *reading, EventRecord *placeholder)
{
	QueueCursor *cursor = reading->cursor;
	Spool spool = *queue_record_spool(placeholder);
	uint32 placeholder_size = placeholder->size;
	XLogRecPtr placed_at = placeholder->commit_pos.lsn;
	FILE *file = spool_open(&spool, cursor->spool_offset);

	LWLockRelease(&reading->queue->lock);
	while (reading->left > 0 && cursor->spool_offset < spool.size)
	{
		EventRecord *record = spool_read(file, &reading->buffer);

		CHECK_FOR_INTERRUPTS();
		cursor->spool_offset += record->size;

		/* A paced query's spool is written before its place in the queue is known. */
		record->commit_pos.lsn = Max(record->commit_pos.lsn, placed_at);
		deliver(reading, record);
	}
	spool_close(file);

	if (cursor->spool_offset == spool.size)
	{
		cursor->position.offset += placeholder_size;
		cursor->spool_offset = 0;
	}
}

/*
 * Deliver the next few events.  Returns false if there are none, or the cursor has become invalid.
 */
static bool
read_some(Reading *reading)
{
	Queue *queue = reading->queue;
	QueuePosition *position = &reading->cursor->position;
	StringInfo buffer = &reading->buffer;
	EventRecord *record = NULL;
	int64 copied = 0;

	resetStringInfo(buffer);
	LWLockAcquire(&queue->lock, LW_SHARED);
	while (reading->cursor->generation == queue->head.generation && copied < reading->left &&
		   buffer->len < COPY_SIZE &&
		   (record = queue_peek(position, queue_readable_end(queue))) != NULL &&
		   record->op != EVENT_LOAD)
	{
		appendBinaryStringInfo(buffer, (char *) record, record->size);
		position->offset += record->size;
		copied++;
		if (reading->to_boundary && record->last_in_xact)
			break;
	}
	if (copied == 0 && record != NULL)
	{
		read_spool(reading, record);
		return true;
	}
	LWLockRelease(&queue->lock);

	for (int offset = 0; offset < buffer->len; offset += record->size)
	{
		record = (EventRecord *) (buffer->data + offset);
		deliver(reading, record);
	}
	return copied > 0;
}

/*
 * Move the cursor over at most "limit" events, or to the end of a transaction if the limit is
 * negative.  Returns how many events it has passed.
 */
static int64
advance(Queue *queue, QueueCursor *cursor, int64 limit, EventSink sink, void *arg)
{
	Reading reading = {queue, cursor, limit < 0 ? PG_INT64_MAX : limit, limit < 0, sink, arg};
	int64 start = cursor->seq;

	initStringInfo(&reading.buffer);
	while (reading.left > 0 && read_some(&reading))
		CHECK_FOR_INTERRUPTS();
	pfree(reading.buffer.data);
	return cursor->seq - start;
}

/*
 * Raise an error unless a client's "after" lies between the last seq consumed and the last issued.
 */
void
cursor_check_after(int64 seq, int64 consumed, int64 issued)
{
	if (seq < consumed || seq > issued)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						seq > issued ? errmsg("\"after\" is not a seq that this channel has issued")
									 : errmsg("\"after\" is older than the events that are kept"),
						errhint("Pass the seq of the last event you received.  If events are lost, "
								"call pushidx.resend() and read on without \"after\".")));
}

/*
 * Returns the cursor for a client that has seen the events up to this seq, where zero means none.
 * Raises an error if the seq has not been issued, or if later events have been consumed.
 */
QueueCursor
cursor_after(Queue *queue, int64 seq)
{
	QueueCursor cursor;
	int64 consumed;
	int64 issued;

	LWLockAcquire(&queue->lock, LW_SHARED);
	cursor = queue->head;
	consumed = queue->consumed_seq;
	issued = queue->issued_seq;
	LWLockRelease(&queue->lock);

	if (seq == 0)
		seq = queue->first_seq;
	cursor_check_after(seq, consumed, issued);

	/*
	 * If the next events were discarded, return an invalid cursor.  Reading then starts at the
	 * queue's head, where a reset tells the client of the loss.
	 */
	if (seq >= cursor.seq)
		(void) advance(queue, &cursor, seq - cursor.seq, NULL, NULL);
	return cursor.seq == seq ? cursor : (QueueCursor){.seq = seq};
}

/*
 * Pass at most "limit" events to the sink, move the cursor past them, and return their number.  The
 * limit may be CURSOR_TO_BOUNDARY.
 */
int64
cursor_read(Queue *queue, QueueCursor *cursor, int64 limit, EventSink sink, void *arg)
{
	QueueCursor moved;
	int64 count;

	LWLockAcquire(&queue->lock, LW_SHARED);
	moved = cursor->generation == queue->head.generation ? *cursor : queue->head;
	LWLockRelease(&queue->lock);

	if ((count = advance(queue, &moved, limit, sink, arg)) == 0)
		return 0;
	*cursor = moved;

	LWLockAcquire(&queue->lock, LW_EXCLUSIVE);
	queue->issued_seq = Max(queue->issued_seq, cursor->seq);

	/*
	 * If the queue was discarded while we read, its next seq must follow the seqs that we gave out.
	 */
	if (cursor->generation != queue->head.generation)
		queue->head.seq = queue->issued_seq;
	LWLockRelease(&queue->lock);
	return count;
}

/* True if cursor_read() would find a record to read at this cursor. */
bool
cursor_has_events(Queue *queue, const QueueCursor *cursor)
{
	QueuePosition position;
	bool found;

	LWLockAcquire(&queue->lock, LW_SHARED);
	position = (cursor->generation == queue->head.generation ? cursor : &queue->head)->position;
	found = queue_peek(&position, queue_readable_end(queue)) != NULL;
	LWLockRelease(&queue->lock);
	return found;
}
