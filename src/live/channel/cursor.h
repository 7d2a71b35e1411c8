/*
 * cursor.h
 *	  Reading the events of a queue, including those in its spools.
 *
 * The caller is the channel's one reader, and does not hold the queue's lock.  Reading consumes
 * nothing; queue_consume() does.  A cursor becomes invalid when the decoder discards the queue, and
 * a zeroed cursor is always invalid.  Reading from an invalid cursor starts at the queue's head.
 */
#ifndef PUSHIDX_CHANNEL_CURSOR_H
#define PUSHIDX_CHANNEL_CURSOR_H

#include "live/channel/queue.h"

/* Called for each event that is read.  The event is valid only during the call. */
typedef void (*EventSink)(int64 seq, const Event *event, void *arg);

/* As the limit of cursor_read(): read to the end of a transaction. */
#define CURSOR_TO_BOUNDARY (-1)

extern QueueCursor cursor_after(Queue *queue, int64 seq);
extern void cursor_check_after(int64 seq, int64 consumed, int64 issued);
extern int64 cursor_read(Queue *queue, QueueCursor *cursor, int64 limit, EventSink sink, void *arg);
extern bool cursor_has_events(Queue *queue, const QueueCursor *cursor);

#endif /* PUSHIDX_CHANNEL_CURSOR_H */
