/*
 * queue.c
 *	  A channel's unread events, in shared memory: adding and removing records.
 */
#include "postgres.h"

#include "base/compat.h"
#include "base/local.h"
#include "live/channel/queue.h"
#include "shmem/database.h"

/*
 * Each new block is twice as large as the last, between these two sizes.  A larger record gets a
 * block of its own.
 */
#define MIN_BLOCK_SIZE 512
#define MAX_BLOCK_SIZE 8192

/* queue_list_ids() drops duplicates whenever its buffer has doubled and grown by this much more. */
#define UNSORTED_ID_BYTES (64 * 1024)

static const QueuePosition nowhere = {InvalidDsaPointer};

static Size
block_size(const QueueBlock *block)
{
	return offsetof(QueueBlock, records) + block->capacity;
}

static dsa_pointer
init_block(dsa_pointer pointer, Size size)
{
	*(QueueBlock *) shmem_address(pointer) =
		(QueueBlock){.capacity = size - offsetof(QueueBlock, records)};
	return pointer;
}

static dsa_pointer
make_block(Size size)
{
	return init_block(shmem_alloc(ACCOUNT_QUEUES, size), size);
}

/*
 * Free the blocks from "from" up to but not including "until", which is invalid to free them all.
 */
static void
free_blocks(dsa_pointer from, dsa_pointer until)
{
	while (from != until)
	{
		QueueBlock *block = shmem_address(from);
		dsa_pointer next = block->next;

		shmem_free(ACCOUNT_QUEUES, from, block_size(block));
		from = next;
	}
}

static EventRecord *
record_at(QueuePosition position)
{
	return (EventRecord *) (((QueueBlock *) shmem_address(position.block))->records +
							position.offset);
}

static QueuePosition
tail_position(const Queue *queue)
{
	return (QueuePosition){queue->tail, ((QueueBlock *) shmem_address(queue->tail))->used};
}

/* Returns how many events the record stands for. */
static int64
count_events(EventRecord *record)
{
	return record->op == EVENT_LOAD ? queue_record_spool(record)->nevents : 1;
}

/*
 * Returns the record at the position, or NULL if the position has reached the limit.  A position at
 * the end of a block is moved on to the next, but only if there is a record to return.  The caller
 * holds the queue's lock, unless the records are staged or the queue is being destroyed.
 */
EventRecord *
queue_peek(QueuePosition *position, QueuePosition limit)
{
	QueuePosition at = *position;

	while (at.block != limit.block)
	{
		QueueBlock *block = shmem_address(at.block);

		if (at.offset < block->used)
			break;
		at = (QueuePosition){block->next, 0};
	}
	if (at.block == limit.block && at.offset >= limit.offset)
		return NULL;
	*position = at;
	return record_at(at);
}

/*
 * Subtract a stretch of records from the queue's byte counts, before their blocks are freed.
 * Returns copies of the events whose op has its bit set in the mask.  The spools of placeholders
 * that are not returned are deleted.
 */
static List *
release_records(Queue *queue, QueuePosition from, QueuePosition until, uint32 op_mask)
{
	List *events = NIL;
	int64 row_bytes = 0;
	int64 control_bytes = 0;
	EventRecord *record;

	for (; (record = queue_peek(&from, until)) != NULL; from.offset += record->size)
	{
		if (record->op == EVENT_LOAD)
			pg_atomic_sub_fetch_u64(&queue->spool_bytes, queue_record_spool(record)->size);
		if (op_mask & (1 << record->op))
			events = lappend(events, event_copy(record));
		else if (record->op == EVENT_LOAD)
			spool_delete(queue_record_spool(record));
		*(event_op_is_row(record->op) ? &row_bytes : &control_bytes) += record->size;
	}
	pg_atomic_sub_fetch_u64(&queue->row_bytes, row_bytes);
	pg_atomic_sub_fetch_u64(&queue->control_bytes, control_bytes);
	return events;
}

/*
 * Remove all records from a position on, and return the events that op_mask selects, as
 * release_records() does.  The caller holds the queue's lock exclusively if a reader could reach
 * that position.
 */
static List *
truncate_queue(Queue *queue, QueuePosition to, uint32 op_mask)
{
	List *events = release_records(queue, to, tail_position(queue), op_mask);
	QueueBlock *block = shmem_address(to.block);

	free_blocks(block->next, InvalidDsaPointer);
	block->next = InvalidDsaPointer;
	block->used = to.offset;
	queue->tail = to.block;
	queue->last_staged = nowhere;
	queue->staged_events = queue->staged_bytes = 0;
	return events;
}

