/*
 * queue.h
 *	  A channel's unread events, in shared memory.
 *
 * The decoder is the only writer, and there is one reader at a time.  Records lie in a chain of
 * blocks, in two stretches:
 *
 *	  head ... published	what the reader may read, up to an open load
 *	  published ... tail	staged: the transaction that is being decoded
 *
 * The decoder stages without the lock, and publishes whole transactions.  The rows of a load are
 * represented by a placeholder record, which is "open" until the reader has filled it with a spool.
 * No client has seen what is staged or what follows an open load, so the decoder may take those
 * records back.
 *
 * Events get their seq as they are read, by counting from the head.  The functions take the queue's
 * lock themselves, unless their comments say otherwise.
 */
#ifndef PUSHIDX_CHANNEL_QUEUE_H
#define PUSHIDX_CHANNEL_QUEUE_H

#include "storage/condition_variable.h"

#include "live/channel/spool.h"
#include "shmem/heap.h"

/* One link of the chain.  A record never spans two blocks. */
typedef struct QueueBlock
{
	dsa_pointer next;
	uint32 capacity; /* bytes available in "records" */
	uint32 used;
	char records[FLEXIBLE_ARRAY_MEMBER];
} QueueBlock;

/* The place of a record, or the end of a block's records. */
typedef struct QueuePosition
{
	dsa_pointer block;
	uint32 offset;
} QueuePosition;

/* A reader's place among the events; see cursor.h. */
typedef struct QueueCursor
{
	uint64 generation; /* the position is valid only while this equals the head's */
	QueuePosition position;
	int64 spool_offset; /* bytes read of the spool, if it is at a placeholder */
	int64 seq;			/* of the event before the cursor */
} QueueCursor;

/* A channel's queue, which is part of its Channel. */
typedef struct Queue
{
	ConditionVariable changed;		/* there is something new for a reader */
	pg_atomic_uint64 row_bytes;		/* size of the records of row events, staged ones too */
	pg_atomic_uint64 control_bytes; /* size of all other records */
	pg_atomic_uint64 spool_bytes;	/* size of the files that its placeholders stand for */

	LWLock lock;	  /* protects the fields from here to issued_seq */
	QueueCursor head; /* the first unconsumed event; each discard starts a generation */
	QueuePosition published;
	QueuePosition open_load; /* its block is invalid if there is none */
	int64 backlog;			 /* events that are published and not consumed */
	int64 first_seq;		 /* the seq before its first event, which "after => 0" stands for */
	int64 consumed_seq;		 /* the highest seq that a committed reader has consumed */
	int64 issued_seq;		 /* the highest seq that any reader has been given */

	/* Only the decoder uses these, without the lock. */
	dsa_pointer tail;		   /* the last block */
	QueuePosition last_staged; /* its block is invalid if nothing is staged */
	int64 staged_events;
	int64 staged_bytes; /* not counting spools */
} Queue;

/* A channel's backlog, as the view pushidx.channels shows it. */
typedef struct QueueUsage
{
	int64 events;
	int64 bytes;		   /* not counting spools */
	TimestampTz oldest_at; /* zero if there are no events */
} QueueUsage;

extern QueueUsage queue_usage(Queue *queue);
extern void queue_init(Queue *queue, int64 first_seq);
extern void queue_destroy(Queue *queue);

/* For the decoder. */
extern void queue_stage(Queue *queue, const Event *event);
extern bool queue_stage_in_place(Queue *queue, const Event *event, Size size);
extern bool queue_try_stage(Queue *queue, const Event *event, Size size);
extern void queue_stage_all(Queue *queue, List *events);
extern void queue_stage_load(Queue *queue, CommitPosition commit_pos, const Spool *spool,
							 StringInfo ids);
extern void queue_seal(Queue *queue);
extern const EventRecord *queue_last_staged(const Queue *queue);
extern void queue_publish(Queue *queue);
extern void queue_open_load(Queue *queue, CommitPosition commit_pos, StringInfo ids);
extern List *queue_take_staged(Queue *queue);
extern bool queue_has_open_load(Queue *queue);
extern bool queue_take_from_load(Queue *queue, List **events);
extern void queue_list_ids(Queue *queue, StringInfo ids);
extern void queue_discard(Queue *queue);
extern void queue_trim(Queue *queue);

/* For the reader. */
extern bool queue_fill_load(Queue *queue, const Spool *spool);
extern void queue_consume(Queue *queue, const QueueCursor *cursor);

/* For cursor.c. */
extern EventRecord *queue_peek(QueuePosition *position, QueuePosition limit);

/* The spool that a placeholder stands for.  Its id is zero while the load is open. */
static inline Spool *
queue_record_spool(EventRecord *record)
{
	Assert(record->op == EVENT_LOAD);
	return (Spool *) &record->ids[record->nids];
}

/* The position at which the reader has to stop. */
static inline QueuePosition
queue_readable_end(Queue *queue)
{
	Assert(LWLockHeldByMe(&queue->lock));
	return DsaPointerIsValid(queue->open_load.block) ? queue->open_load : queue->published;
}

#endif /* PUSHIDX_CHANNEL_QUEUE_H */
