/*
 * durable.h
 *	  A durable channel as its tables have it: making, finding, reading and dropping it.
 *
 * In shared memory it is a channel like another, whose reader is a worker that stores its
 * events.  What is here works whether or not it has been restored to shared memory.
 */
#ifndef PUSHIDX_STORE_DURABLE_H
#define PUSHIDX_STORE_DURABLE_H

#include "live/channel/channel.h"
#include "live/store/stored.h"

typedef struct DurableChannel
{
	ChannelOptions options;
	char *name;
	Oid owner;
	int64 first_seq; /* what "nothing seen yet" stands for */
} DurableChannel;

/* A place among a channel's events: the last one before it, and the bytes up to there. */
typedef struct DurablePosition
{
	int64 seq;
	int64 bytes;
} DurablePosition;

typedef struct DurableState
{
	DurablePosition consumed;
	DurablePosition discarded; /* up to here, only "end" events are delivered */
	DurablePosition tail;
	int64 events; /* ever stored; seq can have gaps */
	int64 resets;
} DurableState;

typedef void (*RowSink)(ResultRow *event, void *arg);

/* The origins that restore_channel() and restore_part() in the install script give a channel. */
#define ORIGIN_RESTORING 1 /* more of its rows are to come */
#define ORIGIN_RESTORED 2

/* Stands for this database's stretch of WAL; it changes with a restore, upgrade or failover. */
extern int64 durable_origin(void);
extern bool durable_any_exist(void);

/* All of them, or those with this id or name. */
extern List *durable_list(int64 id, const char *name);
extern void durable_create(const Channel *channel);
extern void durable_drop(int64 id);

/* Keep it from being dropped until the transaction ends.  False if it has been. */
extern bool durable_hold(int64 id);

/* False if it has been dropped. */
extern bool durable_consumed(int64 id, DurablePosition *position);
extern bool durable_state(int64 id, DurableState *state);
extern QueueUsage durable_usage(int64 id, const DurableState *state);

/* Become its one reader until the transaction ends, if it has none. */
extern bool durable_try_read(int64 id);
extern DurablePosition durable_after(const DurableChannel *channel, const DurableState *state,
									 int64 seq);
extern int64 durable_read(int64 id, DurablePosition *position, int64 limit, RowSink sink,
						  void *arg);
extern void durable_consume(int64 id, DurablePosition position);

static inline DurablePosition
durable_released(const DurableState *state)
{
	return state->consumed.seq > state->discarded.seq ? state->consumed : state->discarded;
}

extern bool durable_is_end(const ResultRow *event);

#endif /* PUSHIDX_STORE_DURABLE_H */