/*
 * Move the cost of one smallest block from the account of queues to that of subscriptions, or back
 * if the sign is negative.  A queue always has a block, which is no part of any backlog.
 */
static void
charge_last_block(int64 sign)
{
	shmem_charge(ACCOUNT_QUEUES, -sign * MIN_BLOCK_SIZE);
	shmem_charge(ACCOUNT_SUBSCRIPTIONS, sign * MIN_BLOCK_SIZE);
}

/* Set up a zeroed queue.  Its first event will have the seq after first_seq. */
void
queue_init(Queue *queue, int64 first_seq)
{
	ConditionVariableInit(&queue->changed);
	pg_atomic_init_u64(&queue->row_bytes, 0);
	pg_atomic_init_u64(&queue->control_bytes, 0);
	pg_atomic_init_u64(&queue->spool_bytes, 0);
	shmem_init_lock(&queue->lock, TRANCHE_QUEUE);

	queue->tail = make_block(MIN_BLOCK_SIZE);
	charge_last_block(1);
	queue->published = tail_position(queue);
	queue->head = (QueueCursor){.generation = 1, .position = queue->published, .seq = first_seq};
	queue->first_seq = queue->consumed_seq = queue->issued_seq = first_seq;
}

/* Free the blocks and delete the spools of a queue that no other process can reach any more. */
void
queue_destroy(Queue *queue)
{
	(void) truncate_queue(queue, queue->head.position, 0);
	charge_last_block(-1);
	free_blocks(queue->tail, InvalidDsaPointer);
}

/* Returns the queue's backlog.  Any process may ask. */
QueueUsage
queue_usage(Queue *queue)
{
	QueueUsage usage = {0};
	QueuePosition position;
	EventRecord *oldest;

	LWLockAcquire(&queue->lock, LW_SHARED);
	position = queue->head.position;
	if ((oldest = queue_peek(&position, queue->published)) != NULL)
		usage.oldest_at = oldest->commit_pos.time;
	usage.events = queue->backlog;
	usage.bytes = pg_atomic_read_u64(&queue->row_bytes) + pg_atomic_read_u64(&queue->control_bytes);
	LWLockRelease(&queue->lock);
	return usage;
}

static void
add_block(Queue *queue, dsa_pointer pointer)
{
	((QueueBlock *) shmem_address(queue->tail))->next = pointer;
	queue->tail = pointer;
}

/*
 * Stage an event if it fits in the last block, and return whether it did.  The size is its
 * event_size().  All other ways of staging go through this function.
 */
bool
queue_stage_in_place(Queue *queue, const Event *event, Size size)
{
	QueueBlock *block = shmem_address(queue->tail);
	EventRecord *record = (EventRecord *) (block->records + block->used);

	AssertDecoder();
	if (block->capacity - block->used < size)
		return false;
	event_write(event, record);
	queue->last_staged = (QueuePosition){queue->tail, block->used};
	queue->staged_events += count_events(record);
	queue->staged_bytes += size;
	if (record->op == EVENT_LOAD)
		pg_atomic_add_fetch_u64(&queue->spool_bytes, queue_record_spool(record)->size);
	block->used += size;
	pg_atomic_add_fetch_u64(event_op_is_row(event->op) ? &queue->row_bytes : &queue->control_bytes,
							size);
	return true;
}

/* Stage an event, in a new block if need be.  Returns false if the allocator had none. */
static bool
stage(Queue *queue, const Event *event, Size size, dsa_pointer (*allocate)(Account, Size))
{
	Size wanted;
	dsa_pointer pointer;

	if (queue_stage_in_place(queue, event, size))
		return true;
	wanted = Min(block_size(shmem_address(queue->tail)) * 2, MAX_BLOCK_SIZE);
	wanted = Max(wanted, offsetof(QueueBlock, records) + size);
	if (!DsaPointerIsValid(pointer = allocate(ACCOUNT_QUEUES, wanted)))
		return false;
	add_block(queue, init_block(pointer, wanted));
	(void) queue_stage_in_place(queue, event, size);

	/* The last block stays after all has been read, so it must not be a large one. */
	if (wanted > MAX_BLOCK_SIZE)
		add_block(queue, make_block(MIN_BLOCK_SIZE));
	return true;
}

/* Stage an event whatever the limits on memory.  Raises an error if the system has none. */
void
queue_stage(Queue *queue, const Event *event)
{
	(void) stage(queue, event, event_size(event), shmem_alloc);
}

