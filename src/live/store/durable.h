/*
 * durable.h
 *	  A durable channel as its tables have it: creating, finding, reading and dropping it.
 *
 * A durable channel has two halves.  In shared memory it is a channel like any other, except that
 * the reader of its queue is a worker, which stores the events; see persist.h.  Users read the
 * stored events through this module, which works whether or not the channel has been recovered to
 * shared memory.  Callers are in a transaction, do not hold Database.lock, and check privileges
 * themselves.
 */
#ifndef PUSHIDX_STORE_DURABLE_H
#define PUSHIDX_STORE_DURABLE_H

#include "live/channel/channel.h"
#include "live/store/stored.h"

/* A row of pushidx.durable_channels. */
typedef struct DurableChannel
{
	ChannelOptions options;
	char *name;
	Oid owner;
	int64 first_seq; /* the seq before its first event, which "after => 0" stands for */
} DurableChannel;

/* A place among a channel's stored events. */
typedef struct DurablePosition
{
	int64 seq;	 /* of the last event before it */
	int64 bytes; /* running total of the sizes of all events before it */
} DurablePosition;

/* A channel's rows in pushidx.durable_cursors and pushidx.durable_tails. */
typedef struct DurableState
{
	DurablePosition consumed;
	DurablePosition discarded; /* up to here, only "end" events are delivered */
	DurablePosition tail;	   /* after the last stored event */
	int64 events;			   /* number of events ever stored; seqs can have gaps */
	int64 resets;			   /* how many of those were resets */
} DurableState;

/* Called for each stored event that is read, with the columns of pushidx.event. */
typedef void (*RowSink)(ResultRow *event, void *arg);

/*
 * The values of durable_tails.origin that mark a channel as coming from a dump, in place of a
 * durable_origin().  The SQL functions restore_channel() and restore_part() set them.
 */
#define ORIGIN_RESTORING 1 /* more of its rows are to come */
#define ORIGIN_RESTORED 2  /* all its rows are there */

extern int64 durable_origin(void);
extern bool durable_any_exist(void);
extern List *durable_list(int64 id, const char *name);
extern void durable_create(const Channel *channel);
extern void durable_drop(int64 id);
extern bool durable_hold(int64 id);
extern bool durable_consumed(int64 id, DurablePosition *position);
extern bool durable_state(int64 id, DurableState *state);
extern QueueUsage durable_usage(int64 id, const DurableState *state);
extern bool durable_try_read(int64 id);
extern DurablePosition durable_after(const DurableChannel *channel, const DurableState *state,
									 int64 seq);
extern int64 durable_read(int64 id, DurablePosition *position, int64 limit, RowSink sink,
						  void *arg);
extern void durable_consume(int64 id, DurablePosition position);

/* The position up to which events have been either consumed or discarded. */
static inline DurablePosition
durable_released(const DurableState *state)
{
	return state->consumed.seq > state->discarded.seq ? state->consumed : state->discarded;
}

extern bool durable_is_end(const ResultRow *event);

#endif /* PUSHIDX_STORE_DURABLE_H */
