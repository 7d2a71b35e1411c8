/*
 * cursor.h
 *	  Reading a queue, spools included.  Reading consumes nothing.
 *
 * The caller is the channel's one reader.  A cursor is stale once the writer has
 * discarded the queue; a zeroed one always is.
 */
#ifndef PUSHIDX_CHANNEL_CURSOR_H
#define PUSHIDX_CHANNEL_CURSOR_H

#include "live/channel/queue.h"

typedef void (*EventSink)(int64 seq, const Event *event, void *arg);

/* Where to go on from for a client that has seen this seq, or an error. */
extern QueueCursor cursor_after(Queue *queue, int64 seq);

extern void cursor_check_after(int64 seq, int64 consumed, int64 issued);

/* Pass on up to "limit" events; a stale cursor starts at the head.  Returns their number. */
extern int64 cursor_read(Queue *queue, QueueCursor *cursor, int64 limit, EventSink sink, void *arg);

/* Likewise, but to the end of a transaction. */
extern int64 cursor_read_transaction(Queue *queue, QueueCursor *cursor, EventSink sink, void *arg);

extern bool cursor_has_events(Queue *queue, const QueueCursor *cursor);

#endif /* PUSHIDX_CHANNEL_CURSOR_H */
