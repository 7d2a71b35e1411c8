/*
 * queue.h
 *	  A channel's unread events, in shared memory.
 *
 * There is one writer, the decoder, and one reader at a time.  Records lie in a chain
 * of blocks, in two stretches:
 *
 *	  head ... published	what the reader may read, up to an open load
 *	  published ... tail	staged: the transaction that is being decoded
 *
 * The writer stages without the lock, and publishes whole transactions.  A load is a
 * placeholder that stays open until the reader has filled it with a spool.  Nothing
 * staged or behind an open load has been seen, so the writer may take it back.
 *
 * Events get their seq as they are read, by counting from the head.
 */
#ifndef PUSHIDX_CHANNEL_QUEUE_H
#define PUSHIDX_CHANNEL_QUEUE_H

#include "storage/condition_variable.h"

#include "live/channel/spool.h"
#include "shmem/heap.h"

typedef struct QueueBlock
{
	dsa_pointer next;
	uint32 capacity;
	uint32 used;
	char records[FLEXIBLE_ARRAY_MEMBER];
} QueueBlock;

typedef struct QueuePosition
{
	dsa_pointer block;
	uint32 offset;
} QueuePosition;

typedef struct QueueCursor
{
	uint64 generation; /* the position is good only while this is the head's */
	QueuePosition position;
	int64 spool_offset; /* if it is part way through a load */
	int64 seq;			/* of the event before it */
} QueueCursor;

typedef struct Queue
{
	ConditionVariable changed; /* there is something new for a reader */
	pg_atomic_uint64 row_bytes;
	pg_atomic_uint64 control_bytes; /* of every other record */
	pg_atomic_uint64 spool_bytes;

	LWLock lock; /* protects the fields of this group */
	QueueCursor head;
	QueuePosition published;
	QueuePosition open_load; /* its block is invalid if there is none */
	int64 backlog;			 /* events that are published and not consumed */
	int64 first_seq;		 /* what "nothing seen yet" stands for */
	int64 consumed_seq;
	int64 issued_seq;

	/* The writer's own. */
	dsa_pointer tail;
	QueuePosition last_staged; /* its block is invalid if nothing is staged */
	int64 staged_events;
	int64 staged_bytes; /* in memory */
} Queue;

typedef struct QueueUsage
{
	int64 events;
	int64 bytes; /* in memory */
	TimestampTz oldest_at;
} QueueUsage;

extern QueueUsage queue_usage(Queue *queue);
extern void queue_init(Queue *queue, int64 first_seq);
extern void queue_destroy(Queue *queue);

/* For the writer.  What is taken back is a list of Events, with any spools. */
extern void queue_stage(Queue *queue, const Event *event);
extern bool queue_stage_in_place(Queue *queue, const Event *event, Size size);
extern bool queue_try_stage(Queue *queue, const Event *event, Size size);
extern void queue_stage_all(Queue *queue, List *events);
extern void queue_stage_load(Queue *queue, CommitPosition commit_pos, const Spool *spool,
							 StringInfo ids);
extern void queue_seal(Queue *queue);
extern void queue_publish(Queue *queue);
extern List *queue_take_staged(Queue *queue);
extern bool queue_take_from_load(Queue *queue, List **events);
extern void queue_list_ids(Queue *queue, StringInfo ids);
extern void queue_discard(Queue *queue);
extern void queue_trim(Queue *queue);

/* For the reader. */
extern bool queue_fill_load(Queue *queue, const Spool *spool);
extern void queue_consume(Queue *queue, const QueueCursor *cursor);

/* With the lock held: the record at a position, unless that has reached the limit. */
extern EventRecord *queue_peek(QueuePosition *position, QueuePosition limit);

static inline Spool *
queue_record_spool(EventRecord *record)
{
	Assert(record->op == EVENT_LOAD);
	return (Spool *) &record->ids[record->nids];
}

static inline QueuePosition
queue_readable_end(const Queue *queue)
{
	return DsaPointerIsValid(queue->open_load.block) ? queue->open_load : queue->published;
}

#endif /* PUSHIDX_CHANNEL_QUEUE_H */