/*
 * Stage an event whose event_size() is "size".  Returns false if the system has no memory for it.
 */
bool
queue_try_stage(Queue *queue, const Event *event, Size size)
{
	return stage(queue, event, size, shmem_try_alloc);
}

void
queue_stage_all(Queue *queue, List *events)
{
	foreach_ptr(Event, event, events)
		queue_stage(queue, event);
}

/*
 * Stage the placeholder of a spool.  The buffer has the ids of all subscriptions
 * that the spool has events for, and this function sorts it.
 */
void
queue_stage_load(Queue *queue, CommitPosition commit_pos, const Spool *spool, StringInfo ids)
{
	Event event = {.op = EVENT_LOAD,
				   .commit_pos = commit_pos,
				   .nids = event_sort_ids(ids),
				   .ids = (int64 *) ids->data};

	event.texts[FIELD_DATA] = (EventText){(const char *) spool, sizeof(Spool)};
	queue_stage(queue, &event);
}

/* Mark the last staged record, if there is one, as a boundary: it gets last_in_xact. */
void
queue_seal(Queue *queue)
{
	if (DsaPointerIsValid(queue->last_staged.block))
		record_at(queue->last_staged)->last_in_xact = true;
}

/* Return the last staged record, or NULL if nothing is staged. */
const EventRecord *
queue_last_staged(const Queue *queue)
{
	return DsaPointerIsValid(queue->last_staged.block) ? record_at(queue->last_staged) : NULL;
}

/* Let the reader see the staged records, but do not wake it. */
static void
publish_staged(Queue *queue)
{
	EventRecord *last = record_at(queue->last_staged);

	AssertDecoder();
	LWLockAcquire(&queue->lock, LW_EXCLUSIVE);
	if (last->op == EVENT_LOAD && queue_record_spool(last)->id == 0)
		queue->open_load = queue->last_staged;
	queue->published = tail_position(queue);
	queue->backlog += queue->staged_events;
	LWLockRelease(&queue->lock);
	queue->last_staged = nowhere;
	queue->staged_events = queue->staged_bytes = 0;
}

/* Let the reader see the staged records.  The reader is woken even if nothing was staged. */
void
queue_publish(Queue *queue)
{
	if (DsaPointerIsValid(queue->last_staged.block))
		publish_staged(queue);
	ConditionVariableBroadcast(&queue->changed);
}

/* Publish an open placeholder, at which the reader stops.  "ids" is as for queue_stage_load(). */
void
queue_open_load(Queue *queue, CommitPosition commit_pos, StringInfo ids)
{
	Assert(!DsaPointerIsValid(queue->open_load.block));
	queue_stage_load(queue, commit_pos, &(Spool){0}, ids);
	publish_staged(queue);
}

/* Remove the staged records, and return them as Events.  The caller takes over any spools. */
List *
queue_take_staged(Queue *queue)
{
	return truncate_queue(queue, queue->published, PG_UINT32_MAX);
}

/*
 * Remove the open load and all records behind it, and set "events" to the records that were behind
 * it.  The caller takes over any spools.  Returns false if there is no open load, because a discard
 * has removed it.
 */
bool
queue_take_from_load(Queue *queue, List **events)
{
	bool is_open;

	Assert(queue->staged_events == 0);
	LWLockAcquire(&queue->lock, LW_EXCLUSIVE);
	is_open = DsaPointerIsValid(queue->open_load.block);
	if (is_open)
	{
		QueuePosition at = queue->open_load;
		EventRecord *record;

		for (; (record = queue_peek(&at, queue->published)) != NULL; at.offset += record->size)
			queue->backlog -= count_events(record);
		*events = list_delete_first(truncate_queue(queue, queue->open_load, PG_UINT32_MAX));
		queue->published = queue->open_load;
		queue->open_load = nowhere;
	}
	LWLockRelease(&queue->lock);
	return is_open;
}

/* Would queue_take_from_load() find a placeholder? */
bool
queue_has_open_load(Queue *queue)
{
	bool is_open;

	LWLockAcquire(&queue->lock, LW_SHARED);
	is_open = DsaPointerIsValid(queue->open_load.block);
	LWLockRelease(&queue->lock);
	return is_open;
}

/*
 * Call event_add_losers() for all that a discard would take.  Only the decoder may call this, since
 * it reads the staged records too.
 */
