/*
 * cursor.c
 *	  Reading a queue, spools included.
 *
 * Records are copied out under the queue's lock, a little at a time, so that the
 * decoder never waits for long and may discard the queue between any two copies.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "live/channel/cursor.h"

#define COPY_SIZE (64 * 1024)

typedef struct Reading
{
	Queue *queue;
	QueueCursor *cursor;
	int64 left;		  /* events that may still be passed on */
	bool to_boundary; /* stop after a transaction's last */
	EventSink sink;	  /* NULL to skip them */
	void *arg;
	StringInfoData buffer;
} Reading;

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

/* Called with the lock held, which keeps the file from being deleted; releases it. */
static void
read_spool(Reading *reading, EventRecord *placeholder)
{
	QueueCursor *cursor = reading->cursor;
	Spool spool = *queue_record_spool(placeholder);
	uint32 placeholder_size = placeholder->size;
	FILE *file = spool_open(&spool, cursor->spool_offset);

	LWLockRelease(&reading->queue->lock);
	while (reading->left > 0 && cursor->spool_offset < spool.size)
	{
		EventRecord *record = spool_read(file, &reading->buffer);

		CHECK_FOR_INTERRUPTS();
		cursor->spool_offset += record->size;
		deliver(reading, record);
	}
	spool_close(file);

	if (cursor->spool_offset == spool.size)
	{
		cursor->position.offset += placeholder_size;
		cursor->spool_offset = 0;
	}
}

/* Read the next few events.  False if there are none, or the cursor has gone stale. */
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

/* A negative limit stands for the end of a transaction. */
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

	/* If what followed it has been discarded, a reset at the head says so. */
	if (seq >= cursor.seq)
		(void) advance(queue, &cursor, seq - cursor.seq, NULL, NULL);
	return cursor.seq == seq ? cursor : (QueueCursor){.seq = seq};
}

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

	/* A discard while we read could not know how far we would count. */
	if (cursor->generation != queue->head.generation)
		queue->head.seq = queue->issued_seq;
	LWLockRelease(&queue->lock);
	return count;
}

int64
cursor_read_transaction(Queue *queue, QueueCursor *cursor, EventSink sink, void *arg)
{
	return cursor_read(queue, cursor, -1, sink, arg);
}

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