void
queue_list_ids(Queue *queue, StringInfo ids)
{
	int sort_at = UNSORTED_ID_BYTES;
	QueuePosition at;
	EventRecord *record;

	LWLockAcquire(&queue->lock, LW_SHARED);
	for (at = queue->head.position; (record = queue_peek(&at, tail_position(queue))) != NULL;
		 at.offset += record->size)
	{
		Event event = event_read(record);

		event_add_losers(ids, &event);
		if (ids->len > sort_at)
			sort_at = event_sort_ids(ids) * sizeof(int64) * 2 + UNSORTED_ID_BYTES;
	}
	LWLockRelease(&queue->lock);
}

/* Free the leading blocks that have been consumed entirely, and move the head past them. */
static void
free_read_blocks(Queue *queue)
{
	QueuePosition *head = &queue->head.position;
	QueueBlock *block;

	Assert(LWLockHeldByMeInMode(&queue->lock, LW_EXCLUSIVE));
	while (head->block != queue->published.block &&
		   head->offset == (block = shmem_address(head->block))->used)
	{
		dsa_pointer next = block->next;

		free_blocks(head->block, next);
		*head = (QueuePosition){next, 0};
	}
}

/*
 * Throw away all records but the "end" events, which nothing could send again, and invalidate all
 * cursors.  The "end" events are left staged, because the reader may have read only half of a
 * transaction, and must not see any transaction complete before it gets the reset.
 */
void
queue_discard(Queue *queue)
{
	MemoryContext caller = MemoryContextSwitchTo(CHILD_CONTEXT("pushidx ends"));
	List *ends;

	LWLockAcquire(&queue->lock, LW_EXCLUSIVE);
	ends = truncate_queue(queue, queue->head.position, 1 << EVENT_END);
	queue->published = queue->head.position;
	queue->open_load = nowhere;
	queue->backlog = 0;
	queue->head = (QueueCursor){queue->head.generation + 1, queue->published, 0, queue->issued_seq};

	/* Allocate only after freeing, since lack of memory may be the reason for the discard. */
	add_block(queue, make_block(MIN_BLOCK_SIZE));
	queue->published = tail_position(queue);
	free_read_blocks(queue);
	LWLockRelease(&queue->lock);

	foreach_ptr(Event, end, ends)
	{
		end->last_in_xact = false;
		end->texts[FIELD_DETAIL] = event_detail_after_discard(end->texts[FIELD_DETAIL]);
	}
	queue_stage_all(queue, ends);
	MemoryContextDelete(MemoryContextSwitchTo(caller));
}

/* If all events have been consumed, replace the remaining block with one of the smallest size. */
void
queue_trim(Queue *queue)
{
	QueuePosition head;
	bool empty;

	if (block_size(shmem_address(queue->tail)) == MIN_BLOCK_SIZE)
		return;
	LWLockAcquire(&queue->lock, LW_SHARED);
	head = queue->head.position;
	empty = queue_peek(&head, tail_position(queue)) == NULL;
	LWLockRelease(&queue->lock);
	if (empty)
		queue_discard(queue);
}

/*
 * Hand a spool to the open load, which makes its events and those behind it readable.  Returns
 * false if a discard has removed the load, and then the spool is still the caller's.
 */
bool
queue_fill_load(Queue *queue, const Spool *spool)
{
	bool is_open;

	LWLockAcquire(&queue->lock, LW_EXCLUSIVE);
	is_open = DsaPointerIsValid(queue->open_load.block);
	if (is_open)
	{
		*queue_record_spool(record_at(queue->open_load)) = *spool;
		queue->backlog += spool->nevents;
		pg_atomic_add_fetch_u64(&queue->spool_bytes, spool->size);
		queue->open_load = nowhere;
	}
	LWLockRelease(&queue->lock);
	return is_open;
}

/* Free all records before the cursor.  This raises no error, since it runs at commit. */
void
queue_consume(Queue *queue, const QueueCursor *cursor)
{
	LWLockAcquire(&queue->lock, LW_EXCLUSIVE);
	queue->consumed_seq = Max(queue->consumed_seq, cursor->seq);
	if (cursor->generation == queue->head.generation && cursor->seq > queue->head.seq)
	{
		(void) release_records(queue, queue->head.position, cursor->position, 0);
		free_blocks(queue->head.position.block, cursor->position.block);
		queue->backlog -= cursor->seq - queue->head.seq;
		queue->head = *cursor;
		free_read_blocks(queue);
	}
	LWLockRelease(&queue->lock);
}
